{{/* The conditions under which the hooks for pods are called. crates/uses/src/pod_ip/hooks has the other side. */}}

{{/* The annotations in which Cadastre has always delivered addresses, as a JSON list. */}}
{{- define "cadastre.deliveryAnnotations" -}}
{{ list "cni.projectcalico.org/ipAddrs" "ovn.kubernetes.io/ip_address" "k8s.v1.cni.cncf.io/networks" "k8s.v1.cni.galaxy.io/args" | toJson }}
{{- end }}

{{/* True for a pod with node affinity that Cadastre added. Version 0.1.0 left no mark on it. */}}
{{- define "cadastre.wasSteered" -}}
object.spec.?affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution.?nodeSelectorTerms.orValue([])
.exists(term, term.?matchExpressions.orValue([]).exists(rule, rule.key.startsWith('pod-pool.ipam.cadastre.dev/') &&
('added-by-cadastre' in rule.?values.orValue([]) ||
object.metadata.?labels[?'ipam.cadastre.dev/floating-ip'].hasValue())))
{{- end }}

{{/* True for an update that changes what Cadastre wrote on a pod, or that brings what it wrote on another. */}}
{{- define "cadastre.changesOurs" -}}
object.metadata.?annotations[?'ipam.cadastre.dev/claim'] != oldObject.metadata.?annotations[?'ipam.cadastre.dev/claim'] ||
(oldObject.metadata.?labels[?'ipam.cadastre.dev/floating-ip'].orValue('') == 'true' ?
object.spec.?affinity != oldObject.spec.?affinity ||
object.spec.containers.exists(container, container.?resources.?limits[?'tke.cloud.tencent.com/eni-ip'].hasValue() ||
container.?resources.?requests[?'tke.cloud.tencent.com/eni-ip'].hasValue()) &&
object.spec.containers.map(container, container.?resources) != oldObject.spec.containers.map(container, container.?resources) ||
oldObject.metadata.?annotations.orValue({}).exists(key,
object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key] &&
(key == 'ipam.cadastre.dev/as-written' || key in {{ include "cadastre.deliveryAnnotations" . }} ||
oldObject.metadata.annotations[?'ipam.cadastre.dev/as-written'].orValue('').contains('"' + key + '"'))) :
object.spec.?affinity != oldObject.spec.?affinity &&
{{ include "cadastre.wasSteered" . }})
{{- end }}

{{/* True for a pod or a binding that may name, in a CNI's annotation, an address which Cadastre did not give it.

It must hold for every address that a CNI could read. Only `\u` can hide one in JSON, and a gateway is not the pod's. */}}
{{- define "cadastre.namesAnAddress" -}}
object.metadata.?annotations.orValue({}).exists(key,
(key in ['cni.projectcalico.org/ipAddrs', 'cni.projectcalico.org/ipAddrsNoIpam', 'cni.projectcalico.org/floatingIPs'] ||
key.contains('.kubernetes.io/ip_address') || key.contains('.kubernetes.io/ip_pool') ||
key in ['k8s.v1.cni.cncf.io/networks', 'v1.multus-cni.io/default-network', 'k8s.v1.cni.cncf.io/network-status',
'k8s.v1.cni.cncf.io/networks-status', 'k8s.v1.cni.galaxy.io/args'] &&
object.metadata.annotations[key].matches(r'(?i)"ips?"|\\u')) &&
(oldObject == null || oldObject.metadata.?annotations[?key] != object.metadata.annotations[?key]) &&
(object.metadata.annotations[key].contains('\\u') || object.metadata.annotations[key]
.findAll(r'("gateway":")?[0-9a-fA-F.:]*([0-9][.][0-9]|:[0-9a-fA-F]*:)[0-9a-fA-F.:]*').exists(address, !address.startsWith('"') &&
!object.metadata.annotations[?'ipam.cadastre.dev/addresses'].orValue('').contains('"' + address + '/'))))
{{- end }}
