apiVersion: ipam.cadastre.dev/v1
kind: LoadBalancerIPPool
metadata: {name: edge}
spec:
  ranges: [192.0.2.0/29, "2001:db8::/125"]
  delivery: MetalLB
  loadBalancerClass: example.com/edge
  onRequest: true
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: default}}
  serviceSelector: {matchExpressions: [{key: private, operator: DoesNotExist}]}
  priority: 3
  releasePolicy: Never
  lockReleasePolicy: true
  exclude: [192.0.2.0]
  holdFor: 1h
  maxHold: 36500d
  quota: {perNamespace: 2}
  description: The front door
---
# Its sharers have gone, and it is then held for their key.
apiVersion: ipam.cadastre.dev/v1
kind: IPAllocation
metadata: {name: 192.0.2.5}
spec:
  address: 192.0.2.5
  pool: edge
  owner: service/default/dns-tcp
  use: LoadBalancer
  origin: Assigned
  releasePolicy: Never
  ownerSeen: true
  token: 0123456789abcdef
  reissued: true
  sharingKey: dns
  sharers:
    - {owner: service/default/dns-tcp, ports: "TCP/53,TCP/853-854"}
    - {owner: service/default/dns-udp, ports: all, token: 0123456789abcdef, reissued: true}
  updatedAt: "2026-12-29T00:00:00Z"
