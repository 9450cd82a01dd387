# Nodes configure whatever the addresses annotation says, so only the webhook may write it. The webhook checks it
# on the requests that it sees; this policy covers all others.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: cadastre
  labels: {{- include "cadastre.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods, pods/binding, bindings]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, pods/*]}
  # Nothing below is evaluated for an ordinary pod, so nothing below can block one.
  matchConditions:
    - name: concerns-floating-ips
      expression: >-
        object.metadata.?annotations[?'ipam.cadastre.dev/addresses'].hasValue() ||
        (oldObject == null ? object.metadata.?annotations[?'ipam.cadastre.dev/claim'].hasValue() :
        oldObject.metadata.?annotations[?'ipam.cadastre.dev/addresses'].hasValue())
  variables:
    - name: label
      expression: object.metadata.?labels[?'ipam.cadastre.dev/floating-ip']
    - name: optedIn
      expression: >-
        !(request.namespace in {{ include "cadastre.systemNamespaces" . }}) &&
        namespaceObject.metadata.?labels[?'ipam.cadastre.dev/pod-ips'].orValue('') == 'enabled'
    # A binding's labels can be copied to its pod, so it may not switch the label off either.
    - name: passedTheWebhook
      expression: >-
        variables.optedIn && variables.label.orValue(request.kind.kind == 'Binding' ? 'true' : '') == 'true'
  validations:
    - expression: request.operation != 'CREATE' || variables.passedTheWebhook
      reason: Forbidden
      message: >-
        only Cadastre writes the annotation ipam.cadastre.dev/addresses, and the claim beside it; if this is a copy of
        another pod, try again when Cadastre is up, which takes that pod's addresses off; otherwise remove them, and ask
        for a floating IP with the label ipam.cadastre.dev/floating-ip=true in a namespace labelled
        ipam.cadastre.dev/pod-ips=enabled
    - expression: >-
        request.operation != 'UPDATE' || object.metadata.?annotations[?'ipam.cadastre.dev/addresses'] ==
        oldObject.metadata.?annotations[?'ipam.cadastre.dev/addresses']
      reason: Forbidden
      message: >-
        the annotation ipam.cadastre.dev/addresses cannot be added, changed or removed; a pod gets other addresses only
        by being created again
    - expression: >-
        request.operation != 'UPDATE' || variables.label == oldObject.metadata.?labels[?'ipam.cadastre.dev/floating-ip']
      reason: Forbidden
      message: >-
        the label ipam.cadastre.dev/floating-ip cannot change while the pod has floating IPs; delete the pod to give
        them up
    # While Cadastre is up, it has put these back. Without them, the pod would lose its address with its next sandbox.
    - expression: >-
        request.operation != 'UPDATE' || has(request.subResource) || {{ include "cadastre.deliveryAnnotations" . }}.all(key,
        object.metadata.?annotations[?key] == oldObject.metadata.?annotations[?key] ||
        oldObject.metadata.?annotations[?'ipam.cadastre.dev/addresses'].orValue('').findAll('[0-9a-f.:]+/').all(given,
        [r'(^|[^0-9a-f.:])' + given.replace('/', '').replace('.', '[.]') + r'($|[^0-9a-f.:])'].all(pattern,
        !oldObject.metadata.annotations[?key].orValue('').matches(pattern) ||
        object.metadata.?annotations[?key].orValue('').matches(pattern))))
      reason: Forbidden
      message: >-
        Cadastre did not answer, and this update would take the pod's floating IP out of the annotation that its CNI reads;
        try again when Cadastre is back, and see `kubectl ipam check`
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: cadastre
  labels: {{- include "cadastre.labels" . | nindent 4 }}
spec:
  policyName: cadastre
  validationActions: [Deny]
