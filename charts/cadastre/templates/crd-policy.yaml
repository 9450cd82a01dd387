{{- $live := lookup "admissionregistration.k8s.io/v1" "ValidatingAdmissionPolicy" "" "cadastre-crds" }}
{{- $unkept := (include "cadastre.crdOwnership" . | fromJson).unkept }}
{{- /* A policy is not in force yet during the upgrade that makes it, and an earlier upgrade may have rendered these. */}}
{{- if and $unkept (not $live) (gt .Release.Revision 2) }}
{{- fail (printf "this upgrade could delete CRDs, and all their objects with them; run `kubectl annotate --overwrite crd %s helm.sh/resource-policy=keep` and try again" (join " " $unkept)) }}
{{- end }}
{{- /* One that a release of another name has left behind serves as well, and Helm would refuse to take it over. */}}
{{- $marks := dig "metadata" "annotations" dict $live }}
{{- $isOurs := and (eq (get $marks "meta.helm.sh/release-name") .Release.Name) (eq (get $marks "meta.helm.sh/release-namespace") .Release.Namespace) }}
{{- if or (not $live) $isOurs }}
# Helm deletes a CRD that has left the manifest unless the live object says `keep`. A rollback renders no template, so
# only the API server can stop it. A CRD that does say `keep` can be deleted by hand as usual.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: cadastre-crds
  labels: {{- include "cadastre.labels" . | nindent 4 }}
  annotations:
    # Otherwise a failed downgrade would remove the policy, and its retry would delete the CRDs.
    helm.sh/resource-policy: keep
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [apiextensions.k8s.io], apiVersions: [v1], operations: [DELETE], resources: [customresourcedefinitions]}
  matchConditions:
    - name: is-ours
      expression: oldObject.spec.group == 'ipam.cadastre.dev'
  validations:
    - expression: oldObject.metadata.?annotations[?'helm.sh/resource-policy'].orValue('') == 'keep'
      reason: Forbidden
      messageExpression: >-
        'this CRD has lost the annotation that keeps Helm from deleting it, and all its objects with it; run `kubectl
        annotate --overwrite crd ' + oldObject.metadata.name + ' helm.sh/resource-policy=keep` and try again'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: cadastre-crds
  labels: {{- include "cadastre.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  policyName: cadastre-crds
  validationActions: [Deny]
{{- end }}
