{{- /* A hook that is switched off keeps its entry and loses its rules, so its CA bundle is there when it is switched on. */}}
{{- $isGuarded := eq (include "cadastre.onOutage" .) "guard" }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
{{- /* The replicas watch this object and the plugin reads it, so all of them agree on the default range's settings. */}}
{{- $metadata := include "cadastre.configurationMetadata" . | fromYaml }}
{{- with .Values.services.defaultRange }}
{{- $metadata = merge $metadata (dict "annotations" (dict "ipam.cadastre.dev/default-range" (toJson .))) }}
{{- end }}
{{- /* With --reuse-values, a new value has no default. */}}
{{- $history := dict "enabled" true "keep" "2160h" "maxSize" "64Mi" "pods" false }}
{{- range $key, $value := .Values.history }}
{{- $_ := set $history $key $value }}
{{- end }}
{{- $metadata = merge $metadata (dict "annotations" (dict "ipam.cadastre.dev/history" (toJson $history))) }}
metadata: {{- toYaml $metadata | nindent 2 }}
webhooks:
  - name: nodes.ipam.cadastre.dev
    {{- include "cadastre.mutatingHook" (list . "/mutate/nodes") | nindent 4 }}
    # A node must always be able to join. The controller gives it a block later.
    failurePolicy: Ignore
    # Configurations run in the order of their names, and a later one may add the label that chooses a pool.
    reinvocationPolicy: IfNeeded
    {{- if eq .Values.nodes.mode "enforce" }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [CREATE], scope: Cluster}
    {{- end }}

  # A voucher must come from one of the next three hooks. One that arrives with the request is removed here, or else the
  # request fails. No honest request has one, since a voucher is never stored.
  - name: vouchers.ipam.cadastre.dev
    {{- include "cadastre.mutatingHook" (list . "/mutate/vouchers") | nindent 4 }}
    failurePolicy: Fail
    matchConditions:
      - {name: brings-a-voucher, expression: {{ include "cadastre.hasVoucher" . | quote }}}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [services], operations: [CREATE, UPDATE], scope: Namespaced}

  {{- range $name, $hook := dict "services" (list (ternary "Ignore" "Fail" $isGuarded) "NotIn") "exempt-services" (list "Ignore" "In") }}

  - name: {{ $name }}.ipam.cadastre.dev
    {{- include "cadastre.mutatingHook" (list $ "/mutate/services") | nindent 4 }}
    failurePolicy: {{ first $hook }}
    reinvocationPolicy: IfNeeded
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: {{ last $hook }}, values: {{ include "cadastre.exemptNamespaces" $ }}}
    matchConditions: {{- include "cadastre.needsClusterIP" $ | nindent 6 }}
    {{- if eq $.Values.services.mode "enforce" }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [services], operations: [CREATE, UPDATE], scope: Namespaced}
    {{- end }}
  {{- end }}

  # One call serves both uses of a Service, so this entry takes only the requests that the two above leave out.
  {{- $givesClusterIPs := eq .Values.services.mode "enforce" }}
  - name: load-balancers.ipam.cadastre.dev
    {{- include "cadastre.mutatingHook" (list . "/mutate/services") | nindent 4 }}
    # The guard judges what passes this by, and the controller serves it later.
    failurePolicy: Ignore
    reinvocationPolicy: IfNeeded
    matchConditions:
      # The controller's empty patch is known by its field manager.
      - name: concerns-an-external-address
        expression: >-
          {{- if $givesClusterIPs }}
          !{{ include "cadastre.hasVoucher" . }} &&
          {{- end }}
          (oldObject == null ? object.spec.?type.orValue('') == 'LoadBalancer' || has(object.spec.externalIPs) :
          object.spec.?externalIPs != oldObject.spec.?externalIPs ||
          'LoadBalancer' in [object.spec.?type.orValue(''), oldObject.spec.?type.orValue('')] &&
          (object.spec != oldObject.spec || object.metadata.?annotations != oldObject.metadata.?annotations ||
          object.metadata.?labels != oldObject.metadata.?labels ||
          has(request.options.fieldManager) && request.options.fieldManager == 'cadastre'))
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [services]
        operations: [{{ if not $givesClusterIPs }}CREATE, {{ end }}UPDATE]
        scope: Namespaced

  # Takes what Cadastre wrote for one pod off a copy of it, in any namespace. It must come before the next hook.
  - name: pod-copies.ipam.cadastre.dev
    {{- include "cadastre.mutatingHook" (list . "/mutate/pod-copies") | nindent 4 }}
    # The policy `cadastre` refuses a copy that passes this by with its original's addresses.
    failurePolicy: Ignore
    matchConditions:
      - name: is-a-copy
        expression: >-
          object.metadata.?annotations[?'ipam.cadastre.dev/claim'].hasValue() ||
          object.metadata.?annotations[?'ipam.cadastre.dev/as-written'].hasValue() ||
          {{- include "cadastre.wasSteered" . | nindent 10 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}

  - name: pods.ipam.cadastre.dev
    {{- include "cadastre.mutatingHook" (list . "/mutate/pods") | nindent 4 }}
    failurePolicy: Fail
    namespaceSelector: {{- include "cadastre.floatingIPNamespaces" . | nindent 6 }}
    {{- if .Values.pods.galaxyCompat }}
    matchConditions:
      - name: asks-for-a-floating-ip
        expression: >-
          object.metadata.?labels[?'ipam.cadastre.dev/floating-ip'].orValue('') == 'true' ||
          object.spec.?containers.orValue([]).exists(container,
          container.?resources.?requests[?'tke.cloud.tencent.com/eni-ip'].hasValue() ||
          container.?resources.?limits[?'tke.cloud.tencent.com/eni-ip'].hasValue())
    {{- else }}
    objectSelector:
      matchLabels:
        ipam.cadastre.dev/floating-ip: "true"
    {{- end }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}

  # Puts back what Cadastre wrote, when a manifest that lacks it is applied again. No other update comes here.
  - name: pod-updates.ipam.cadastre.dev
    {{- include "cadastre.mutatingHook" (list . "/mutate/pod-updates") | nindent 4 }}
    failurePolicy: Ignore
    matchConditions:
      - name: changes-something-of-ours
        expression: >-
          {{- include "cadastre.changesOurs" . | nindent 10 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE], scope: Namespaced}

  # A binding does not carry its pod's labels, so all bindings of the namespace come here.
  - name: bindings.ipam.cadastre.dev
    {{- include "cadastre.mutatingHook" (list . "/mutate/bindings") | nindent 4 }}
    failurePolicy: Fail
    namespaceSelector: {{- include "cadastre.floatingIPNamespaces" . | nindent 6 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/binding, bindings], operations: [CREATE], scope: Namespaced}

  # It refuses every probe, which shows the sender that a replica was reached. A replica sends itself events to learn
  # where the API server calls from, and `kubectl ipam check` sends an access review, which needs no rights.
  - name: probes.ipam.cadastre.dev
    {{- include "cadastre.hook" (list . "/probe") | nindent 4 }}
    timeoutSeconds: {{ min 3 .Values.webhook.timeoutSeconds }}
    sideEffects: None
    failurePolicy: Fail
    objectSelector:
      matchExpressions:
        - {key: ipam.cadastre.dev/probe, operator: Exists}
    rules:
      - {apiGroups: [events.k8s.io], apiVersions: [v1], resources: [events], operations: [CREATE]}
      - {apiGroups: [authorization.k8s.io], apiVersions: [v1], resources: [selfsubjectaccessreviews], operations: [CREATE]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{- include "cadastre.configurationMetadata" . | nindent 2 }}
webhooks:
  - name: pools.ipam.cadastre.dev
    {{- include "cadastre.hook" (list . "/validate/pools") | nindent 4 }}
    timeoutSeconds: {{ min 5 .Values.webhook.timeoutSeconds }}
    sideEffects: None
    # The chart makes pools before the webhook runs. CEL rules and the Ready condition catch what slips by.
    failurePolicy: Ignore
    rules:
      - apiGroups: [ipam.cadastre.dev]
        apiVersions: [v1]
        resources: [nodecidrpools, serviceippools, podippools, loadbalancerippools]
        operations: [CREATE, UPDATE]
        scope: Cluster

  {{- /* With --reuse-values, a new value has no default. */}}
  {{- $pinning := .Values.pods.pinning | default dict }}

  # Refuses an address of a pool in a CNI's own annotation. A write that names no address does not come here.
  - name: pinning.ipam.cadastre.dev
    {{- include "cadastre.hook" (list . "/validate/pods") | nindent 4 }}
    timeoutSeconds: {{ min 5 .Values.webhook.timeoutSeconds }}
    sideEffects: None
    failurePolicy: Fail
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: {{ concat (include "cadastre.systemNamespaces" . | fromJsonArray) ($pinning.exemptNamespaces | default list) | uniq | toJson }}
    matchConditions:
      # A CNI reports every pod's address, and must be able to while Cadastre is down. A create is judged whoever sends
      # it, since the controllers in kube-system make pods from tenants' templates.
      - name: is-not-the-cni
        expression: >-
          request.operation == 'CREATE' || !request.userInfo.?groups.orValue([]).exists(group, group in
          {{ concat (list "system:nodes" "system:serviceaccounts:kube-system") ($pinning.cniGroups | default list) | toJson }})
      - name: names-an-address
        expression: >-
          {{- include "cadastre.namesAnAddress" . | nindent 10 }}
    {{- if $pinning.refuse }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/binding, bindings], operations: [CREATE], scope: Namespaced}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [UPDATE], scope: Namespaced}
    {{- end }}
