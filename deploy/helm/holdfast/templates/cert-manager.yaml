{{- if eq .Values.tls.source "cert-manager" }}
{{- $name := include "holdfast.name" . }}
{{- if not .Values.tls.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "holdfast.metadata" (list . "-self-signed") }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "holdfast.metadata" (list . "-authority") }}
spec:
  isCA: true
  commonName: {{ $name }}-authority
  secretName: {{ $name }}-authority
  # Renewing an authority reissues nothing, so the old one must outlive the last that it signed.
  duration: 43800h
  renewBefore: 8760h
  privateKey:
    algorithm: ECDSA
  issuerRef:
    name: {{ $name }}-self-signed
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "holdfast.metadata" (list . "-authority") }}
spec:
  ca:
    secretName: {{ $name }}-authority
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "holdfast.metadata" (list .) }}
spec:
  secretName: {{ $name }}-cert
  dnsNames:
    - {{ $name }}.{{ .Release.Namespace }}.svc
  usages: [digital signature, server auth]
  privateKey:
    algorithm: ECDSA
    rotationPolicy: Always
  issuerRef:
    {{- .Values.tls.issuerRef | default (dict "name" (print $name "-authority")) | toYaml | nindent 4 }}
{{- end }}
