# A reservation with a mistyped owner, applied by force, would take a live object's claim from it. This guards against
# that mistake, and not against someone who may write claims. Creates are left out, since every allocation is one.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: cadastre-claims
  labels: {{- include "cadastre.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [ipam.cadastre.dev], apiVersions: [v1], operations: [UPDATE], resources: [ipallocations]}
  matchConditions:
    - name: changes-the-owner
      expression: oldObject.spec.?owner.orValue('') != object.spec.?owner.orValue('')
    # The webhook and the plugin read the last owner before they pass a claim on.
    - name: is-not-from-cadastre
      expression: "!has(request.options.fieldManager) || request.options.fieldManager != 'cadastre'"
  variables:
    - name: old
      expression: oldObject.spec
    - name: mayBeInUseUnseen
      expression: >-
        variables.old.?token.orValue('') != '' || variables.old.?reissued.orValue(false) ||
        variables.old.?foreignPod.orValue(false) || variables.old.?quarantined.orValue(false)
    - name: isIdle
      expression: >-
        has(variables.old.heldSince) || variables.old.?awaitingOwner.orValue(false) ||
        (variables.old.origin == 'Reserved' && !variables.old.?ownerSeen.orValue(false))
  validations:
    - expression: "!has(variables.old.owner) || (variables.isIdle && !variables.mayBeInUseUnseen)"
      reason: Forbidden
      messageExpression: >-
        variables.old.address + ' is or may be in use by ' + variables.old.owner + ', so its owner cannot change; ' +
        'name that owner to reserve it, or delete that object first and see `kubectl ipam whois ' +
        variables.old.address + '`'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: cadastre-claims
  labels: {{- include "cadastre.labels" . | nindent 4 }}
spec:
  policyName: cadastre-claims
  validationActions: [Deny]
