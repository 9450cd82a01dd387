# Every replica reports the same gauges, hence `max`.
groups:
  - name: cadastre
    rules:
      - alert: CadastrePoolNearlyFull
        expr: max by (kind, pool, family) (1 - cadastre_pool_free / (cadastre_pool_capacity > 0)) >= 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} pool {{ $labels.pool }} is {{ $value | humanizePercentage }} full in {{ $labels.family }}."
          description: Widen it with `kubectl ipam add-range`, or see who fills it with `kubectl ipam describe`.
          runbook_url: "docs/troubleshooting/on-call.md#cadastrepoolnearlyfull"
      - alert: CadastrePoolFullWithinAWeek
        # A day's trend, from a pool that has been there that long. Otherwise every new pool's first hour would fire.
        expr: >-
          predict_linear((max by (kind, pool, family) (cadastre_pool_free))[1d:10m], 7 * 86400) < 0
          and max by (kind, pool, family) (cadastre_pool_free) < max by (kind, pool, family) (cadastre_pool_free offset 1d)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} pool {{ $labels.pool }} will be full in {{ $labels.family }} within a week."
          description: Widen it with `kubectl ipam add-range`, or see who fills it with `kubectl ipam describe`.
          runbook_url: "docs/troubleshooting/on-call.md#cadastrepoolfullwithinaweek"
      - alert: CadastreNamespaceNearQuota
        expr: max by (kind, pool, family, tenant) (cadastre_quota_used / cadastre_quota_limit) >= 0.8
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Namespace {{ $labels.tenant }} is near its {{ $labels.family }} quota in {{ $labels.kind }} pool {{ $labels.pool }}."
          description: "`kubectl ipam list -n {{ $labels.tenant }}` shows what it has. Have it let go of some, or raise the quota."
          runbook_url: "docs/troubleshooting/on-call.md#cadastrenamespacenearquota"
      - alert: CadastrePoolNotReady
        expr: max by (kind, pool) (cadastre_pool_ready) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} pool {{ $labels.pool }} is not ready."
          description: "`kubectl ipam describe` gives the reason."
          runbook_url: "docs/troubleshooting/on-call.md#cadastrepoolnotready"
      - alert: CadastreNodesWaiting
        expr: max(cadastre_nodes_waiting) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes have no podCIDR."
          description: "`kubectl ipam check` names them and says why."
          runbook_url: "docs/troubleshooting/on-call.md#cadastrenodeswaiting"
      - alert: CadastreDuplicateAddresses
        expr: max(cadastre_duplicates) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Live objects share an address.
          description: "`kubectl ipam check` names them. Recreate one of each pair."
          runbook_url: "docs/troubleshooting/on-call.md#cadastreduplicateaddresses"
      - alert: CadastrePodAddressMismatch
        expr: max(cadastre_pod_address_mismatches) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} pods run on another address than their floating IP."
          description: "`kubectl ipam check` names them. Check the pool's delivery against the CNI."
          runbook_url: "docs/troubleshooting/on-call.md#cadastrepodaddressmismatch"
      - alert: CadastreExternalAddressFault
        expr: max by (reason) (cadastre_external_address_faults) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Services have a fault in an external address: {{ $labels.reason }}."
          description: "`kubectl ipam check` names them and says what to do."
          runbook_url: "docs/troubleshooting/on-call.md#cadastreexternaladdressfault"
      - alert: CadastreCertificateExpiring
        expr: min(cadastre_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The webhook's certificate expires within a week.
          description: The webhook's log says why it was not renewed. After it expires, Cadastre is as good as down.
          runbook_url: "docs/troubleshooting/on-call.md#cadastrecertificateexpiring"
      - alert: CadastrePartMissing
        expr: max by (part) (cadastre_missing_parts) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A part of Cadastre's chart is missing: {{ $labels.part }}."
          description: Something is not enforced without it. `kubectl ipam check` says how to put it back.
          runbook_url: "docs/troubleshooting/on-call.md#cadastrepartmissing"
      - alert: CadastreGuardDegraded
        expr: max by (state) (cadastre_outage_guard{state=~"refusing|stale"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The outage guard is {{ $labels.state }}."
          description: "The webhook's log says why. It matters only once no replica is ready."
          runbook_url: "docs/troubleshooting/on-call.md#cadastreguarddegraded"
      - alert: CadastreCallersRefused
        expr: sum(increase(cadastre_refused_callers_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The webhook keeps refusing calls from addresses that it does not know.
          description: Its log names the addresses. If one is the API server's, add it to webhook.allowFrom.
          runbook_url: "docs/troubleshooting/on-call.md#cadastrecallersrefused"
      - alert: CadastreDown
        expr: absent(cadastre_ready == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of Cadastre is ready.
          description: Services that a pool serves and floating-IP pods are refused, and new nodes get no podCIDR.
          runbook_url: "docs/troubleshooting/on-call.md#cadastredown"
