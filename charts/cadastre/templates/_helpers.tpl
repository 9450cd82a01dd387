{{- define "cadastre.labels" -}}
app.kubernetes.io/name: cadastre
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "cadastre.selector" -}}
app.kubernetes.io/name: cadastre
app.kubernetes.io/component: webhook
{{- end }}

{{- define "cadastre.image" -}}
{{- with .Values.image -}}
image: "{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}"
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
{{- end }}

{{- define "cadastre.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* The parts of a pod's spec that let it run, and reach the API server, wherever the webhook must. */}}
{{- define "cadastre.placement" -}}
enableServiceLinks: false
# The image names a numeric user. None is fixed here, since OpenShift chooses its own.
securityContext: {runAsNonRoot: true}
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- if .Values.hostNetwork }}
hostNetwork: true
{{- end }}
# The node's resolver: cluster DNS may be waiting for a block or a ClusterIP from us.
dnsPolicy: Default
tolerations:
  - {key: CriticalAddonsOnly, operator: Exists}
  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
  {{- if .Values.hostNetwork }}
  - {key: node.kubernetes.io/not-ready, operator: Exists}
  - {key: node.kubernetes.io/network-unavailable, operator: Exists}
  - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
  - {key: node.cilium.io/agent-not-ready, operator: Exists}
  - {key: ipam.cadastre.dev/no-block, operator: Exists}
  {{- end }}
  {{- range .Values.tolerations }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "cadastre.env" -}}
- {name: RUST_LOG, value: {{ .Values.log.level | quote }}}
{{- if .Values.apiServer.host }}
- {name: KUBERNETES_SERVICE_HOST, value: {{ .Values.apiServer.host | quote }}}
- {name: KUBERNETES_SERVICE_PORT, value: {{ .Values.apiServer.port | int | quote }}}
{{- end }}
{{- range .Values.extraEnv }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{/* The webhook's --tls-mode. In `external`, it neither needs nor gets the right to edit webhook configurations. */}}
{{- define "cadastre.tlsMode" -}}
{{- if and .Values.tls.caBundle (ne .Values.tls.mode "secret") }}
{{- fail "tls.caBundle is only for tls.mode=secret" }}
{{- end }}
{{- if or (eq .Values.tls.mode "cert-manager") .Values.tls.caBundle }}external{{ else }}{{ .Values.tls.mode }}{{ end }}
{{- end }}

{{- define "cadastre.configurationMetadata" -}}
name: cadastre
labels: {{- include "cadastre.labels" . | nindent 2 }}
annotations:
  # Or AKS would rewrite the namespace selectors, and the next upgrade would conflict with that.
  admissions.enforcer/disabled: "true"
{{- if eq .Values.tls.mode "cert-manager" }}
  cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/cadastre
{{- end }}
{{- end }}

{{/* What all hooks share. Takes (list $ PATH). caBundle is left out so that no upgrade or sync resets it. */}}
{{- define "cadastre.hook" -}}
{{- $root := first . -}}
admissionReviewVersions: [v1]
matchPolicy: Equivalent
clientConfig:
  {{- if $root.Values.webhook.url }}
  url: {{ print (trimSuffix "/" $root.Values.webhook.url) (last .) | quote }}
  {{- else }}
  service: {name: cadastre, namespace: {{ $root.Release.Namespace | quote }}, port: 443, path: {{ last . }}}
  {{- end }}
  {{- with $root.Values.tls.caBundle }}
  caBundle: {{ b64enc . }}
  {{- end }}
{{- end }}

{{- define "cadastre.mutatingHook" -}}
{{ include "cadastre.hook" . }}
timeoutSeconds: {{ (first .).Values.webhook.timeoutSeconds }}
sideEffects: NoneOnDryRun
{{- end }}

{{/* Namespaces that must work while we are down, as a JSON list. */}}
{{- define "cadastre.systemNamespaces" -}}
{{ list "kube-system" .Release.Namespace | uniq | toJson }}
{{- end }}

{{/* Namespaces in which any Service can be created while we are down, as a JSON list. */}}
{{- define "cadastre.exemptNamespaces" -}}
{{ concat (include "cadastre.systemNamespaces" . | fromJsonArray) .Values.services.exemptNamespaces | uniq | toJson }}
{{- end }}

{{/* `guard`, `refuse`, or `off` while Services are only observed. With --reuse-values, a new value has no default. */}}
{{- define "cadastre.onOutage" -}}
{{ eq .Values.services.mode "enforce" | ternary (.Values.services.onOutage | default "guard") "off" }}
{{- end }}

