{{- if eq .Values.tls.mode "cert-manager" }}
{{- if not .Values.tls.certManager.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: cadastre-self-signed
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cadastre.labels" . | nindent 4 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: cadastre-ca
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cadastre.labels" . | nindent 4 }}
spec:
  isCA: true
  commonName: cadastre-ca
  secretName: cadastre-ca
  duration: {{ .Values.tls.caLifetime }}
  # With the same key, certificates signed before the CA's renewal stay valid after it.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {group: cert-manager.io, kind: Issuer, name: cadastre-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: cadastre-ca
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cadastre.labels" . | nindent 4 }}
spec:
  ca: {secretName: cadastre-ca}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: cadastre
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cadastre.labels" . | nindent 4 }}
spec:
  secretName: {{ .Values.tls.secretName | quote }}
  duration: {{ .Values.tls.certLifetime }}
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  usages: [digital signature, server auth]
  {{- $host := printf "cadastre.%s.svc" .Release.Namespace }}
  {{- with .Values.webhook.url }}
  {{- $host = (urlParse .).hostname }}
  {{- end }}
  {{ regexMatch "^[0-9.]+$|:" $host | ternary "ipAddresses" "dnsNames" }}: [{{ quote $host }}]
  issuerRef: {{ .Values.tls.certManager.issuerRef | default (dict "group" "cert-manager.io" "kind" "Issuer" "name" "cadastre-ca") | toJson }}
{{- end }}
