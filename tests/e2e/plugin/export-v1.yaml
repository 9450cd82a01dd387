---
apiVersion: ipam.cadastre.dev/v1
kind: NodeCIDRPool
metadata:
  name: edge
spec:
  ipv4:
    blockSize: 26
    cidrs:
    - 10.245.0.0/24
  nodeSelector:
    nodeSelectorTerms:
    - matchExpressions:
      - key: site
        operator: In
        values:
        - edge
---
apiVersion: ipam.cadastre.dev/v1
kind: NodeCIDRPool
metadata:
  name: general
spec:
  ipv4:
    blockSize: 24
    cidrs:
    - 10.244.0.0/20
  ipv6:
    blockSize: 64
    cidrs:
    - fd00:244::/56
---
apiVersion: ipam.cadastre.dev/v1
kind: ServiceIPPool
metadata:
  name: shop
spec:
  namespaceSelector:
    matchLabels:
      kubernetes.io/metadata.name: shop
  ranges:
  - 10.96.1.10-10.96.1.11
---
apiVersion: ipam.cadastre.dev/v1
kind: PodIPPool
metadata:
  name: galaxy-10-19-0-10
spec:
  delivery: Galaxy
  gateway: "10.19.0.1"
  nodeSubnets:
  - 10.8.0.0/24
  ranges:
  - 10.19.0.10-10.19.0.99
  sharedGroups: true
  subnet: 10.19.0.0/24
  vlan: 3
---
apiVersion: ipam.cadastre.dev/v1
kind: PodIPPool
metadata:
  name: galaxy-10-19-0-100
spec:
  delivery: Galaxy
  gateway: "10.19.0.1"
  nodeSubnets:
  - 10.8.1.0/24
  ranges:
  - "10.19.0.100"
  - 10.19.0.110-10.19.0.119
  sharedGroups: true
  subnet: 10.19.0.0/24
---
apiVersion: ipam.cadastre.dev/v1
kind: IPAllocation
metadata:
  name: "10.19.0.20"
spec:
  address: "10.19.0.20"
  awaitingOwner: true
  origin: Imported
  owner: pod/shop/db-0
  pool: galaxy-10-19-0-10
  releasePolicy: WithWorkload
  workload:
    apiVersion: apps/v1
    kind: StatefulSet
    name: db
    namespace: shop
    stableNames: true
---
apiVersion: ipam.cadastre.dev/v1
kind: IPAllocation
metadata:
  name: "10.19.0.21"
spec:
  address: "10.19.0.21"
  awaitingOwner: true
  origin: Imported
  owner: pod/shop/web-5d-abcde
  pool: galaxy-10-19-0-10
  releasePolicy: OnDelete
  workload:
    apiVersion: apps/v1
    kind: Deployment
    name: web
    namespace: shop
---
apiVersion: ipam.cadastre.dev/v1
kind: IPAllocation
metadata:
  name: "10.19.0.22"
spec:
  address: "10.19.0.22"
  awaitingOwner: true
  origin: Imported
  pool: galaxy-10-19-0-10
  releasePolicy: Never
  workload:
    apiVersion: apps/v1
    kind: Deployment
    name: api
    namespace: shop
---
apiVersion: ipam.cadastre.dev/v1
kind: IPAllocation
metadata:
  name: "10.19.0.23"
spec:
  address: "10.19.0.23"
  awaitingOwner: true
  group: blue
  origin: Imported
  pool: galaxy-10-19-0-10
  releasePolicy: Never
---
apiVersion: ipam.cadastre.dev/v1
kind: IPAllocation
metadata:
  name: "10.19.0.24"
spec:
  address: "10.19.0.24"
  note: reserved in Galaxy pool__router_
  origin: Reserved
  pool: galaxy-10-19-0-10
---
apiVersion: ipam.cadastre.dev/v1
kind: IPAllocation
metadata:
  name: "10.96.0.1"
spec:
  address: "10.96.0.1"
  awaitingOwner: true
  origin: Imported
  owner: service/default/kubernetes
  releasePolicy: OnDelete
---
apiVersion: ipam.cadastre.dev/v1
kind: IPAllocation
metadata:
  name: "10.96.1.10"
spec:
  address: "10.96.1.10"
  awaitingOwner: true
  origin: Imported
  owner: service/shop/web
  pool: shop
  releasePolicy: OnDelete
---
apiVersion: ipam.cadastre.dev/v1
kind: IPAllocation
metadata:
  name: "10.96.1.11"
spec:
  address: "10.96.1.11"
  awaitingOwner: true
  origin: Imported
  owner: service/shop/db
  pool: shop
  releasePolicy: OnDelete
---
apiVersion: ipam.cadastre.dev/v1
kind: IPAllocation
metadata:
  name: 10.244.0.0-24
spec:
  address: 10.244.0.0/24
  awaitingOwner: true
  origin: Imported
  owner: node/worker-1
  pool: general
  releasePolicy: OnDelete
---
apiVersion: ipam.cadastre.dev/v1
kind: IPAllocation
metadata:
  name: 10.244.1.0-24
spec:
  address: 10.244.1.0/24
  awaitingOwner: true
  origin: Imported
  owner: node/worker-2
  pool: general
  releasePolicy: OnDelete
---
apiVersion: ipam.cadastre.dev/v1
kind: IPAllocation
metadata:
  name: 10.244.2.0-24
spec:
  address: 10.244.2.0/24
  awaitingOwner: true
  origin: Imported
  owner: node/worker-3
  pool: general
  releasePolicy: OnDelete
---
apiVersion: ipam.cadastre.dev/v1
kind: IPAllocation
metadata:
  name: 10.245.0.0-26
spec:
  address: 10.245.0.0/26
  awaitingOwner: true
  origin: Imported
  owner: node/edge-1
  pool: edge
  releasePolicy: OnDelete
---
apiVersion: ipam.cadastre.dev/v1
kind: IPAllocation
metadata:
  name: fd00-0096-0000-0000-0000-0000-0000-000a
spec:
  address: fd00:96::a
  note: DNS
  origin: Reserved
  owner: service/kube-system/kube-dns
---
apiVersion: ipam.cadastre.dev/v1
kind: IPAllocation
metadata:
  name: fd00-0244-0000-0000-0000-0000-0000-0000-64
spec:
  address: fd00:244::/64
  awaitingOwner: true
  origin: Imported
  owner: node/worker-1
  pool: general
  releasePolicy: OnDelete
---
apiVersion: ipam.cadastre.dev/v1
kind: IPAllocation
metadata:
  name: fd00-0244-0000-0001-0000-0000-0000-0000-64
spec:
  address: fd00:244:0:1::/64
  awaitingOwner: true
  origin: Imported
  owner: node/worker-2
  pool: general
  releasePolicy: OnDelete
---
apiVersion: ipam.cadastre.dev/v1
kind: IPAllocation
metadata:
  name: fd00-0244-0000-0002-0000-0000-0000-0000-64
spec:
  address: fd00:244:0:2::/64
  awaitingOwner: true
  origin: Imported
  owner: node/worker-3
  pool: general
  releasePolicy: OnDelete
