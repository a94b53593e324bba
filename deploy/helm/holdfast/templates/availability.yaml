apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "holdfast.metadata" (list .) }}
spec:
  maxUnavailable: 1
  # A replica that cannot start must not block the drain that might mend it.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "holdfast.selector" . | nindent 6 }}
{{- if not .Values.priorityClassName }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
{{ include "holdfast.clusterMetadata" (list .) }}
value: 1000000000
description: For Holdfast, without which guarded evictions fail.
{{- end }}
{{- if .Values.flowControl.enabled }}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
{{ include "holdfast.clusterMetadata" (list .) }}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: {{ int .Values.flowControl.shares }}
    # Lent seats take seconds to come back. The controller's evictions keep seats of this level
    # while they wait on the guard, so then none can be spared.
    lendablePercent: {{ ternary 0 50 .Values.controller.enabled }}
    limitResponse:
      type: Queue
      queuing:
        queues: 1
        handSize: 1
        queueLengthLimit: 500
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
{{ include "holdfast.clusterMetadata" (list .) }}
spec:
  priorityLevelConfiguration:
    name: {{ include "holdfast.name" . }}
  # Ahead of the built-in schemas for service accounts, those of kube-system included.
  matchingPrecedence: 700
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: {{ include "holdfast.name" . }}
            namespace: {{ .Release.Namespace | quote }}
      resourceRules:
        - verbs: ["*"]
          apiGroups: ["*"]
          resources: ["*"]
          namespaces: ["*"]
          clusterScope: true
{{- end }}
