# Cilium's pools, in the present form and in that of version 1.14.
apiVersion: cilium.io/v2
kind: CiliumLoadBalancerIPPool
metadata:
  name: blue
spec:
  allowFirstLastIPs: "No"
  blocks:
    - cidr: 198.19.0.0/28
    - cidr: 198.19.0.32/31
    - start: 198.19.1.0
      stop: 198.19.1.7
    - start: 198.19.2.1
  serviceSelector:
    matchLabels:
      color: blue
      io.kubernetes.service.namespace: shop
---
apiVersion: cilium.io/v2alpha1
kind: CiliumLoadBalancerIPPool
metadata:
  name: old
spec:
  cidrs:
    - cidr: 198.19.3.0/24
  disabled: true
---
apiVersion: cilium.io/v2alpha1
kind: CiliumL2AnnouncementPolicy
metadata:
  name: all
spec:
  loadBalancerIPs: true
