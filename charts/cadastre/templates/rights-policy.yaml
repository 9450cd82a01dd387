{{- /* The keys of one map in the object that the request adds, changes or removes. Takes the map's path. */}}
{{- define "cadastre.changedKeys" -}}
[dyn(object){{ . }}].map(now, [dyn(oldObject){{ . }}].map(was,
now.filter(key, was[?key] != now[?key]) + was.filter(key, !(key in now)))[0])[0]
{{- end }}
{{- $account := printf "system:serviceaccount:%s:cadastre" .Release.Namespace }}
{{- $stamped := .Values.webhook.keysOfOtherWebhooks }}
# RBAC grants a whole object or nothing. This narrows our own rights to the fields that Cadastre writes.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: cadastre-rights
  labels: {{- include "cadastre.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, services, services/status]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [serviceaccounts], resourceNames: [cadastre-guard]}
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [secrets]
        resourceNames: [{{ .Values.tls.secretName | quote }}]
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
        resourceNames: [cadastre]
      - {apiGroups: [apiextensions.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [customresourcedefinitions]}
      - {apiGroups: [networking.k8s.io], apiVersions: [v1], operations: [CREATE, DELETE], resources: [servicecidrs]}
      - apiGroups: [ipam.cadastre.dev]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [nodecidrpools, serviceippools, podippools, loadbalancerippools]
  # Nothing below is evaluated for anyone else, so nothing below can block them.
  matchConditions:
    - name: is-cadastre
      expression: request.userInfo.username in ['{{ $account }}', '{{ $account }}-test']
  variables:
    - name: resource
      expression: request.resource.resource
    {{- range $name, $path := dict "fields" "" "spec" ".?spec.orValue({})" "metadata" ".metadata" "labels" ".metadata.?labels.orValue({})" "annotations" ".metadata.?annotations.orValue({})" }}
    - name: {{ $name }}
      expression: >-
        {{- include "cadastre.changedKeys" $path | nindent 8 }}
        {{- if and $stamped (has $name (list "labels" "annotations")) }}
        .filter(key, !(key in {{ toJson $stamped }}))
        {{- end }}
    {{- end }}
    # An owner reference would have the garbage collector delete the object, and a finalizer would keep it for ever.
    - name: otherMetadata
      expression: >-
        variables.metadata.filter(key, !(key in ['labels', 'annotations', 'managedFields', 'generation', 'resourceVersion']))
    - name: marks
      expression: variables.labels + variables.annotations
    - name: status
      expression: >-
        {{- include "cadastre.changedKeys" ".?status.orValue({})" | nindent 8 }}
    - name: taints
      expression: "[dyn(oldObject), dyn(object)].map(node, node.spec.?taints.orValue([]))"
    - name: hooks
      expression: >-
        [dyn(oldObject), dyn(object)].map(configuration, configuration.?webhooks.orValue([]).map(hook, [
        dyn(hook.transformMap(key, value, key != 'clientConfig', value)),
        dyn(hook.clientConfig.transformMap(key, value, key != 'caBundle', value))]))
  validations:
    - expression: >-
        variables.resource != 'nodes' || size(variables.otherMetadata) == 0 &&
        variables.marks.all(key, key.matches('^([a-z-]+[.])?ipam[.]cadastre[.]dev/')) &&
        variables.spec.all(key, key in ['podCIDR', 'podCIDRs', 'taints']) &&
        variables.taints[0].all(taint, taint in variables.taints[1] || taint.key == 'ipam.cadastre.dev/no-block') &&
        variables.taints[1].all(taint, taint in variables.taints[0] ||
        taint.key == 'ipam.cadastre.dev/no-block' && taint.effect == 'NoSchedule' && !has(dyn(object).spec.podCIDR))
      reason: Forbidden
      message: on a Node, Cadastre may change only the podCIDRs, its own labels and annotations, and its taint for a missing block
    - expression: >-
        variables.resource != 'services' || size(variables.otherMetadata.filter(key, key != 'selfLink') + variables.spec) == 0 &&
        variables.status.all(key, key == 'loadBalancer') &&
        variables.marks.all(key, key.startsWith('ipam.cadastre.dev/load-balancer-') && key != 'ipam.cadastre.dev/load-balancer-pool' ||
        key in {{ include "cadastre.addressAnnotations" . }} || key in {{ include "cadastre.sharingAnnotations" . }}) &&
        (request.?subResource.orValue('') == '' || [dyn(object)].all(service,
        service.status.?loadBalancer.?ingress.orValue([]).all(ingress, !has(ingress.hostname) &&
        service.metadata.?annotations[?'ipam.cadastre.dev/load-balancer-ips'].orValue('').findAll('[0-9a-fA-F:.]+')
        .exists(text, isIP(text) && ip(text) == ip(ingress.ip)))))
      reason: Forbidden
      message: on a Service, Cadastre may change only the annotations for its load-balancer addresses, and show those in its status
    - expression: >-
        !variables.resource.endsWith('webhookconfigurations') || size(variables.otherMetadata + variables.marks) == 0 &&
        variables.hooks[0] == variables.hooks[1]
      reason: Forbidden
      message: on a webhook configuration, Cadastre may change only the caBundle
    - expression: >-
        variables.resource != 'customresourcedefinitions' || size(variables.otherMetadata + variables.spec) == 0 &&
        variables.marks.all(key, key in ['app.kubernetes.io/managed-by', 'meta.helm.sh/release-name',
        'meta.helm.sh/release-namespace', 'helm.sh/resource-policy']) &&
        object.metadata.?annotations[?'helm.sh/resource-policy'].orValue('') == 'keep'
      reason: Forbidden
      message: on a CRD, Cadastre may change only the marks that make it a kept part of the Helm release
    - expression: >-
        variables.resource != 'serviceaccounts' || variables.fields.all(key, key == 'metadata') &&
        size(variables.otherMetadata + variables.labels) == 0 &&
        variables.annotations.all(key, key.startsWith('ipam.cadastre.dev/guard'))
      reason: Forbidden
      message: on this ServiceAccount, Cadastre may change only the guard's annotations
    # Kubernetes would fill a Secret of the token type with the token of any ServiceAccount in the namespace.
    - expression: >-
        variables.resource != 'secrets' || dyn(object).type != 'kubernetes.io/service-account-token'
      reason: Forbidden
      message: Cadastre's Secret may hold only a certificate
    - expression: >-
        variables.resource != 'servicecidrs' || [object == null ? oldObject : object].all(cidr,
        cidr.metadata.name.startsWith('cadastre-') && cidr.metadata.?labels[?'ipam.cadastre.dev/service-pool'].hasValue())
      reason: Forbidden
      message: Cadastre may create and delete only the ServiceCIDRs that it makes for pools
    - expression: >-
        !variables.resource.endsWith('pools') || (oldObject == null ? request.dryRun :
        size(variables.spec + variables.marks) == 0 && variables.otherMetadata.all(key, key == 'finalizers') &&
        oldObject.metadata.?finalizers.orValue([]).filter(name, name != 'ipam.cadastre.dev/drain') ==
        object.metadata.?finalizers.orValue([]).filter(name, name != 'ipam.cadastre.dev/drain'))
      reason: Forbidden
      message: on a pool, Cadastre may change only the status and its own finalizer
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: cadastre-rights
  labels: {{- include "cadastre.labels" . | nindent 4 }}
spec:
  policyName: cadastre-rights
  validationActions: [Deny]
