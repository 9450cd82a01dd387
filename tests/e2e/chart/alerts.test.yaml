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
              runbook_url: "https://docs.example.com/on-call#cadastrepoolnearlyfull"
      - eval_time: 20m
        alertname: CadastrePoolNotReady
        exp_alerts:
          - exp_labels: {severity: warning, kind: node, pool: empty}
            exp_annotations:
              summary: node pool empty is not ready.
              description: "`kubectl ipam describe` gives the reason."
              runbook_url: "https://docs.example.com/on-call#cadastrepoolnotready"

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
              runbook_url: "https://docs.example.com/on-call#cadastrenamespacenearquota"

  - name: faults fire when they last, and replicas are not added up
    interval: 1m
    input_series:
      - {series: 'cadastre_nodes_waiting{pod="1"}', values: 2 2 0 0x7 3x10}
      - {series: 'cadastre_nodes_waiting{pod="2"}', values: 2 2 0 0x7 3x10}
      - {series: 'cadastre_duplicates{pod="1"}', values: 0x10 1x10}
      - {series: 'cadastre_pod_address_mismatches{pod="1"}', values: 0x10 2x10}
      - {series: 'cadastre_external_address_faults{reason="ExternalPortClash",pod="1"}', values: 0x10 2x10}
      - {series: 'cadastre_external_address_faults{reason="ExternalPortClash",pod="2"}', values: 0x10 2x10}
    alert_rule_test:
      - {eval_time: 13m, alertname: CadastreExternalAddressFault}
      - eval_time: 19m
        alertname: CadastreExternalAddressFault
        exp_alerts:
          - exp_labels: {severity: warning, reason: ExternalPortClash}
            exp_annotations:
              summary: "2 Services have a fault in an external address: ExternalPortClash."
              description: "`kubectl ipam check` names them and says what to do."
              runbook_url: "https://docs.example.com/on-call#cadastreexternaladdressfault"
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
              runbook_url: "https://docs.example.com/on-call#cadastrenodeswaiting"
      - eval_time: 13m
        alertname: CadastreDuplicateAddresses
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Live objects share an address.
              description: "`kubectl ipam check` names them. Recreate one of each pair."
              runbook_url: "https://docs.example.com/on-call#cadastreduplicateaddresses"
      - eval_time: 19m
        alertname: CadastrePodAddressMismatch
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 2 pods run on another address than their floating IP.
              description: "`kubectl ipam check` names them. Check the pool's delivery against the CNI."
              runbook_url: "https://docs.example.com/on-call#cadastrepodaddressmismatch"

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
              description: The webhook's log says why it was not renewed. After it expires, Cadastre is as good as down.
              runbook_url: "https://docs.example.com/on-call#cadastrecertificateexpiring"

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
              description: Services that a pool serves and floating-IP pods are refused, and new nodes get no podCIDR.
              runbook_url: "https://docs.example.com/on-call#cadastredown"

  - name: a pool fires if a day's trend fills it within a week, but not in its first day
    interval: 5m
    input_series:
      # These lose 288 addresses a day.
      - {series: 'cadastre_pool_free{kind="service",pool="fast",family="IPv4",pod="1"}', values: 2000-1x400}
      - {series: 'cadastre_pool_free{kind="service",pool="fast",family="IPv4",pod="2"}', values: 2000-1x400}
      - {series: 'cadastre_pool_free{kind="service",pool="roomy",family="IPv4",pod="1"}', values: 3000-1x400}
      - {series: 'cadastre_pool_free{kind="service",pool="steady",family="IPv4",pod="1"}', values: 1x400}
    alert_rule_test:
      - {eval_time: 12h, alertname: CadastrePoolFullWithinAWeek}
      - eval_time: 26h
        alertname: CadastrePoolFullWithinAWeek
        exp_alerts:
          - exp_labels: {severity: warning, kind: service, pool: fast, family: IPv4}
            exp_annotations:
              summary: service pool fast will be full in IPv4 within a week.
              description: Widen it with `kubectl ipam add-range`, or see who fills it with `kubectl ipam describe`.
              runbook_url: "https://docs.example.com/on-call#cadastrepoolfullwithinaweek"

  - name: a deleted part, a guard that has given up and a steady stranger fire, and one stray call does not
    interval: 1m
    input_series:
      - {series: 'cadastre_missing_parts{part="guard",pod="1"}', values: 0x70}
      - {series: 'cadastre_missing_parts{part="mutating-webhooks",pod="1"}', values: 0x30 1x40}
      - {series: 'cadastre_outage_guard{state="guarding",pod="1"}', values: 1x30 0x40}
      - {series: 'cadastre_outage_guard{state="refusing",pod="1"}', values: 0x30 1x40}
      - {series: 'cadastre_refused_callers_total{pod="1"}', values: 0x5 1x30 2+1x35}
    alert_rule_test:
      - {eval_time: 25m, alertname: CadastrePartMissing}
      - {eval_time: 25m, alertname: CadastreGuardDegraded}
      - {eval_time: 22m, alertname: CadastreCallersRefused}
      - eval_time: 60m
        alertname: CadastrePartMissing
        exp_alerts:
          - exp_labels: {severity: critical, part: mutating-webhooks}
            exp_annotations:
              summary: "A part of Cadastre's chart is missing: mutating-webhooks."
              description: Something is not enforced without it. `kubectl ipam check` says how to put it back.
              runbook_url: "https://docs.example.com/on-call#cadastrepartmissing"
      - eval_time: 60m
        alertname: CadastreGuardDegraded
        exp_alerts:
          - exp_labels: {severity: warning, state: refusing}
            exp_annotations:
              summary: The outage guard is refusing.
              description: "The webhook's log says why. It matters only once no replica is ready."
              runbook_url: "https://docs.example.com/on-call#cadastreguarddegraded"
      - eval_time: 60m
        alertname: CadastreCallersRefused
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The webhook keeps refusing calls from addresses that it does not know.
              description: Its log names the addresses. If one is the API server's, add it to webhook.allowFrom.
              runbook_url: "https://docs.example.com/on-call#cadastrecallersrefused"

  - name: a pool's trouble with NetBox fires by itself only while NetBox can be used
    interval: 1m
    input_series:
      - {series: 'cadastre_netbox_up{pod="1"}', values: 1x10 0x20}
      - {series: 'cadastre_netbox_pool_trouble{kind="lb",pool="edge",reason="ParentFull",pod="1"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 9m, alertname: CadastreNetBoxDown}
      - eval_time: 9m
        alertname: CadastreNetBoxPoolTrouble
        exp_alerts:
          - exp_labels: {severity: warning, kind: lb, pool: edge, reason: ParentFull}
            exp_annotations:
              summary: "lb pool edge does not agree with NetBox: ParentFull."
              description: "`kubectl ipam describe` shows its condition NetBox, which says what to do."
              runbook_url: "https://docs.example.com/on-call#cadastrenetboxpooltrouble"
      - {eval_time: 25m, alertname: CadastreNetBoxPoolTrouble}
      - eval_time: 25m
        alertname: CadastreNetBoxDown
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: NetBox cannot be used, or cadastre-netbox does not run.
              description: No pool grows and nothing is published. Admission goes on. `kubectl ipam check` gives the cause.
              runbook_url: "https://docs.example.com/on-call#cadastrenetboxdown"
