# A virtual machine's address in mid-migration. Both pods have gone, and it is then held for the machine.
apiVersion: ipam.cadastre.dev/v1
kind: IPAllocation
metadata: {name: 10.19.0.5}
spec:
  address: 10.19.0.5
  pool: machines
  owner: pod/default/virt-launcher-mail-x7k2p
  origin: Assigned
  releasePolicy: Never
  ownerSeen: true
  token: 6b1f0c9d2e7a4358
  reissued: true
  node: worker
  workload: {apiVersion: kubevirt.io/v1, kind: VirtualMachine, namespace: default, name: mail}
  topOwner: {apiVersion: example.org/v1, kind: Office, namespace: default, name: main}
  controller:
    apiVersion: kubevirt.io/v1
    kind: VirtualMachineInstance
    namespace: default
    name: mail
    uid: 5c7e1d0a-3b94-4f62-a8d1-0e6f2b9c4a73
  sharingKey: 5c7e1d0a-3b94-4f62-a8d1-0e6f2b9c4a73
  sharers:
    - {owner: pod/default/virt-launcher-mail-x7k2p, ports: ""}
    - {owner: pod/default/virt-launcher-mail-q9w4d, ports: "", token: 6b1f0c9d2e7a4358}
  updatedAt: "2026-12-29T00:00:00Z"
---
apiVersion: ipam.cadastre.dev/v1
kind: PodIPPool
metadata: {name: machines}
spec:
  subnet: 10.19.0.0/24
  podSelector: {matchLabels: {kubevirt.io: virt-launcher}}
