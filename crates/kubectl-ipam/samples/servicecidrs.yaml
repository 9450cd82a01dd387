apiVersion: networking.k8s.io/v1
kind: ServiceCIDR
metadata:
  name: extra
  labels:
    team: platform
spec:
  cidrs:
    - 10.100.0.0/24
    - fd00:100::/112
---
apiVersion: ipam.cadastre.dev/v1
kind: IPAllocation
spec:
  address: 10.100.0.53
  owner: service/shop/dns
