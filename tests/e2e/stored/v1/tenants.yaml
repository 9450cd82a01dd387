apiVersion: ipam.cadastre.dev/v1
kind: ServiceIPPool
metadata:
  name: capped
spec:
  description: Team A, ticket NET-112
  ranges: [10.96.8.0/24]
  serviceSelector: {matchLabels: {pool: capped}}
  quota:
    perNamespace: 20
    namespaces: {default: 0}
  maxHold: 30d
