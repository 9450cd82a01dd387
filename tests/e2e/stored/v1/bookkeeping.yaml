# The two pools overlap, and only their statuses say which was there first.
apiVersion: ipam.cadastre.dev/v1
kind: ServiceIPPool
metadata:
  name: intruder
spec:
  ranges: [10.97.0.1]
  serviceSelector: {matchLabels: {pool: intruder}}
status:
  conditions:
    - type: Ready
      status: "False"
      reason: Overlap
      message: 10.97.0.1 overlaps ServiceIPPool outside; only node pools may overlap, so remove that range from one of them
      observedGeneration: 1
      lastTransitionTime: "2026-12-25T09:00:00Z"
---
apiVersion: ipam.cadastre.dev/v1
kind: ServiceIPPool
metadata:
  name: outside
  finalizers: [ipam.cadastre.dev/drain]
spec:
  ranges: [10.97.0.1-10.97.0.6]
  serviceSelector: {matchLabels: {pool: outside}}
status:
  conditions:
    - type: Ready
      status: "True"
      reason: Ready
      message: ""
      observedGeneration: 1
      lastTransitionTime: "2026-12-25T09:00:00Z"
  ipv4: {capacity: "6", used: "0", free: "6"}
---
apiVersion: networking.k8s.io/v1
kind: ServiceCIDR
metadata:
  name: cadastre-outside-10.97.0.0-29
  labels: {ipam.cadastre.dev/service-pool: outside}
spec:
  cidrs: [10.97.0.0/29]
