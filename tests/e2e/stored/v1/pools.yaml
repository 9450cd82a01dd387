apiVersion: ipam.cadastre.dev/v1
kind: NodeCIDRPool
metadata:
  name: nodes
  finalizers: [ipam.cadastre.dev/drain]
spec:
  ipv4: {cidrs: [10.244.0.0/22], blockSize: 24}
  ipv6: {cidrs: ["fd00:244::/62"], blockSize: 64}
  primaryFamily: IPv6
  nodeSelector:
    nodeSelectorTerms:
      - matchExpressions: [{key: zone, operator: In, values: [east]}]
      - matchFields: [{key: metadata.name, operator: In, values: [worker]}]
  exclude: [10.244.3.0/24]
  holdFor: 36500d
  disabled: false
---
apiVersion: ipam.cadastre.dev/v1
kind: ServiceIPPool
metadata:
  name: services
spec:
  ranges: [10.96.7.0/29, 10.96.7.10-10.96.7.12, 10.96.7.20, "fd00:96::700/126"]
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: default}}
  serviceSelector: {matchExpressions: [{key: unpooled, operator: DoesNotExist}]}
  priority: 5
  releasePolicy: Never
  lockReleasePolicy: true
  exclude: [10.96.7.0]
  holdFor: 1h30m
  disabled: false
---
apiVersion: ipam.cadastre.dev/v1
kind: PodIPPool
metadata:
  name: pods
spec:
  subnet: 10.9.0.0/24
  ranges: [10.9.0.10-10.9.0.19]
  gateway: 10.9.0.1
  vlan: 3
  nodeSubnets: [10.8.0.0/16]
  namespaceSelector: {}
  podSelector: {}
  priority: -1
  releasePolicy: WithWorkload
  lockReleasePolicy: false
  delivery: Multus
  network: default/storage
  sharedGroups: true
  exclude: [10.9.0.19]
  holdFor: 10m
  disabled: true
