{{- $labels := include "cadastre.labels" . | fromYaml }}
{{- with .Values.metrics }}
{{- if .serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: cadastre
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- merge dict .serviceMonitor.labels $labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: cadastre
  endpoints:
    - {port: metrics, path: /metrics, interval: {{ .serviceMonitor.interval }}}
{{- end }}
{{- if .alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: cadastre
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- merge dict .alerts.labels $labels | toYaml | nindent 4 }}
{{- $rules := $.Files.Get "files/alerts.yaml" | replace ">= 0.9" (print ">= " .alerts.poolFullRatio) }}
{{- if ($.Values.netbox | default dict).url }}
{{- $rules = print $rules ($.Files.Get "files/netbox-alerts.yaml" | trimPrefix "groups:\n") }}
{{- end }}
spec: {{- $rules | replace "docs/troubleshooting/on-call.md" (.alerts.runbookUrl | default "docs/troubleshooting/on-call.md") | nindent 2 }}
{{- end }}
{{- if .dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: cadastre-dashboard
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- merge dict .dashboard.labels $labels | toYaml | nindent 4 }}
data:
  cadastre.json: {{ $.Files.Get "files/dashboard.json" | quote }}
{{- end }}
{{- end }}
