# MetalLB's pools, with an advertisement that stays MetalLB's.
apiVersion: metallb.io/v1beta1
kind: IPAddressPool
metadata:
  name: general
  namespace: metallb-system
spec:
  addresses:
    - 198.51.100.7/24
    - 203.0.113.10 - 203.0.113.19
    - 2001:db8:1::/120
  avoidBuggyIPs: true
---
apiVersion: metallb.io/v1beta1
kind: IPAddressPool
metadata:
  name: shop
  namespace: metallb-system
spec:
  addresses: [203.0.113.32/29]
  serviceAllocation:
    priority: 10
    namespaces: [shop, outlet]
    serviceSelectors:
      - matchLabels: {tier: web}
      - matchLabels: {tier: api}
---
apiVersion: metallb.io/v1beta1
kind: IPAddressPool
metadata:
  name: costly
  namespace: metallb-system
spec:
  addresses: [192.0.2.1/32]
  autoAssign: false
---
apiVersion: metallb.io/v1beta1
kind: L2Advertisement
metadata:
  name: all
  namespace: metallb-system
