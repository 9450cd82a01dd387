apiVersion: v1
kind: ServiceAccount
metadata:
  name: cadastre
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cadastre.labels" . | nindent 4 }}
---
# rights-policy.yaml narrows the rights to write.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cadastre
  labels: {{- include "cadastre.labels" . | nindent 4 }}
rules:
  - apiGroups: [ipam.cadastre.dev]
    resources: [ipallocations]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [ipam.cadastre.dev]
    resources: [nodecidrpools, serviceippools, podippools, loadbalancerippools]
    verbs: [get, list, watch, patch]
  - apiGroups: [ipam.cadastre.dev]
    resources: [nodecidrpools/status, serviceippools/status, podippools/status, loadbalancerippools/status]
    verbs: [patch]
  - apiGroups: [ipam.cadastre.dev]
    resources: [ipnamespacesummaries, ippoolsummaries]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [ipam.cadastre.dev]
    resources: [iphistorypages]
    verbs: [get, list, create, update, delete]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [services, namespaces, pods]
    verbs: [get, list, watch]
  # To serve a Service that is stored already, and for the delivery Status.
  - apiGroups: [""]
    resources: [services, services/status]
    verbs: [patch]
  - apiGroups: [networking.k8s.io]
    resources: [ipaddresses]
    verbs: [get, list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  # The owners of pods, to find a pod's workload and to tell whether a held address is still wanted.
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets, daemonsets]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [get]
  - apiGroups: [""]
    resources: [replicationcontrollers]
    verbs: [get]
  - {apiGroups: [argoproj.io], resources: [rollouts, workflows, cronworkflows], verbs: [get]}
  - apiGroups: [apps.kruise.io]
    resources: [clonesets, statefulsets, daemonsets, broadcastjobs, advancedcronjobs, uniteddeployments]
    verbs: [get]
  - {apiGroups: [apps.openshift.io], resources: [deploymentconfigs], verbs: [get]}
  - {apiGroups: [apps.tkestack.io], resources: [tapps], verbs: [get]}
  - {apiGroups: [core.strimzi.io], resources: [strimzipodsets], verbs: [get]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get]}
  - {apiGroups: [keda.sh], resources: [scaledjobs], verbs: [get]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get]}
  - {apiGroups: [postgresql.cnpg.io], resources: [clusters], verbs: [get]}
  - {apiGroups: [pool.kubevirt.io], resources: [virtualmachinepools], verbs: [get]}
  - apiGroups: [kubevirt.io]
    resources: [virtualmachines, virtualmachineinstances, virtualmachineinstancereplicasets]
    verbs: [get]
  # To confirm that a pod is the target of a live migration.
  - {apiGroups: [kubevirt.io], resources: [virtualmachineinstancemigrations], verbs: [list]}
  {{- range .Values.pods.extraOwners }}
  - apiGroups: [{{ .apiGroup | quote }}]
    resources: [{{ .resource | quote }}]
    verbs: [get]
  {{- end }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [cadastre]
    verbs: [get, list, watch{{ if ne (include "cadastre.tlsMode" .) "external" }}, patch{{ end }}]
  # To report that a policy is missing.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [cadastre, cadastre-claims, cadastre-crds, cadastre-guard, cadastre-rights]
    verbs: [get]
  # To know the API servers' addresses.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    resourceNames: [kubernetes]
    verbs: [get]
  # To make the CRDs part of the release. The first upgrade after that takes `patch` away.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - ipallocations.ipam.cadastre.dev
      - iphistorypages.ipam.cadastre.dev
      - ipnamespacesummaries.ipam.cadastre.dev
      - ippoolsummaries.ipam.cadastre.dev
      - loadbalancerippools.ipam.cadastre.dev
      - nodecidrpools.ipam.cadastre.dev
      - podippools.ipam.cadastre.dev
      - serviceippools.ipam.cadastre.dev
    verbs: [get{{ if (include "cadastre.crdOwnership" . | fromJson).unowned }}, patch{{ end }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cadastre
  labels: {{- include "cadastre.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cadastre}
subjects:
  - {kind: ServiceAccount, name: cadastre, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cadastre
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cadastre.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ .Values.tls.secretName | quote }}]
    verbs: [get, list, watch{{ if eq .Values.tls.mode "self-managed" }}, create, patch, update{{ end }}]
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [cadastre-guard]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cadastre
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cadastre.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: cadastre}
subjects:
  - {kind: ServiceAccount, name: cadastre, namespace: {{ .Release.Namespace | quote }}}
