# A pool that has drawn from NetBox. Its marks there are pinned in crates/netbox/src/mark.rs.
apiVersion: ipam.cadastre.dev/v1
kind: LoadBalancerIPPool
metadata:
  name: drawn
spec:
  loadBalancerClass: example.com/drawn
  growFrom:
    - {netboxPrefix: 198.51.100.0/24, prefixLength: 30, whenUsedOver: 0.8, maxRanges: 8}
status:
  netbox:
    ranges:
      - {prefix: 198.51.100.4/30, id: 17, number: 1, stamp: 1b2c3d4e.9f8e7d6c}
    drawing: {number: 2, since: "2026-12-31T00:00:00Z"}
    recordedByOthers: [198.51.100.4-198.51.100.6]
