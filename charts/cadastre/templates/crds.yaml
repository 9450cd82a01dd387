{{- /*
Helm installs crds/ first, which lets pools be part of the same install, but never upgrades it. Once the webhook has
marked the CRDs as this release's, they are rendered here too and upgraded like everything else. `helm template` finds
none, and gives them with --include-crds. Nor does an upgrade install a CRD that is new in crds/, so that is rendered too.
*/}}
{{- $crds := include "cadastre.crdOwnership" . | fromJson }}
{{- $rendered := $crds.owned }}
{{- if and .Release.IsUpgrade (or $crds.owned $crds.unowned) }}
{{- $rendered = concat $rendered $crds.absent }}
{{- end }}
{{- range $rendered }}
---
{{ $.Files.Get . | fromYaml | toYaml }}
{{- end }}
