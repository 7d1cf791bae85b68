# promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a standby alone is no leader, but a fail-over raises no alert
    interval: 1m
    input_series:
      - series: kuryr_controller_leader{instance="a"}
        values: 1x4 0x20
      - series: kuryr_controller_leader{instance="b"}
        values: 0x5 1x4 0x10
    alert_rule_test:
      - {eval_time: 5m, alertname: KuryrNoLeader}
      - {eval_time: 7m, alertname: KuryrNoLeader}
      - eval_time: 14m
        alertname: KuryrNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No controller leads, so new pods get no port."

  - name: a new node may take some minutes to start its daemon
    interval: 1m
    input_series:
      - series: kuryr_nodes_without_daemon
        values: 1x3 0x5 2x40
      - series: kuryr_pool_waiting_pods
        values: 1x25 0x20
    alert_rule_test:
      - {eval_time: 3m, alertname: KuryrNodeWithoutDaemon}
      - {eval_time: 15m, alertname: KuryrNodeWithoutDaemon}
      - eval_time: 21m
        alertname: KuryrNodeWithoutDaemon
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Nodes whose daemon has never answered: 2."
      - {eval_time: 30m, alertname: KuryrNodeWithoutDaemon}

  - name: of the targets that are down, only daemons are named
    interval: 1m
    input_series:
      - series: up{instance="node1"}
        values: 1x4 0x15
      - series: kuryr_parked_ports{instance="node1"}
        values: 0x4 stale
      - series: up{instance="another program"}
        values: 0x20
    alert_rule_test:
      - {eval_time: 7m, alertname: KuryrDaemonDown}
      - eval_time: 15m
        alertname: KuryrDaemonDown
        exp_alerts:
          - exp_labels: {severity: warning, instance: node1}
            exp_annotations:
              summary: "The daemon on node1 no longer answers."

  - name: pods may wait through a burst, but not for minutes
    interval: 1m
    input_series:
      - series: kuryr_pool_waiting_pods{instance="leader"}
        values: 50 20 0x7 3x10
      - series: kuryr_pool_waiting_pods{instance="standby"}
        values: 0x20
    alert_rule_test:
      - {eval_time: 1m, alertname: KuryrPodsWaiting}
      - {eval_time: 9m, alertname: KuryrPodsWaiting}
      - eval_time: 16m
        alertname: KuryrPodsWaiting
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "Pods waiting on an empty pool: 3."

  - name: ports are slow once many pods wait long
    interval: 1m
    input_series:
      - series: kuryr_pod_creation_latency_bucket{le="1"}
        values: 0+10x30 300+5x30
      - series: kuryr_pod_creation_latency_bucket{le="10"}
        values: 0+10x30 300+5x30
      - series: kuryr_pod_creation_latency_bucket{le="+Inf"}
        values: 0+10x61
    alert_rule_test:
      - {eval_time: 30m, alertname: KuryrSlowPorts}
      - eval_time: 60m
        alertname: KuryrSlowPorts
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "One pod in ten waits over 5 s for its port."

  - name: a port that never became ready is reported for a while
    interval: 1m
    input_series:
      - series: kuryr_port_readiness_total
        values: 3x9 4x30
    alert_rule_test:
      - {eval_time: 9m, alertname: KuryrPortsNotReady}
      - {eval_time: 30m, alertname: KuryrPortsNotReady}
      - eval_time: 11m
        alertname: KuryrPortsNotReady
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Ports did not become ready in time."

  - name: only the node whose ADDs fail is named
    interval: 1m
    input_series:
      - series: kuryr_cni_request_duration_seconds_count{instance="a", command="ADD", error="True"}
        values: 0+1x20
      - series: kuryr_cni_request_duration_seconds_count{instance="a", command="ADD", error="False"}
        values: 0+1x20
      - series: kuryr_cni_request_duration_seconds_count{instance="b", command="ADD", error="True"}
        values: 0+1x20
      - series: kuryr_cni_request_duration_seconds_count{instance="b", command="ADD", error="False"}
        values: 0+20x20
    alert_rule_test:
      - {eval_time: 5m, alertname: KuryrAddFailing}
      - eval_time: 15m
        alertname: KuryrAddFailing
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "50% of CNI ADDs fail on a."

  - name: an unlimited quota is not low, and an empty one is
    interval: 1m
    input_series:
      - series: kuryr_quota_free_count{resource="ports", project="pods"}
        values: -1x14 400x14 0x15
      - series: kuryr_quota_size{resource="ports", project="pods"}
        values: -1x14 500x30
    alert_rule_test:
      - {eval_time: 14m, alertname: KuryrPortQuotaLow}
      - {eval_time: 29m, alertname: KuryrPortQuotaLow}
      - eval_time: 41m
        alertname: KuryrPortQuotaLow
        exp_alerts:
          - exp_labels: {severity: warning, project: pods}
            exp_annotations:
              summary: "Ports left in the quota of project pods: 0."

  - name: a team's quota is judged by its own size, beside an unlimited one
    interval: 1m
    input_series:
      - {series: 'kuryr_quota_free_count{resource="ports", project="pods"}', values: -1x15}
      - {series: 'kuryr_quota_size{resource="ports", project="pods"}', values: -1x15}
      - {series: 'kuryr_quota_free_count{resource="ports", project="small"}', values: 20x15}
      - {series: 'kuryr_quota_size{resource="ports", project="small"}', values: 25x15}
      - {series: 'kuryr_quota_free_count{resource="ports", project="large"}', values: 90x15}
      - {series: 'kuryr_quota_size{resource="ports", project="large"}', values: 1000x15}
    alert_rule_test:
      - eval_time: 11m
        alertname: KuryrPortQuotaLow
        exp_alerts:
          - exp_labels: {severity: warning, project: large}
            exp_annotations:
              summary: "Ports left in the quota of project large: 90."

  - name: a spent quota of floating IPs is reported once a pod asks for one, and one of 0 or without limit never
    interval: 1m
    input_series:
      - {series: 'kuryr_floating_ips{state="waiting"}', values: 0x14 1x15}
      - {series: 'kuryr_floating_ip_quota_free{project="spent"}', values: 0x30}
      - {series: 'kuryr_floating_ip_quota_size{project="spent"}', values: 5x30}
      - {series: 'kuryr_floating_ip_quota_free{project="small"}', values: 1x30}
      - {series: 'kuryr_floating_ip_quota_size{project="small"}', values: 5x30}
      - {series: 'kuryr_floating_ip_quota_free{project="none"}', values: 0x30}
      - {series: 'kuryr_floating_ip_quota_size{project="none"}', values: 0x30}
      - {series: 'kuryr_floating_ip_quota_free{project="unlimited"}', values: -1x30}
      - {series: 'kuryr_floating_ip_quota_size{project="unlimited"}', values: -1x30}
    alert_rule_test:
      - {eval_time: 14m, alertname: KuryrFloatingIpQuotaLow}
      - eval_time: 26m
        alertname: KuryrFloatingIpQuotaLow
        exp_alerts:
          - exp_labels: {severity: warning, project: spent}
            exp_annotations:
              summary: "Floating IPs left in the quota of project spent: 0."

  - name: a quota that falls steadily is reported before it is low
    interval: 1m
    input_series:
      - series: kuryr_quota_free_count{resource="ports", project="shop"}
        values: 1000x360 1000-1x480 -1x60
      - series: kuryr_quota_free_count{resource="ports", project="steady"}
        values: 100x900
    alert_rule_test:
      - {eval_time: 6h, alertname: KuryrPortQuotaRunningOut}
      - {eval_time: 14h30m, alertname: KuryrPortQuotaRunningOut}
      - eval_time: 14h
        alertname: KuryrPortQuotaRunningOut
        exp_alerts:
          - exp_labels: {severity: info, project: shop}
            exp_annotations:
              summary: "At the pace of the last six hours, project shop uses up its port quota within a day."

  - name: only the full subnet is named, and not one that has a roomy one beside it
    interval: 1m
    input_series:
      - {series: 'kuryr_addresses_free{subnets="full"}', values: 12x15}
      - {series: 'kuryr_addresses_size{subnets="full"}', values: 253x15}
      - {series: 'kuryr_addresses_free{subnets="small"}', values: 12x15}
      - {series: 'kuryr_addresses_size{subnets="small"}', values: 29x15}
      - {series: 'kuryr_port_quota_per_subnet{subnet_id="spent"}', values: 0x15}
      - {series: 'kuryr_subnet_size{subnet_id="spent"}', values: 13x15}
      - {series: 'kuryr_addresses_free{subnets="spent,roomy"}', values: 4000x15}
      - {series: 'kuryr_addresses_size{subnets="spent,roomy"}', values: 4093x15}
    alert_rule_test:
      - {eval_time: 5m, alertname: KuryrSubnetNearlyFull}
      - eval_time: 11m
        alertname: KuryrSubnetNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, subnets: full}
            exp_annotations:
              summary: "Addresses left in subnet full: 12."

  - name: a subnet that fills steadily is reported before it is full
    interval: 1m
    input_series:
      - {series: 'kuryr_addresses_free{subnets="filling"}', values: 1000x360 1000-1x480}
      - {series: 'kuryr_addresses_free{subnets="steady"}', values: 100x840}
    alert_rule_test:
      - {eval_time: 6h, alertname: KuryrSubnetRunningOut}
      - eval_time: 14h
        alertname: KuryrSubnetRunningOut
        exp_alerts:
          - exp_labels: {severity: info, subnets: filling}
            exp_annotations:
              summary: "At the pace of the last six hours, subnet filling is full within a day."

  - name: room that stays unknown is reported, and room that is only left out is not
    interval: 1m
    input_series:
      - {series: 'kuryr_room_unreported{kind="quota", reason="unknown"}', values: 2x70}
      - {series: 'kuryr_room_unreported{kind="subnet", reason="unknown"}', values: 300x10 0x60}
      - {series: 'kuryr_room_unreported{kind="subnet", reason="too_many"}', values: 40x70}
    alert_rule_test:
      - {eval_time: 30m, alertname: KuryrRoomUnknown}
      - eval_time: 65m
        alertname: KuryrRoomUnknown
        exp_alerts:
          - exp_labels: {severity: info, kind: quota}
            exp_annotations:
              summary: "Each quota that cannot be read may run out with no alert. There are 2."

  - name: rejected calls are no errors of Neutron
    interval: 1m
    input_series:
      - series: kuryr_neutron_request_duration_seconds_count{operation="create_ports", result="rejected"}
        values: 0+3x60
      - series: kuryr_neutron_request_duration_seconds_count{operation="create_ports", result="error"}
        values: 0x30 1+1x29
    alert_rule_test:
      - {eval_time: 30m, alertname: KuryrNeutronErrors}
      - eval_time: 55m
        alertname: KuryrNeutronErrors
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "25% of Neutron calls fail or time out."

  - name: a refusal counts only when the operation no longer succeeds
    interval: 1m
    input_series:
      - series: kuryr_neutron_request_duration_seconds_count{operation="create_ports", result="ok"}
        values: 0+1x10 10x15
      - series: kuryr_neutron_request_duration_seconds_count{operation="create_ports", result="unauthorized"}
        values: 0+1x26
      - series: kuryr_neutron_request_duration_seconds_count{operation="list_ports", result="ok"}
        values: 0+1x26
    alert_rule_test:
      - {eval_time: 10m, alertname: KuryrNeutronUnauthorized}
      - eval_time: 20m
        alertname: KuryrNeutronUnauthorized
        exp_alerts:
          - exp_labels: {severity: critical, operation: create_ports}
            exp_annotations:
              summary: "The cloud refuses the controller's credentials for create_ports."

  - name: orphans count once the audit has had time to remove them
    interval: 1m
    input_series:
      - series: kuryr_orphan_ports
        values: 10x20 0x9 4x70
    alert_rule_test:
      - {eval_time: 20m, alertname: KuryrOrphanPorts}
      - {eval_time: 80m, alertname: KuryrOrphanPorts}
      - eval_time: 95m
        alertname: KuryrOrphanPorts
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Ports of this cluster in no pool and no pod: 4."

  - name: a claim may wait some minutes for its port, and be unused or wrong for good
    interval: 1m
    input_series:
      - series: kuryr_claims{state="Waiting"}
        values: 1x7 0x11 2x20
      - series: kuryr_claims{state="Unused"}
        values: 3x40
      - series: kuryr_claims{state="Failed"}
        values: 1x40
    alert_rule_test:
      - {eval_time: 7m, alertname: KuryrClaimWaiting}
      - {eval_time: 18m, alertname: KuryrClaimWaiting}
      - eval_time: 32m
        alertname: KuryrClaimWaiting
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Claims whose next pod waits for their port: 2."
