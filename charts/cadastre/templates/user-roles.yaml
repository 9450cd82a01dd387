{{- if .Values.userRoles }}
{{- range $role := list "viewer" "editor" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cadastre-{{ $role }}
  labels: {{- include "cadastre.labels" $ | nindent 4 }}
rules:
  - apiGroups: [ipam.cadastre.dev]
    resources: [ipallocations, nodecidrpools, serviceippools, podippools, loadbalancerippools]
    verbs: [get, list, watch{{ if eq $role "editor" }}, create, update, patch, delete{{ end }}]
  {{- if eq $role "editor" }}
  # To import the ranges that a pool has drawn from NetBox.
  - apiGroups: [ipam.cadastre.dev]
    resources: [nodecidrpools/status, serviceippools/status, loadbalancerippools/status]
    verbs: [patch]
  {{- end }}
  # An editor can import a history, or erase it.
  - apiGroups: [ipam.cadastre.dev]
    resources: [iphistorypages]
    verbs: [get, list, watch{{ if eq $role "editor" }}, create, update, delete{{ end }}]
  # For someone who has this role in one namespace alone.
  - apiGroups: [ipam.cadastre.dev]
    resources: [ipnamespacesummaries]
    verbs: [get, list, watch]
  # The plugin compares the ledger with what is live.
  - apiGroups: [""]
    resources: [nodes, services, namespaces, pods]
    verbs: [get, list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ipaddresses, servicecidrs]
    verbs: [get, list, watch]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets, daemonsets]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  {{- range $.Values.pods.extraOwners }}
  - apiGroups: [{{ .apiGroup | quote }}]
    resources: [{{ .resource | quote }}]
    verbs: [get]
  {{- end }}
  # For `kubectl ipam check` and `import --from-cluster`.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [cadastre]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [cadastre, cadastre-claims, cadastre-crds, cadastre-guard, cadastre-rights]
    verbs: [get]
  # It holds the outage guard's rules, which an editor's plugin updates while no replica can.
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [cadastre-guard]
    verbs: [get{{ if eq $role "editor" }}, patch{{ end }}]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kubeadm-config, kube-flannel-cfg, floatingip-config, calico-config, canal-config]
    verbs: [get]
  - apiGroups: [networking.x-k8s.io]
    resources: [clustercidrs]
    verbs: [list]
  - apiGroups: [metallb.io]
    resources: [ipaddresspools]
    verbs: [list]
  - apiGroups: [cilium.io]
    resources: [ciliumloadbalancerippools]
    verbs: [list]
  - apiGroups: [projectcalico.org, crd.projectcalico.org]
    resources: [ippools, ipreservations, ipamconfigs, ipamconfigurations]
    verbs: [list]
  - apiGroups: [operator.tigera.io]
    resources: [installations]
    verbs: [list]
  - apiGroups: [kubeovn.io]
    resources: [subnets]
    verbs: [list]
  - apiGroups: [k8s.cni.cncf.io]
    resources: [network-attachment-definitions]
    verbs: [list]
  - apiGroups: [galaxy.k8s.io]
    resources: [floatingips]
    verbs: [list]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cadastre-tenant
  labels: {{- include "cadastre.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [ipam.cadastre.dev]
    resources: [ipnamespacesummaries]
    verbs: [get, list, watch]
---
# A pool's summary is named after the pool's UID, which a tenant learns only from its own namespace's summary. So the
# right to list them must not be added here.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cadastre-pool-summaries
  labels: {{- include "cadastre.labels" . | nindent 4 }}
rules:
  - apiGroups: [ipam.cadastre.dev]
    resources: [ippoolsummaries]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cadastre-pool-summaries
  labels: {{- include "cadastre.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cadastre-pool-summaries}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
{{- end }}
