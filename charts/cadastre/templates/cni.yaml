{{- if .Values.cni.enabled }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: cadastre-cni
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cadastre.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: cadastre
      app.kubernetes.io/component: cni
  updateStrategy:
    rollingUpdate: {maxUnavailable: 25%}
  # The installer has no probe, and would exit within this time if it could not write.
  minReadySeconds: 3
  template:
    metadata:
      labels:
        {{- include "cadastre.labels" . | nindent 8 }}
        app.kubernetes.io/component: cni
    spec:
      # The pod network may need the very plugin that this pod installs.
      hostNetwork: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      priorityClassName: system-node-critical
      # Once the file is in place, the installer only sleeps.
      terminationGracePeriodSeconds: 1
      tolerations: [{operator: Exists}]
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .Values.cni.nodeSelector | toJson }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      containers:
        - name: install
          {{- include "cadastre.image" . | nindent 10 }}
          command: [/cadastre-cni, install, /host/bin, --stay]
          resources:
            requests: {cpu: 1m, memory: 8Mi}
          securityContext:
            # The folder belongs to root.
            runAsUser: 0
            {{- include "cadastre.containerSecurity" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: bin, mountPath: /host/bin}
      volumes:
        - name: bin
          hostPath: {path: {{ .Values.cni.binDir | quote }}, type: DirectoryOrCreate}
{{- end }}
