{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "holdfast.metadata" (list .) }}
spec:
  podSelector:
    matchLabels:
      {{- include "holdfast.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: webhook
      from:
        {{- toYaml .Values.networkPolicy.webhookFrom | nindent 8 }}
    - ports:
        - port: admin
      {{- with .Values.networkPolicy.metricsFrom }}
      # `holdfast doctor` reads metrics through the API server.
      from:
        {{- concat . $.Values.networkPolicy.webhookFrom | toYaml | nindent 8 }}
      {{- end }}
    {{- if .Values.sidecar.enabled }}
    # Any pod may ask for a hold: it proves who it is with a token.
    - ports:
        - port: hold
    {{- end }}
{{- end }}
