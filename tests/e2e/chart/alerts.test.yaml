# For `promtool test rules`, beside the rendered rules. Series come from two replicas, as in a cluster.
rule_files: [rules.yaml]
tests:
  - name: a pool fires once it has been over the threshold for a while
    interval: 1m
    input_series:
      - {series: 'cadastre_pool_capacity{kind="service",pool="a",family="IPv4",pod="1"}', values: 100x30}
      - {series: 'cadastre_pool_free{kind="service",pool="a",family="IPv4",pod="1"}', values: 15x30}
      - {series: 'cadastre_pool_capacity{kind="service",pool="a",family="IPv4",pod="2"}', values: 100x30}
      - {series: 'cadastre_pool_free{kind="service",pool="a",family="IPv4",pod="2"}', values: 15x30}
      - {series: 'cadastre_pool_capacity{kind="service",pool="b",family="IPv4",pod="1"}', values: 100x30}
      - {series: 'cadastre_pool_free{kind="service",pool="b",family="IPv4",pod="1"}', values: 21x30}
      - {series: 'cadastre_pool_capacity{kind="node",pool="empty",family="IPv6",pod="1"}', values: 0x30}
      - {series: 'cadastre_pool_free{kind="node",pool="empty",family="IPv6",pod="1"}', values: 0x30}
      - {series: 'cadastre_pool_ready{kind="service",pool="a",pod="1"}', values: 1x30}
      - {series: 'cadastre_pool_ready{kind="node",pool="empty",pod="1"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: CadastrePoolNearlyFull}
      - eval_time: 20m
        alertname: CadastrePoolNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, kind: service, pool: a, family: IPv4}
            exp_annotations:
              summary: service pool a is 85% full in IPv4.
              description: Widen it with `kubectl ipam add-range`, or see who fills it with `kubectl ipam describe`.
      - eval_time: 20m
        alertname: CadastrePoolNotReady
        exp_alerts:
          - exp_labels: {severity: warning, kind: node, pool: empty}
            exp_annotations:
              summary: node pool empty is not ready.
              description: "`kubectl ipam describe` gives the reason."

  - name: a namespace fires when it is near its quota
    interval: 1m
    input_series:
      - {series: 'cadastre_quota_used{kind="service",pool="a",family="IPv4",tenant="shop",pod="1"}', values: 8x30}
      - {series: 'cadastre_quota_limit{kind="service",pool="a",family="IPv4",tenant="shop",pod="1"}', values: 10x30}
      - {series: 'cadastre_quota_used{kind="service",pool="a",family="IPv4",tenant="blog",pod="1"}', values: 7x30}
      - {series: 'cadastre_quota_limit{kind="service",pool="a",family="IPv4",tenant="blog",pod="1"}', values: 10x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: CadastreNamespaceNearQuota}
      - eval_time: 20m
        alertname: CadastreNamespaceNearQuota
        exp_alerts:
          - exp_labels: {severity: warning, kind: service, pool: a, family: IPv4, tenant: shop}
            exp_annotations:
              summary: Namespace shop is near its IPv4 quota in service pool a.
              description: "`kubectl ipam list -n shop` shows what it has. Have it let go of some, or raise the quota."

  - name: faults fire when they last, and replicas are not added up
    interval: 1m
    input_series:
      - {series: 'cadastre_nodes_waiting{pod="1"}', values: 2 2 0 0x7 3x10}
      - {series: 'cadastre_nodes_waiting{pod="2"}', values: 2 2 0 0x7 3x10}
      - {series: 'cadastre_duplicates{pod="1"}', values: 0x10 1x10}
      - {series: 'cadastre_pod_address_mismatches{pod="1"}', values: 0x10 2x10}
    alert_rule_test:
      - {eval_time: 8m, alertname: CadastreNodesWaiting}
      - {eval_time: 8m, alertname: CadastreDuplicateAddresses}
      - {eval_time: 8m, alertname: CadastrePodAddressMismatch}
      - eval_time: 19m
        alertname: CadastreNodesWaiting
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 3 nodes have no podCIDR.
              description: "`kubectl ipam check` names them and says why."
      - eval_time: 13m
        alertname: CadastreDuplicateAddresses
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Live objects share an address.
              description: "`kubectl ipam check` names them. Recreate one of each pair."
      - eval_time: 19m
        alertname: CadastrePodAddressMismatch
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 2 pods run on another address than their floating IP.
              description: "`kubectl ipam check` names them. Check the pool's delivery against the CNI."

  - name: the certificate that expires first counts, but not a replica that has none yet
    interval: 1m
    input_series:
      # A week and half an hour from the start.
      - {series: 'cadastre_certificate_expiry_timestamp_seconds{pod="1"}', values: 606600x60}
      - {series: 'cadastre_certificate_expiry_timestamp_seconds{pod="2"}', values: 9000000x60}
      - {series: 'cadastre_certificate_expiry_timestamp_seconds{pod="3"}', values: 0x60}
    alert_rule_test:
      - {eval_time: 29m, alertname: CadastreCertificateExpiring}
      - eval_time: 50m
        alertname: CadastreCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The webhook's certificate expires within a week.
              description: The webhook's log says why it was not renewed. After it expires, new Services are refused.

  - name: one ready replica is enough
    interval: 1m
    input_series:
      - {series: 'cadastre_ready{pod="1"}', values: 0x20}
      - {series: 'cadastre_ready{pod="2"}', values: 1x10 stale}
    alert_rule_test:
      - {eval_time: 9m, alertname: CadastreDown}
      - eval_time: 15m
        alertname: CadastreDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of Cadastre is ready.
              description: New Services and floating-IP pods are refused, and new nodes get no podCIDR.
