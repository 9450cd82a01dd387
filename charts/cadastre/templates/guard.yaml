{{- $onOutage := include "cadastre.onOutage" . }}
{{- /*
Helm writes the ServiceAccount, then the hooks, and then the policy. So in either direction, ClusterIPs are guarded for as
long as their hook fails open.
*/}}
{{- $guardsClusterIPs := ternary "true" "params.metadata.?annotations[?'ipam.cadastre.dev/on-outage'].orValue('') == 'guard'" (eq $onOutage "guard") }}
{{- $refusesExternalIPs := eq ((.Values.loadBalancers | default dict).externalIPs | default "allow") "refuse" }}
{{- /*
Until a replica has written the guard, this decides. Where Cadastre has never run there is nothing to protect but the
chart's own pools. Replicas of version 0.1.0 leave no voucher, so they are trusted wherever they may be serving: in an
upgrade, and where `helm template` cannot look.
*/}}
{{- $crds := include "cadastre.crdOwnership" . | fromJson }}
{{- $isBlind := not (or $crds.owned $crds.unowned) }}
{{- /* A replica's first start marks the CRDs as kept and as its release's, whatever that was called. */}}
{{- $claims := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "ipallocations.ipam.cadastre.dev" }}
{{- $hasRun := or $crds.owned (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $claims) }}
{{- $before := dig "metadata" "annotations" "ipam.cadastre.dev/before-first-start" "" (lookup "v1" "ServiceAccount" .Release.Namespace "cadastre-guard") }}
{{- $atFirst := "trusting" }}
{{- if not (or $isBlind $hasRun (.Values.pools | default dict).service) }}
  {{- $atFirst = "open" }}
{{- else if and (not $isBlind) (or .Release.IsInstall (has $before (list "open" "refusing"))) }}
  {{- $atFirst = "refusing" }}
{{- end }}
# The replicas keep the guard's rules in this object's annotations. It has no rights, and no pod uses it.
#
# It is a ServiceAccount because every API server caches those for as long as it runs. A policy's cache of ConfigMaps
# freezes for good once its last binding has been deleted, and that of a custom resource is not ready after a restart.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cadastre-guard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cadastre.labels" . | nindent 4 }}
  annotations:
    ipam.cadastre.dev/on-outage: {{ $onOutage | quote }}
    ipam.cadastre.dev/before-first-start: {{ $atFirst }}
