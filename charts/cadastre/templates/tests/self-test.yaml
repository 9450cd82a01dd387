{{- define "cadastre.testMetadata" -}}
name: cadastre-test
labels: {{- include "cadastre.labels" (first .) | nindent 2 }}
annotations:
  helm.sh/hook: test
  helm.sh/hook-weight: {{ index . 1 | quote }}
  helm.sh/hook-delete-policy: before-hook-creation{{ last . }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "cadastre.testMetadata" (list . 0 ",hook-succeeded") | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "cadastre.testMetadata" (list . 0 ",hook-succeeded") | nindent 2 }}
rules:
  # For a dry run.
  - {apiGroups: [ipam.cadastre.dev], resources: [serviceippools], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "cadastre.testMetadata" (list . 0 ",hook-succeeded") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cadastre-test}
subjects:
  - {kind: ServiceAccount, name: cadastre-test, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: v1
kind: Pod
metadata:
  {{- /* The pod stays, for `helm test --logs`. */}}
  {{- include "cadastre.testMetadata" (list . 1 "") | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  serviceAccountName: cadastre-test
  restartPolicy: Never
  {{- include "cadastre.placement" . | nindent 2 }}
  containers:
    - name: test
      {{- include "cadastre.image" . | nindent 6 }}
      command: [/ipam-webhook, --self-test, --namespace={{ .Release.Namespace }}, --log-format=text]
      env: {{- include "cadastre.env" . | nindent 8 }}
      resources:
        requests: {cpu: 10m, memory: 16Mi}
      securityContext: {{- include "cadastre.containerSecurity" . | nindent 8 }}
      terminationMessagePolicy: FallbackToLogsOnError
