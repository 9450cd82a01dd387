groups:
  - name: cadastre-netbox
    rules:
      - alert: CadastreNetBoxDown
        expr: absent(cadastre_netbox_up == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: NetBox cannot be used, or cadastre-netbox does not run.
          description: No pool grows and nothing is published. Admission goes on. `kubectl ipam check` gives the cause.
          runbook_url: "docs/troubleshooting/on-call.md#cadastrenetboxdown"
      - alert: CadastreNetBoxPoolTrouble
        # While NetBox is down every pool has that trouble, and the alert above says so once.
        expr: max by (kind, pool, reason) (cadastre_netbox_pool_trouble) > 0 and on () max(cadastre_netbox_up) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} pool {{ $labels.pool }} does not agree with NetBox: {{ $labels.reason }}."
          description: "`kubectl ipam describe` shows its condition NetBox, which says what to do."
          runbook_url: "docs/troubleshooting/on-call.md#cadastrenetboxpooltrouble"
