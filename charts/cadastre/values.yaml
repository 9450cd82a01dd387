image:
  # No image is published. Build one with `cargo xtask image`, push it, and name it here.
  repository: localhost/cadastre
  # Defaults to the chart's appVersion.
  tag: ""
  # A digest, as `sha256:...`. It is used in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Every replica serves; there is no leader. Two keep Services creatable while one restarts.
replicaCount: 2

# Pools, as NAME: SPEC. Helm never deletes one: a pool that leaves this list stays until `kubectl ipam delete`.
#   node:
#     default: {ipv4: {cidrs: [10.244.0.0/16], blockSize: 24}}
pools:
  node: {}
  service: {}
  pod: {}
  loadBalancer: {}

nodes:
  # `observe` records and reports but assigns nothing. Use it while another allocator still runs.
  mode: enforce
  # A block cannot be changed later, so a node gets none until it has all of these labels.
  waitForLabels: []
  # Taints a node that joins without a block with ipam.cadastre.dev/no-block:NoSchedule, until it has one.
  taintWithoutBlock: false

services:
  mode: enforce
  # While Cadastre is down, `guard` admits the Services that no pool serves, on addresses that belong to no one else.
  # `refuse` admits none.
  onOutage: guard
  # In these namespaces, in kube-system and in the release's own, any Service is then admitted, on any address.
  exemptNamespaces: []
  # For the Services that no pool selects. It takes quota, maxHold and lockReleasePolicy, as a pool does:
  #   {quota: {perNamespace: 100, namespaces: {shop: 500}}, maxHold: 30d, lockReleasePolicy: true}
  defaultRange: {}

loadBalancers:
  # An address of a LoadBalancerIPPool is always refused in another Service's externalIPs. `refuse` also refuses every
  # other new entry, except in kube-system, in the release's namespace and in services.exemptNamespaces.
  externalIPs: allow

pods:
  # Also serve pods that ask with Galaxy's annotations and resource request.
  galaxyCompat: false
  # How long the address of a pod that was force-deleted on a NotReady node is kept from other workloads.
  quarantine: 5m
  # More kinds of pod owners to read, as {apiGroup: example.org, resource: databases}. The well-known ones need no entry.
  extraOwners: []
  pinning:
    # Refuses a pod that names an address of a pool in a CNI's own annotation, such as cni.projectcalico.org/ipAddrs.
    # While Cadastre is down, a pod that names any address that way is refused.
    refuse: false
    # Pods in these namespaces, in kube-system and in the release's own are not judged.
    exemptNamespaces: []
    # The groups as which your CNI updates pods, beside the nodes and the ServiceAccounts of kube-system.
    # An example is system:serviceaccounts:kube-ovn.
    cniGroups: []

# The record of who had which address when, for `kubectl ipam whois --at` and `history`. It is kept in the cluster.
history:
  enabled: true
  # How long a record is kept after it has ended.
  keep: 2160h
  # The most that it takes in etcd, from 16Ki to 512Mi. The namespaces that have most records then lose their oldest.
  maxSize: 64Mi
  # Records ordinary pods too. Each replica then watches every pod.
  pods: false

# Draws ranges from NetBox for the pools that have growFrom, and publishes addresses there. See docs/guides/netbox.md.
netbox:
  # Such as https://netbox.example.com. While it is empty, cadastre-netbox does not run.
  url: ""
  # A Secret in the release's namespace, whose key `token` holds the API token.
  tokenSecret: ""
  # NetBox's certificate authority in PEM, if that is not a public one.
  caBundle: ""
  # Marks this cluster's records. No two clusters may share a name, and a rebuilt cluster must keep its own.
  clusterName: ""
  # Whether ranges, node blocks, and load-balancer, floating and reserved addresses appear in NetBox.
  publish: true
  # The VRF that the cluster's addresses are in, in place of the global table.
  vrf: ""
  metricsPort: 9791
  resources:
    requests:
      cpu: 10m
      memory: 64Mi
  extraArgs: []

