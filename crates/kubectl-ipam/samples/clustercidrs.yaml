apiVersion: v1
kind: List
items:
  - apiVersion: networking.x-k8s.io/v1
    kind: ClusterCIDR
    metadata:
      name: edge
      finalizers: [networking.x-k8s.io/cluster-cidr-finalizer]
    spec:
      perNodeHostBits: 6
      ipv4: 10.250.0.0/20
      ipv6: fd00:250::/112
      nodeSelector:
        nodeSelectorTerms:
          - matchExpressions:
              - {key: zone, operator: In, values: [edge]}
  - apiVersion: networking.x-k8s.io/v1
    kind: ClusterCIDR
    metadata:
      name: core
    spec:
      perNodeHostBits: 8
      ipv4: 10.251.0.0/16
