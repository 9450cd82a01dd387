{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: cadastre
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cadastre.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "cadastre.selector" . | nindent 6 }}
{{- end }}
{{- if .Values.criticalPodQuota }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: cadastre-critical-pods
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cadastre.labels" . | nindent 4 }}
spec:
  hard: {pods: 100k}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical, system-node-critical]}
{{- end }}
