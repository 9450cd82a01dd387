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
        (oldObject != null && oldObject.metadata.?annotations[?'ipam.cadastre.dev/addresses'].hasValue())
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
        only Cadastre writes the annotation ipam.cadastre.dev/addresses; remove it, and ask for a floating IP with the
        label ipam.cadastre.dev/floating-ip=true in a namespace labelled ipam.cadastre.dev/pod-ips=enabled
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: cadastre
  labels: {{- include "cadastre.labels" . | nindent 4 }}
spec:
  policyName: cadastre
  validationActions: [Deny]
