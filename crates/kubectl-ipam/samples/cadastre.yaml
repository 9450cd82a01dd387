# Pools and claims as a person might write them.
apiVersion: ipam.cadastre.dev/v1
kind: NodeCIDRPool
metadata:
  name: nodes
spec:
  ipv4: {cidrs: [10.244.0.0/16], blockSize: 24}
  ipv6: {cidrs: ["FD00:0244:0000::/48"], blockSize: 64}
---
apiVersion: ipam.cadastre.dev/v1
kind: ServiceIPPool
metadata:
  name: team-a
  labels: {team: a}
spec:
  ranges:
    - 10.96.1.10 ~ 10.96.1.99
    - 10.96.2.0/24
  namespaceSelector:
    matchLabels: {team: a}
  holdFor: 10m
---
apiVersion: ipam.cadastre.dev/v1
kind: PodIPPool
metadata:
  name: db
spec:
  subnet: 10.7.0.0/24
  gateway: 10.7.0.1
  vlan: 3
  nodeSubnets: [10.8.0.0/16]
---
apiVersion: ipam.cadastre.dev/v1
kind: IPAllocation
spec:
  address: 10.96.0.10
  owner: service/kube-system/kube-dns
  note: Café
