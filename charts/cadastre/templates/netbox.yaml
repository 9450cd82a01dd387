{{- /* With --reuse-values, a new value has no default. */}}
{{- $netbox := dict "publish" true "metricsPort" 9791 "resources" (dict "requests" (dict "cpu" "10m" "memory" "64Mi")) }}
{{- range $key, $value := .Values.netbox }}
{{- $_ := set $netbox $key $value }}
{{- end }}
{{- if $netbox.url }}
{{- $_ := required "netbox.url needs netbox.clusterName, which marks this cluster's records" $netbox.clusterName }}
{{- $_ := required "netbox.url needs netbox.tokenSecret, a Secret whose key `token` holds the API token" $netbox.tokenSecret }}
{{- $selector := dict "app.kubernetes.io/name" "cadastre" "app.kubernetes.io/component" "netbox" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cadastre-netbox
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cadastre.labels" . | nindent 4 }}
---
# It writes nothing in the cluster but the status of pools.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cadastre-netbox
  labels: {{- include "cadastre.labels" . | nindent 4 }}
rules:
  - apiGroups: [ipam.cadastre.dev]
    resources: [ipallocations, nodecidrpools, serviceippools, podippools, loadbalancerippools]
    verbs: [get, list, watch]
  - apiGroups: [ipam.cadastre.dev]
    resources: [nodecidrpools/status, serviceippools/status, podippools/status, loadbalancerippools/status]
    verbs: [patch]
  # To tell which addresses are in use.
  - apiGroups: [""]
    resources: [nodes, services, pods]
    verbs: [get, list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    verbs: [get, list, watch]
  # Its UID tells this cluster from an earlier one of the same name.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cadastre-netbox
  labels: {{- include "cadastre.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cadastre-netbox}
subjects:
  - {kind: ServiceAccount, name: cadastre-netbox, namespace: {{ .Release.Namespace | quote }}}
{{- with $netbox.caBundle }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: cadastre-netbox
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "cadastre.labels" $ | nindent 4 }}
data:
  ca.crt: {{ quote . }}
{{- end }}
{{- if .Values.metrics.serviceMonitor.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: cadastre-netbox
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cadastre.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{ toJson $selector }}
  ports:
    - {name: metrics, port: {{ int $netbox.metricsPort }}, targetPort: metrics, protocol: TCP}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cadastre-netbox
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cadastre.labels" . | nindent 4 }}
spec:
  # More copies would be safe, and no faster.
  replicas: 1
  selector:
    matchLabels: {{ toJson $selector }}
  # With hostNetwork, the new pod may need the old one's port.
  strategy: {type: Recreate}
  template:
    metadata:
      labels: {{- merge dict $selector (include "cadastre.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{- merge (dict "checksum/ca-bundle" (sha256sum ($netbox.caBundle | default ""))) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: cadastre-netbox
      {{- /* On the pod network it can wait for cluster DNS, and so find a NetBox that runs in the cluster. */}}
      {{- $placement := include "cadastre.placement" . | fromYaml }}
      {{- $_ := set $placement "dnsPolicy" (ternary "Default" "ClusterFirst" .Values.hostNetwork) }}
      {{- toYaml $placement | nindent 6 }}
      containers:
        - name: netbox
          {{- include "cadastre.image" . | nindent 10 }}
          command: [/cadastre-netbox]
          args:
            - {{ print "--url=" $netbox.url | quote }}
            - --token-file=/token/token
            - {{ print "--cluster-name=" $netbox.clusterName | quote }}
            - --publish={{ $netbox.publish }}
            {{- if $netbox.caBundle }}
            - --ca-file=/ca/ca.crt
            {{- end }}
            {{- with $netbox.vrf }}
            - {{ print "--vrf=" . | quote }}
            {{- end }}
            - --metrics-listen=[::]:{{ int $netbox.metricsPort }}
            - --log-format={{ .Values.log.format }}
            {{- range $netbox.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env: {{- include "cadastre.env" . | nindent 12 }}
          ports:
            - {name: metrics, containerPort: {{ int $netbox.metricsPort }}, protocol: TCP}
          # It has no readiness probe, so that no upgrade waits for NetBox.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{- toYaml $netbox.resources | nindent 12 }}
          securityContext: {{- include "cadastre.containerSecurity" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: token, mountPath: /token, readOnly: true}
            {{- if $netbox.caBundle }}
            - {name: ca, mountPath: /ca, readOnly: true}
            {{- end }}
      volumes:
        - name: token
          secret:
            secretName: {{ $netbox.tokenSecret | quote }}
            items: [{key: token, path: token}]
        {{- if $netbox.caBundle }}
        - name: ca
          configMap: {name: cadastre-netbox}
        {{- end }}
{{- end }}
