apiVersion: v1
kind: Service
{{ include "holdfast.metadata" (list .) }}
spec:
  selector:
    {{- include "holdfast.selector" . | nindent 4 }}
  ports:
    - name: webhook
      port: 443
      targetPort: webhook
    - name: admin
      port: 8080
      targetPort: admin
    {{- if .Values.sidecar.enabled }}
    - name: hold
      port: 8443
      targetPort: hold
    {{- end }}
