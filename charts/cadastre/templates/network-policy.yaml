{{- if .Values.networkPolicy.enabled }}
{{- if .Values.hostNetwork }}
{{- fail "a NetworkPolicy does not apply to pods on the host network; use clientAuth or the nodes' firewall" }}
{{- end }}
{{- if not .Values.networkPolicy.apiServerFrom }}
{{- fail "networkPolicy.apiServerFrom must say where the API servers call from, such as [{ipBlock: {cidr: 10.0.0.0/28}}]" }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: cadastre
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cadastre.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "cadastre.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: {{ .Values.webhook.port }}, protocol: TCP}]
      from: {{ toJson .Values.networkPolicy.apiServerFrom }}
    - ports: [{port: {{ .Values.metrics.port }}, protocol: TCP}]
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
{{- end }}
