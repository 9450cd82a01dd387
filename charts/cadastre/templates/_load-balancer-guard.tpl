{{/* The part of the guard that keeps load-balancer addresses. A Service may come without one, and is served later. */}}
{{- define "cadastre.loadBalancerVariables" -}}
{{- $ips := "'ipam.cadastre.dev/load-balancer-ips'" }}
{{- $label := "'ipam.cadastre.dev/load-balancer-delivery'" }}
{{- $token := "'ipam.cadastre.dev/load-balancer-claim'" -}}
# Annotations ask for nothing on a Service of another type.
- name: now
  expression: "object.spec.?type.orValue('') == 'LoadBalancer' ? object.metadata.?annotations.orValue({}) : {}"
- name: wasBalancer
  expression: oldObject != null && oldObject.spec.?type.orValue('') == 'LoadBalancer'
- name: was
  expression: "variables.wasBalancer ? oldObject.metadata.?annotations.orValue({}) : {}"
- name: assigned
  expression: "{{ $token }} in variables.was ? variables.was[?{{ $ips }}].orValue('').findAll('[0-9a-fA-F:.]+') : []"
- name: shown
  expression: "oldObject == null ? [] : oldObject.?status.?loadBalancer.?ingress.orValue([]).map(ingress, ingress.?ip.orValue(''))"
- name: newExternalIPs
  expression: >-
    object.spec.?externalIPs.orValue([]).filter(address, oldObject == null || !(address in oldObject.spec.?externalIPs.orValue([])))
# With the token, our own annotation would pass for our answer. A backslash could hide an address in Calico's JSON.
- name: named
  expression: >-
    ({{ include "cadastre.addressAnnotations" . }}.filter(key, key in variables.now &&
    (variables.now[?key] != variables.was[?key] || key == {{ $ips }} && {{ $token }} in variables.now && !({{ $token }} in variables.was)))
    .map(key, string(variables.now[key])) +
    (object.spec.?type.orValue('') == 'LoadBalancer' && (!variables.wasBalancer || object.spec.?loadBalancerIP != oldObject.spec.?loadBalancerIP) ?
    [string(object.spec.?loadBalancerIP.orValue(''))] : []) + variables.newExternalIPs.map(address, string(address)) +
    object.?status.?loadBalancer.?ingress.orValue([]).map(ingress, string(ingress.?ip.orValue(''))))
    .join(' ').findAll(r'[0-9a-fA-F:.\\]+').filter(text, !(text in variables.assigned) && !(text in variables.shown))
- name: balancerRanges
  expression: variables.rules[?'ipam.cadastre.dev/guard-load-balancer-ranges'].orValue('').split(' ').filter(range, range != '')
# A load balancer may read a spelling that CEL does not, such as an IPv4-mapped one.
- name: pooled
  expression: >-
    variables.named.filter(text, isIP(text) ? variables.balancerRanges.exists(range, cidr(range).containsIP(text)) :
    size(variables.balancerRanges) > 0 && text.matches(r'[0-9][.][0-9]|:.*:|\\'))
- name: poolNames
  expression: variables.rules[?'ipam.cadastre.dev/guard-load-balancer-pools'].orValue('').split(' ').filter(name, name != '')
- name: hadTheLabel
  expression: variables.wasBalancer && {{ $label }} in oldObject.metadata.?labels.orValue({})
# Each of these has a load balancer choose an address from a pool of ours.
- name: namesAPool
  expression: >-
    ['metallb.io/address-pool', 'metallb.universe.tf/address-pool', 'projectcalico.org/ipv4pools', 'projectcalico.org/ipv6pools']
    .exists(key, key in variables.now && variables.now[?key] != variables.was[?key] && variables.poolNames.exists(name,
    name in ['*', variables.now[key].trim()] || key.endsWith('pools') && (variables.now[key].contains('"' + name) || variables.now[key].contains('\\')))) ||
    size(variables.balancerRanges) > 0 && object.spec.?type.orValue('') == 'LoadBalancer' &&
    {{ $label }} in variables.labels.service && !variables.hadTheLabel
# Without our annotation, a Service has an address only if its status shows it. Cilium and Calico take it from the status
# once the Service has lost their mark.
- name: altersOurAnswer
  expression: >-
    size(variables.assigned) > 0 && object.spec.?type.orValue('') == 'LoadBalancer' &&
    (({{ $token }} in variables.now && {{ $ips }} in variables.now ? variables.now[{{ $ips }}] != variables.was[{{ $ips }}] :
    !variables.assigned.all(address, address in variables.shown)) ||
    variables.hadTheLabel && !({{ $label }} in variables.labels.service) ||
    ['ipam.cadastre.dev/load-balancer-pool', 'metallb.io/address-pool', 'metallb.universe.tf/address-pool']
    .exists(key, key in variables.now && variables.now[?key] != variables.was[?key]) ||
    'projectcalico.org/loadBalancerIPs' in variables.was && !('projectcalico.org/loadBalancerIPs' in variables.now))
