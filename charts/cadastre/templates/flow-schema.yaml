{{- if .Values.flowSchema.enabled }}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: cadastre
  labels: {{- include "cadastre.labels" . | nindent 4 }}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: {{ .Values.flowSchema.concurrencyShares }}
    # Lent seats take seconds to come back, which is too late for a burst.
    lendablePercent: 0
    limitResponse:
      type: Queue
      queuing: {queues: 1, handSize: 1, queueLengthLimit: 1000}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: cadastre
  labels: {{- include "cadastre.labels" . | nindent 4 }}
spec:
  # Ahead of the built-in schemas for service accounts, those of kube-system included.
  matchingPrecedence: 700
  priorityLevelConfiguration: {name: cadastre}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: cadastre, namespace: {{ .Release.Namespace | quote }}}
      resourceRules:
        - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
      nonResourceRules:
        - {verbs: ["*"], nonResourceURLs: ["*"]}
{{- end }}
