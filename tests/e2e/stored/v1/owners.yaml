apiVersion: v1
kind: Node
metadata:
  name: worker
  labels: {pod-pool.ipam.cadastre.dev/pods: "true"}
  annotations:
    ipam.cadastre.dev/claim: 5d0c1f7a9be24c63
    ipam.cadastre.dev/fence: 27c9e0b14f6a8d35
spec:
  podCIDR: fd00:244:0:1::/64
  podCIDRs: ["fd00:244:0:1::/64", 10.244.1.0/24]
status:
  addresses: [{type: InternalIP, address: 10.8.0.5}]
---
apiVersion: v1
kind: Service
metadata:
  name: web
  annotations:
    ipam.cadastre.dev/claim: 3f8b2a6d90c1e475,c4e7019a5b3d2f86
    ipam.cadastre.dev/last-addresses: 10.96.7.1
    ipam.cadastre.dev/pool: services
spec:
  clusterIP: 10.96.7.1
  ports: [{port: 80}]
---
# It has no claim, so its annotation alone must be enough to adopt it.
apiVersion: v1
kind: Pod
metadata:
  name: db-0
  labels: {ipam.cadastre.dev/floating-ip: "true"}
  annotations:
    ipam.cadastre.dev/addresses: '[{"address":"10.9.0.10/24","gateway":"10.9.0.1","vlan":3}]'
    ipam.cadastre.dev/claim: 9a41d6e82c07b5f3
    ipam.cadastre.dev/group: storage
    ipam.cadastre.dev/release-policy: Never
    ipam.cadastre.dev/request: '[["10.9.0.10-10.9.0.12"]]'
spec:
  nodeName: worker
  containers: [{name: main, image: none}]
