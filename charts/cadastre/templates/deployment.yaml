apiVersion: apps/v1
kind: Deployment
metadata:
  name: cadastre
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cadastre.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicaCount }}
  selector:
    matchLabels: {{- include "cadastre.selector" . | nindent 6 }}
  strategy:
    type: RollingUpdate
    {{- if .Values.hostNetwork }}
    # A surge pod would wait for ever if each node's ports were already taken.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  # Lets the API servers find a new replica before the next old one leaves.
  minReadySeconds: 3
  template:
    metadata:
      {{- $own := merge (include "cadastre.selector" . | fromYaml) (include "cadastre.labels" . | fromYaml) }}
      labels: {{- merge $own .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: cadastre
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      terminationGracePeriodSeconds: 60
      {{- include "cadastre.placement" . | nindent 6 }}
      {{- with .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "cadastre.selector" $ | nindent 14 }}
        {{- end }}
        {{- end }}
      {{- if not (or .Values.affinity .Values.topologySpreadConstraints) }}
      # Spread constraints give no score to a node that lacks one of their labels, such as a zone.
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                matchLabelKeys: [pod-template-hash]
                labelSelector:
                  matchLabels: {{- include "cadastre.selector" . | nindent 20 }}
      {{- end }}
      containers:
        - name: webhook
          {{- include "cadastre.image" . | nindent 10 }}
          command: [/ipam-webhook]
          args:
            - --namespace={{ .Release.Namespace }}
            - --listen=[::]:{{ .Values.webhook.port }}
            - --metrics-listen=[::]:{{ .Values.metrics.port }}
            - --node-mode={{ .Values.nodes.mode }}
            - --service-mode={{ .Values.services.mode }}
            {{- with .Values.nodes.waitForLabels }}
            - --wait-for-node-labels={{ join "," . }}
            {{- end }}
            {{- if .Values.nodes.taintWithoutBlock }}
            - --taint-nodes-without-block
            {{- end }}
            {{- with .Values.services.exemptNamespaces }}
            - --exempt-namespaces={{ join "," . }}
            {{- end }}
            {{- with .Values.webhook.allowFrom }}
            - {{ print "--allow-from=" (join "," .) | quote }}
            {{- end }}
            - --pod-quarantine={{ .Values.pods.quarantine }}
            {{- if .Values.pods.galaxyCompat }}
            - --galaxy-compat
            {{- end }}
            - --claim-grace={{ .Values.claimGrace }}
            - --max-pending-per-requester={{ int .Values.maxPendingPerRequester }}
            - --stale-after={{ .Values.staleAfter }}
            - --shutdown-delay={{ .Values.shutdownDelay }}
            - --log-format={{ .Values.log.format }}
            - --max-connections={{ int .Values.webhook.maxConnections }}
            - --tls-mode={{ include "cadastre.tlsMode" . }}
            - --tls-secret={{ .Values.tls.secretName }}
            - --cert-lifetime={{ .Values.tls.certLifetime }}
            - --ca-lifetime={{ .Values.tls.caLifetime }}
            - --ca-overlap={{ .Values.tls.caOverlap }}
            {{- if .Values.clientAuth.caConfigMap }}
            - --client-ca-file=/client-ca/ca.crt
            {{- end }}
            {{- with .Values.clientAuth.names }}
            {{- $_ := required "clientAuth.names needs clientAuth.caConfigMap" $.Values.clientAuth.caConfigMap }}
            - {{ print "--client-names=" (join "," .) | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env: {{- include "cadastre.env" . | nindent 12 }}
          ports:
            - {name: https, containerPort: {{ .Values.webhook.port }}, protocol: TCP}
            - {name: metrics, containerPort: {{ .Values.metrics.port }}, protocol: TCP}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- include "cadastre.containerSecurity" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
      {{- with .Values.clientAuth.caConfigMap }}
          volumeMounts:
            - {name: client-ca, mountPath: /client-ca, readOnly: true}
      volumes:
        - name: client-ca
          configMap: {name: {{ quote . }}}
      {{- end }}
