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
      - alert: CadastreNamespaceNearQuota
        expr: max by (kind, pool, family, tenant) (cadastre_quota_used / cadastre_quota_limit) >= 0.8
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Namespace {{ $labels.tenant }} is near its {{ $labels.family }} quota in {{ $labels.kind }} pool {{ $labels.pool }}."
          description: "`kubectl ipam list -n {{ $labels.tenant }}` shows what it has. Have it let go of some, or raise the quota."
      - alert: CadastrePoolNotReady
        expr: max by (kind, pool) (cadastre_pool_ready) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} pool {{ $labels.pool }} is not ready."
          description: "`kubectl ipam describe` gives the reason."
      - alert: CadastreNodesWaiting
        expr: max(cadastre_nodes_waiting) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes have no podCIDR."
          description: "`kubectl ipam check` names them and says why."
      - alert: CadastreDuplicateAddresses
        expr: max(cadastre_duplicates) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Live objects share an address.
          description: "`kubectl ipam check` names them. Recreate one of each pair."
      - alert: CadastrePodAddressMismatch
        expr: max(cadastre_pod_address_mismatches) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} pods run on another address than their floating IP."
          description: "`kubectl ipam check` names them. Check the pool's delivery against the CNI."
      - alert: CadastreCertificateExpiring
        expr: min(cadastre_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The webhook's certificate expires within a week.
          description: The webhook's log says why it was not renewed. After it expires, new Services are refused.
      - alert: CadastreDown
        expr: absent(cadastre_ready == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of Cadastre is ready.
          description: New Services and floating-IP pods are refused, and new nodes get no podCIDR.