automountServiceAccountToken: false
---
# Judges the Services that no replica has seen. The guard.rs of each use in crates/uses writes what it reads.
# The rules for load-balancer addresses are part of it, since each further policy would add to the cost of every create.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: cadastre-guard
  labels: {{- include "cadastre.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: ServiceAccount}
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ include "cadastre.exemptNamespaces" . }}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [services, services/status]}
  # Nothing below is evaluated for what a replica has given, so rules that are a moment old cannot refuse that.
  matchConditions:
    # No hook sees a write to the status, which can change annotations too, so there a voucher counts for nothing.
    - name: has-no-voucher
      expression: >-
        {{- if $refusesExternalIPs }}
        has(object.spec.externalIPs) ||
        {{- end }}
        (!{{ include "cadastre.hasVoucher" . }} || has(request.subResource)) &&
        (request.namespace != 'default' || object.metadata.name != 'kubernetes') &&
        (object.spec.?type.orValue('') == 'LoadBalancer' || has(object.spec.externalIPs) ||
        {{ $guardsClusterIPs }} && object.spec.?clusterIPs.orValue([]).exists(address,
        address != 'None' && (oldObject == null || !(address in oldObject.spec.?clusterIPs.orValue([])))))
  variables:
    - name: isVouchedFor
      expression: "{{ include "cadastre.hasVoucher" . }} && !has(request.subResource)"
    - name: rules
      expression: params.metadata.?annotations.orValue({})
    - name: state
      expression: >-
        variables.rules[?'ipam.cadastre.dev/guard'].orValue(
        variables.rules[?'ipam.cadastre.dev/before-first-start'].orValue('refusing'))
    - name: gained
      expression: >-
        object.spec.?clusterIPs.orValue([]).filter(address,
        address != 'None' && (oldObject == null || !(address in oldObject.spec.?clusterIPs.orValue([]))))
    - name: labels
      expression: >-
        {'namespace': dyn(namespaceObject.metadata.?labels.orValue({})), 'service': dyn(object.metadata.?labels.orValue({}))}
    # Each is the pool's name, its ranges, and then the requirements of its selectors.
    - name: pools
      expression: >-
        variables.rules[?'ipam.cadastre.dev/guard-pools'].orValue('').split('\n').filter(line, line != '')
        .map(line, line.split(';')).filter(pool, pool.all(place, text, place < 2 || [text.split(' ')].all(rule,
        (rule[1] in variables.labels[rule[0]] &&
        (rule[3] == '*' || rule[3].contains(',' + variables.labels[rule[0]][rule[1]] + ','))) == (rule[2] == 'is'))))
    - name: kept
      expression: variables.rules[?'ipam.cadastre.dev/guard-addresses'].orValue('')
    - name: own
      expression: >-
        variables.gained.filter(address, isIP(address) &&
        variables.kept.contains(' ' + string(ip(address)) + '=' + request.namespace + '/' + object.metadata.name + ' '))
    - name: ranges
      expression: variables.rules[?'ipam.cadastre.dev/guard-ranges'].orValue('').split(' ').filter(range, range != '')
    - name: foreign
      expression: >-
        variables.gained.filter(address, !(address in variables.own) && (!isIP(address) ||
        variables.kept.contains(' ' + string(ip(address)) + '=') ||
        variables.ranges.exists(range, cidr(range).containsIP(address))))
    # Version 0.1.0 leaves only an annotation, which anyone can write. Pools list their ranges only while it may be serving.
    - name: isAdmitted
      expression: >-
        variables.isVouchedFor || !({{ $guardsClusterIPs }}) || size(variables.gained) == 0 ||
        variables.state == 'open' || object.metadata.?annotations[?'ipam.cadastre.dev/claim'].hasValue() &&
        (variables.state == 'trusting' || variables.pools.exists(pool, pool[1] != '') && variables.gained.all(address,
        address in variables.own || address != object.spec.clusterIP && !(address in variables.foreign) ||
        variables.pools.exists(pool, pool[1].split(' ').exists(range, range != '' && cidr(range).containsIP(address))) &&
        !variables.kept.contains(' ' + address + '=')))
    {{- include "cadastre.loadBalancerVariables" . | nindent 4 }}
  validations:
    - expression: variables.isAdmitted || variables.state == 'guarding'
      reason: Forbidden
      message: >-
        Cadastre did not answer, and its guard cannot tell which addresses are free, because the pools are too many or no
        replica has run yet; try again when Cadastre is back, and see `kubectl ipam check`
    - expression: >-
        variables.isAdmitted || size(variables.pools) == 0 &&
        object.metadata.?annotations[?'ipam.cadastre.dev/pool'].orValue('').trim() == ''
      reason: Forbidden
      messageExpression: >-
        'Cadastre did not answer, and only it gives the addresses of ' +
        (size(variables.pools) == 0 ? 'the pool that the annotation names' : 'ServiceIPPool ' + variables.pools[0][0]) +
        '; try again when Cadastre is back, and see `kubectl ipam check`'
    - expression: variables.isAdmitted || size(variables.foreign) == 0
      reason: Forbidden
      messageExpression: >-
        'Cadastre did not answer, and ' + variables.foreign[0] + ' is in a pool, or is reserved or held; if the API server ' +
        'picked it, just try again, and otherwise leave clusterIP out or choose another address'
    {{- include "cadastre.loadBalancerValidations" $refusesExternalIPs | nindent 4 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: cadastre-guard
  labels: {{- include "cadastre.labels" . | nindent 4 }}
spec:
  policyName: cadastre-guard
  validationActions: [Deny]
  paramRef:
    name: cadastre-guard
    namespace: {{ .Release.Namespace | quote }}
    # Deny would also refuse what a replica has given, as in the second after a rollback has removed the object.
    parameterNotFoundAction: Allow
