# In use by the objects of owners.yaml.
apiVersion: ipam.cadastre.dev/v1
kind: IPAllocation
metadata: {name: 10.244.1.0-24}
spec:
  address: 10.244.1.0/24
  pool: nodes
  owner: node/worker
  origin: Assigned
  releasePolicy: OnDelete
  token: 5d0c1f7a9be24c63
  requester: system:node:worker
  updatedAt: "2026-12-01T10:00:00Z"
---
apiVersion: ipam.cadastre.dev/v1
kind: IPAllocation
metadata: {name: fd00-0244-0000-0001-0000-0000-0000-0000-64}
spec:
  address: fd00:244:0:1::/64
  pool: nodes
  owner: node/worker
  origin: OtherAllocator
  releasePolicy: OnDelete
  ownerSeen: true
---
apiVersion: ipam.cadastre.dev/v1
kind: IPAllocation
metadata: {name: 10.96.7.1}
spec:
  address: 10.96.7.1
  pool: services
  owner: service/default/web
  origin: Adopted
  releasePolicy: Never
  ownerSeen: true
---
# Held.
apiVersion: ipam.cadastre.dev/v1
kind: IPAllocation
metadata: {name: 10.244.2.0-24}
spec:
  address: 10.244.2.0/24
  pool: nodes
  owner: node/absent
  origin: Assigned
  releasePolicy: OnDelete
  ownerSeen: true
  heldSince: "2026-12-01T10:00:00Z"
---
apiVersion: ipam.cadastre.dev/v1
kind: IPAllocation
metadata: {name: 10.9.0.11}
spec:
  address: 10.9.0.11
  pool: pods
  owner: pod/default/db-1
  origin: Assigned
  releasePolicy: Never
  ownerUID: 0b1e6c52-52f4-4a0c-8d53-7f3a1c9e2d40
  ownerSeen: true
  heldSince: "2026-12-01T10:00:00Z"
  quarantined: true
  node: absent
  workload: {apiVersion: apps/v1, kind: StatefulSet, namespace: default, name: db, stableNames: true}
  group: storage
  position: 1
  requester: system:kube-scheduler in default
---
apiVersion: ipam.cadastre.dev/v1
kind: IPAllocation
metadata: {name: fd00-0096-0000-0000-0000-0000-0000-0702}
spec:
  address: fd00:96::702
  pool: services
  owner: service/default/imported
  origin: Imported
  releasePolicy: OnDelete
  awaitingOwner: true
---
# Reserved.
apiVersion: ipam.cadastre.dev/v1
kind: IPAllocation
metadata: {name: 10.96.7.20}
spec:
  address: 10.96.7.20
  owner: service/default/reserved
  origin: Reserved
  note: named in a firewall rule
---
# To be freed: one whose pod under another IPAM is gone, one for a create that was rejected twice, and one at an
# operator's wish.
apiVersion: ipam.cadastre.dev/v1
kind: IPAllocation
metadata: {name: 10.9.0.12}
spec:
  address: 10.9.0.12
  owner: pod/default/galactic
  origin: Imported
  releasePolicy: OnDelete
  awaitingOwner: true
  foreignPod: true
---
apiVersion: ipam.cadastre.dev/v1
kind: IPAllocation
metadata: {name: 10.96.7.5}
spec:
  address: 10.96.7.5
  pool: services
  owner: service/default/rejected
  origin: Assigned
  releasePolicy: Never
  token: 81aa03c4d7f95e12
  reissued: true
---
apiVersion: ipam.cadastre.dev/v1
kind: IPAllocation
metadata: {name: 10.96.7.6}
spec:
  address: 10.96.7.6
  pool: services
  owner: service/default/retired
  origin: Assigned
  releasePolicy: Never
  ownerSeen: true
  releaseRequested: true