- name: keys
  expression: >-
    [variables.was, variables.now].map(annotations, (['ipam.cadastre.dev/sharing-key'] + {{ include "cadastre.sharingAnnotations" . }})
    .filter(key, key in annotations).map(key, string(annotations[key])))
# A sharer that has dropped our annotation is still on the address.
- name: held
  expression: >-
    size(variables.assigned) > 0 ? variables.assigned :
    variables.shown.map(text, string(text)).filter(text, isIP(text) && variables.balancerRanges.exists(range, cidr(range).containsIP(text)))
- name: altersSharing
  expression: >-
    size(variables.held) > 0 && object.spec.?type.orValue('') == 'LoadBalancer' && size(variables.keys[0]) > 0 &&
    (variables.keys[0] != variables.keys[1] || object.spec.?externalTrafficPolicy != oldObject.spec.?externalTrafficPolicy ||
    object.spec.?externalTrafficPolicy.orValue('') == 'Local' && object.spec.?selector != oldObject.spec.?selector || object.spec.?ports != oldObject.spec.?ports &&
    !object.spec.?ports.orValue([]).all(port, oldObject.spec.?ports.orValue([]).exists(old, old.port == port.port && old.protocol == port.protocol)))
# The replicas keep only the first 256 entries of a list, and would free an address that stands after them.
- name: hidesAnAddress
  expression: >-
    size(variables.balancerRanges) > 0 && [
    dyn(oldObject != null && object.spec.?externalIPs == oldObject.spec.?externalIPs ? [] : object.spec.?externalIPs.orValue([])),
    dyn(has(request.subResource) ? object.?status.?loadBalancer.?ingress.orValue([]).map(ingress, ingress.?ip.orValue('')) : [])
    ].exists(list, size(list) > 256 && list.exists(text, !isIP(text) || variables.balancerRanges.exists(range, cidr(range).containsIP(string(text)))))
# A load balancer may write the status of every Service, and what it writes there is only reported.
- name: isABalancer
  expression: has(request.subResource) && authorizer.group('').resource('services').subresource('status').check('patch').allowed() ||
    has(request.subResource) && authorizer.group('').resource('services').subresource('status').check('update').allowed()
{{- end }}

{{/* Takes whether every externalIPs entry is refused that is not the Service's own. */}}
{{- define "cadastre.loadBalancerValidations" -}}
- expression: variables.isVouchedFor || size(variables.pooled) == 0 || variables.isABalancer
  reason: Forbidden
  messageExpression: >-
    variables.pooled[0] + ' is or may be in a LoadBalancerIPPool, and Cadastre has not given it to this Service; leave ' +
    'it out, or if Cadastre is down, ask again when it is back, and see `kubectl ipam check`'
- expression: >-
    variables.isVouchedFor || !(variables.namesAPool || variables.altersOurAnswer || variables.altersSharing) || variables.isABalancer
  reason: Forbidden
  messageExpression: >-
    'Cadastre did not answer, and only it can ' + (variables.namesAPool ? 'give an address from the pool that the Service names by an annotation or a label' :
    variables.altersOurAnswer ? 'change the load-balancer addresses ' + variables.assigned.join(', ') :
    'change the ports, the traffic policy or any annotation with the sharing key on the shared address ' + variables.held[0]) +
    '; try again when Cadastre is back, and see `kubectl ipam check`'
- expression: variables.isVouchedFor || !variables.hidesAnAddress || variables.isABalancer
  reason: Forbidden
  message: a list of more than 256 external addresses may not have one from a LoadBalancerIPPool; shorten the list
{{- if . }}
# Outside the pools, a tenant can forge both our annotation and its token.
- expression: >-
    variables.newExternalIPs.all(address, address in variables.shown || 'ipam.cadastre.dev/load-balancer-claim' in variables.now &&
    address in (variables.isVouchedFor ? variables.now['ipam.cadastre.dev/load-balancer-ips'].findAll('[0-9a-fA-F:.]+') : variables.assigned) &&
    isIP(address) && variables.balancerRanges.exists(range, cidr(range).containsIP(string(address))))
  reason: Forbidden
  messageExpression: >-
    'in this cluster spec.externalIPs may list only the load-balancer addresses of the Service itself, and it gains ' +
    variables.newExternalIPs.map(address, string(address)).join(', ') + '; remove that, and use the type LoadBalancer'
{{- end }}
{{- end }}
