{{- range $key, $kind := dict "node" "NodeCIDRPool" "service" "ServiceIPPool" "pod" "PodIPPool" "loadBalancer" "LoadBalancerIPPool" }}
{{- range $name, $spec := get ($.Values.pools | default dict) $key | default dict }}
{{- if $spec }}
---
apiVersion: ipam.cadastre.dev/v1
kind: {{ $kind }}
metadata:
  name: {{ $name | quote }}
  labels: {{- include "cadastre.labels" $ | nindent 4 }}
  annotations:
    # Pools are part of the ledger, and with the webhook gone nothing would clear their finalizer.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec: {{- toYaml $spec | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