{{/* True for an object on which a replica has left its voucher, or someone has forged one. */}}
{{- define "cadastre.hasVoucher" -}}
object.metadata.?selfLink.orValue('').startsWith('cadastre:')
{{- end }}

{{/* The annotations that ask for a load-balancer address, as a JSON list. */}}
{{- define "cadastre.addressAnnotations" -}}
{{ list "ipam.cadastre.dev/load-balancer-ips" "metallb.io/loadBalancerIPs" "metallb.universe.tf/loadBalancerIPs" "kube-vip.io/loadbalancerIPs" "lbipam.cilium.io/ips" "io.cilium/lb-ipam-ips" "projectcalico.org/loadBalancerIPs" | toJson }}
{{- end }}

{{/* The load balancers' own annotations for a sharing key, as a JSON list. */}}
{{- define "cadastre.sharingAnnotations" -}}
{{ list "metallb.io/allow-shared-ip" "metallb.universe.tf/allow-shared-ip" "lbipam.cilium.io/sharing-key" "io.cilium/lb-ipam-sharing-key" | toJson }}
{{- end }}

{{- define "cadastre.floatingIPNamespaces" -}}
matchLabels:
  ipam.cadastre.dev/pod-ips: enabled
matchExpressions:
  - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ include "cadastre.systemNamespaces" . }}}
{{- end }}

{{/* True for a Service request that gives out a ClusterIP. ipFamilyPolicy is not defaulted yet at this point. */}}
{{- define "cadastre.needsClusterIP" -}}
- name: has-a-cluster-ip
  expression: >-
    object.spec.?type.orValue('') != 'ExternalName' && object.spec.?clusterIP.orValue('') != 'None'
- name: is-not-the-api-server
  expression: >-
    request.namespace != 'default' || object.metadata.?name.orValue('') != 'kubernetes'
- name: gains-an-address
  expression: >-
    oldObject == null || oldObject.spec.?type.orValue('') == 'ExternalName' || (
    oldObject.spec.?clusterIP.orValue('') != 'None' && size(oldObject.spec.?clusterIPs.orValue([])) == 1 &&
    [oldObject.spec.?ipFamilyPolicy.orValue('SingleStack')].exists(before,
    [object.spec.?ipFamilyPolicy.orValue(before)].exists(after, after != 'SingleStack' && (after != before ||
    object.spec.?type.orValue('ClusterIP') != oldObject.spec.?type.orValue('ClusterIP') ||
    size(object.spec.?clusterIPs.orValue([])) > 1 || size(object.spec.?ipFamilies.orValue([])) > 1))))
{{- end }}

{{/* The CRDs in the cluster that are (`owned`) and are not yet (`unowned`) part of this release, and those that are
`absent` from it, as JSON. `unkept` are the unowned ones that lack `helm.sh/resource-policy: keep`.

A CRD that was replaced has lost the release's name. If its file lacked `keep`, Helm would delete it as soon as it left
the manifest, so it stays `owned` if it was in the last one. A template cannot read that manifest, but the ClusterRole
that came with it names those CRDs, and grants `patch` only while one is still to be taken over. */}}
{{- define "cadastre.crdOwnership" -}}
{{- $inLastManifest := list }}
{{- if .Release.IsUpgrade }}
  {{- range (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" "cadastre").rules }}
    {{- if and (has "customresourcedefinitions" (.resources | default list)) (not (has "patch" .verbs)) }}
      {{- $inLastManifest = .resourceNames | default list }}
    {{- end }}
  {{- end }}
{{- end }}
{{- $owned := list }}
{{- $unowned := list }}
{{- $unkept := list }}
{{- $absent := list }}
{{- range $path, $_ := .Files.Glob "crds/*.yaml" }}
  {{- $name := ($.Files.Get $path | fromYaml).metadata.name }}
  {{- with lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $name }}
    {{- $release := dig "metadata" "annotations" "meta.helm.sh/release-name" "" . }}
    {{- $namespace := dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" . }}
    {{- $isMarked := and (eq $release $.Release.Name) (eq $namespace $.Release.Namespace) }}
    {{- $isKept := eq (dig "metadata" "annotations" "helm.sh/resource-policy" "" .) "keep" }}
    {{- if or $isMarked (and (not $isKept) (has $name $inLastManifest)) }}
      {{- $owned = append $owned $path }}
    {{- else }}
      {{- $unowned = append $unowned $name }}
      {{- if not $isKept }}
        {{- $unkept = append $unkept $name }}
      {{- end }}
    {{- end }}
  {{- else }}
    {{- $absent = append $absent $path }}
  {{- end }}
{{- end }}
{{- dict "owned" $owned "unowned" $unowned "unkept" $unkept "absent" $absent | toJson }}
{{- end }}
