{{- /* A webhook outside the cluster needs no Service, which would take an address that no pool has chosen. */}}
{{- if or .Values.replicaCount (not .Values.webhook.url) }}
apiVersion: v1
kind: Service
metadata:
  name: cadastre
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cadastre.labels" . | nindent 4 }}
spec:
  selector: {{- include "cadastre.selector" . | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https, protocol: TCP}
    - {name: metrics, port: 9090, targetPort: metrics, protocol: TCP}
{{- end }}