# How long an address stays claimed for an object that has not been stored. It must be at least 40s, or a slow create
# could be stored after its address was freed.
claimGrace: 90s
# How many claims one user may have in one namespace for objects not yet stored.
maxPendingPerRequester: 256
# A replica stops being ready once a watch has been broken this long. The watch on IPAllocations is allowed at most 5s.
staleAfter: 3m
# How long a replica goes on serving after SIGTERM, while the API servers learn that it is leaving.
shutdownDelay: 5s

log:
  format: json
  level: info

webhook:
  # Where the API server calls a webhook that runs outside the cluster, such as https://127.0.0.1:8443.
  url: ""
  # This port and metrics.port are unusual ones, since with hostNetwork they must be free on the node.
  port: 9743
  timeoutSeconds: 10
  maxConnections: 1024
  # Only the API server is answered, and a replica finds out where that calls from. These ranges are answered too.
  allowFrom: []
  # Labels and annotations that other mutating webhooks add to whatever is edited. Cadastre's own edits may change only
  # its own keys and these.
  keysOfOtherWebhooks: []

# Turn this on wherever Cadastre must start before any node has a podCIDR. Each replica then needs a node of its own.
hostNetwork: false
# The API server's own address, for while the `kubernetes` Service is not routed yet.
apiServer:
  host: ""
  port: 6443

tls:
  # self-managed, cert-manager or secret. See docs/guides/certificates.md.
  mode: self-managed
  secretName: cadastre-tls
  # The certificate and the CA are each renewed after two thirds of their life. The units are s, m and h.
  certLifetime: 2160h
  caLifetime: 43800h
  # How long a replaced CA stays trusted. Keep it above staleAfter.
  caOverlap: 10m
  # Mode `secret` only: the CA in PEM, if the Secret has no ca.crt or Cadastre may not edit webhook configurations.
  caBundle: ""
  certManager:
    # An issuer of yours that fills in ca.crt. Without one, the chart makes a CA for this release.
    issuerRef: {}

# Know the API server by a client certificate, rather than by its address. It must be given one: see certs/client-auth.
clientAuth:
  # A ConfigMap in the release's namespace whose key ca.crt signs that certificate.
  caConfigMap: ""
  # Common names to accept. Empty accepts all that the CA signed.
  names: []

networkPolicy:
  enabled: false
  # NetworkPolicy peers that the API servers' calls come from. Required if enabled.
  apiServerFrom: []
  # Peers that may read metrics. Empty allows all.
  metricsFrom: []

# A create occupies one of the API server's seats while it waits for Cadastre to write its claim. This FlowSchema gives
# Cadastre seats of its own, so that a burst of creates cannot starve those writes.
flowSchema:
  enabled: true
  concurrencyShares: 30

metrics:
  port: 9790
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    # The share of a pool at which CadastrePoolNearlyFull fires.
    poolFullRatio: 0.9
    # Where your people can read docs/troubleshooting/on-call.md. Each alert links to its section there.
    runbookUrl: docs/troubleshooting/on-call.md
    labels: {}
  dashboard:
    enabled: false
    # What Grafana's sidecar looks for.
    labels:
      grafana_dashboard: "1"

# Copies cadastre-cni to every node, for pod pools with Native delivery. See docs/guides/native-delivery.md.
cni:
  enabled: false
  binDir: /opt/cni/bin
  nodeSelector: {}

# The ClusterRoles cadastre-viewer and cadastre-editor, for users of `kubectl ipam`, and the rights with which a tenant
# reads the summaries of its own namespace and pools.
userRoles: true

priorityClassName: system-cluster-critical
# GKE admits critical pods outside kube-system only under a ResourceQuota.
criticalPodQuota: false
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1
# There are no limits, since memory follows the size of the cluster, and a throttled webhook delays every create.
resources:
  requests:
    cpu: 100m
    memory: 128Mi
nodeSelector:
  kubernetes.io/os: linux
# Added to the chart's own, which let replicas run on control-plane nodes and, with hostNetwork, on unready ones.
tolerations: []
affinity: {}
# Empty spreads replicas over nodes and zones where possible.
topologySpreadConstraints: []
podLabels: {}
podAnnotations: {}
extraArgs: []
extraEnv: []
