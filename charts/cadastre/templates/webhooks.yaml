{{- /* A hook that is switched off keeps its entry and loses its rules, so its CA bundle is there when it is switched on. */}}
{{- $exempt := concat (include "cadastre.systemNamespaces" . | fromJsonArray) .Values.services.exemptNamespaces | uniq }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
{{- /* The replicas watch this object and the plugin reads it, so all of them agree on the default range's settings. */}}
{{- $metadata := include "cadastre.configurationMetadata" . | fromYaml }}
{{- with .Values.services.defaultRange }}
{{- $metadata = merge $metadata (dict "annotations" (dict "ipam.cadastre.dev/default-range" (toJson .))) }}
{{- end }}
metadata: {{- toYaml $metadata | nindent 2 }}
webhooks:
  - name: nodes.ipam.cadastre.dev
    {{- include "cadastre.mutatingHook" (list . "/mutate/nodes") | nindent 4 }}
    # A node must always be able to join. The controller gives it a block later.
    failurePolicy: Ignore
    {{- if eq .Values.nodes.mode "enforce" }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [CREATE], scope: Cluster}
    {{- end }}

  {{- range $name, $hook := dict "services" (list "Fail" "NotIn") "exempt-services" (list "Ignore" "In") }}

  - name: {{ $name }}.ipam.cadastre.dev
    {{- include "cadastre.mutatingHook" (list $ "/mutate/services") | nindent 4 }}
    failurePolicy: {{ first $hook }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: {{ last $hook }}, values: {{ toJson $exempt }}}
    matchConditions: {{- include "cadastre.needsClusterIP" $ | nindent 6 }}
    {{- if eq $.Values.services.mode "enforce" }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [services], operations: [CREATE, UPDATE], scope: Namespaced}
    {{- end }}
  {{- end }}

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

  # A binding does not carry its pod's labels, so all bindings of the namespace come here.
  - name: bindings.ipam.cadastre.dev
    {{- include "cadastre.mutatingHook" (list . "/mutate/bindings") | nindent 4 }}
    failurePolicy: Fail
    namespaceSelector: {{- include "cadastre.floatingIPNamespaces" . | nindent 6 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/binding, bindings], operations: [CREATE], scope: Namespaced}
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
        resources: [nodecidrpools, serviceippools, podippools]
        operations: [CREATE, UPDATE]
        scope: Cluster
