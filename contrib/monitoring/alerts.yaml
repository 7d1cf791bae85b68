# Prometheus rules for one cluster. Each alert has a section of its name in docs/monitoring.md.
groups:
  - name: kuryr-pool
    rules:
      - alert: KuryrNoLeader
        expr: absent(kuryr_controller_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No controller leads, so new pods get no port.

      - alert: KuryrNodeWithoutDaemon
        # With no pod waiting, such nodes may be another plugin's.
        expr: max(kuryr_nodes_without_daemon) > 0 and max(kuryr_pool_waiting_pods) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Nodes whose daemon has never answered: {{ $value }}."

      # A daemon is any target that has exported this gauge, whatever its job is called.
      - alert: KuryrDaemonDown
        expr: up == 0 and last_over_time(kuryr_parked_ports[1d])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The daemon on {{ $labels.instance }} no longer answers.

      - alert: KuryrPodsWaiting
        expr: max(kuryr_pool_waiting_pods) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Pods waiting on an empty pool: {{ $value }}."

      # A claim that has failed is its tenant's to mend, and one that is unused is at rest.
      - alert: KuryrClaimWaiting
        expr: sum(max by (state) (kuryr_claims{state=~"Waiting|Moving"})) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Claims whose next pod waits for their port: {{ $value }}."

      - alert: KuryrSlowPorts
        expr: histogram_quantile(0.9, sum by (le) (rate(kuryr_pod_creation_latency_bucket[10m]))) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One pod in ten waits over 5 s for its port.

      - alert: KuryrPortsNotReady
        expr: sum(increase(kuryr_port_readiness_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Ports did not become ready in time.

      - alert: KuryrAddFailing
        expr: >-
          sum by (instance) (rate(kuryr_cni_request_duration_seconds_count{command="ADD", error="True"}[5m]))
          / sum by (instance) (rate(kuryr_cni_request_duration_seconds_count{command="ADD"}[5m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of CNI ADDs fail on {{ $labels.instance }}."

      # Nearly spent is under 10, or under a tenth. An unlimited quota reads -1.
      - alert: KuryrPortQuotaLow
        expr: >-
          min by (project) (kuryr_quota_free_count{resource="ports"} >= 0)
          < clamp_min(max by (project) (kuryr_quota_size{resource="ports"}) / 10, 10)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Ports left in the quota of project {{ $labels.project }}: {{ $value }}."

      - alert: KuryrPortQuotaRunningOut
        expr: >-
          predict_linear(min by (project) (kuryr_quota_free_count{resource="ports"} >= 0)[6h:5m], 24 * 3600) < 0
          and min by (project) (kuryr_quota_free_count{resource="ports"} >= 0)
        for: 2h
        labels: {severity: info}
        annotations:
          summary: At the pace of the last six hours, project {{ $labels.project }} uses up its port quota within a day.

      # These quotas are small, and often 0 on purpose, so only the tenth counts.
      - alert: KuryrFloatingIpQuotaLow
        expr: >-
          min by (project) (kuryr_floating_ip_quota_free >= 0) < max by (project) (kuryr_floating_ip_quota_size) / 10
          and on () sum(kuryr_floating_ips) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Floating IPs left in the quota of project {{ $labels.project }}: {{ $value }}."

      - alert: KuryrSubnetNearlyFull
        expr: min by (subnets) (kuryr_addresses_free) < clamp_min(max by (subnets) (kuryr_addresses_size) / 10, 10)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Addresses left in subnet {{ $labels.subnets }}: {{ $value }}."

      - alert: KuryrSubnetRunningOut
        expr: >-
          predict_linear(min by (subnets) (kuryr_addresses_free)[6h:5m], 24 * 3600) < 0
          and min by (subnets) (kuryr_addresses_free)
        for: 2h
        labels: {severity: info}
        annotations:
          summary: At the pace of the last six hours, subnet {{ $labels.subnets }} is full within a day.

      - alert: KuryrRoomUnknown
        expr: max by (kind) (kuryr_room_unreported{reason="unknown"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Each {{ $labels.kind }} that cannot be read may run out with no alert. There are {{ $value }}."

      - alert: KuryrNeutronErrors
        expr: >-
          sum(rate(kuryr_neutron_request_duration_seconds_count{result="error"}[10m]))
          / sum(rate(kuryr_neutron_request_duration_seconds_count[10m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of Neutron calls fail or time out."

      - alert: KuryrNeutronUnauthorized
        expr: >-
          sum by (operation) (rate(kuryr_neutron_request_duration_seconds_count{result="unauthorized"}[5m])) > 0
          unless sum by (operation) (rate(kuryr_neutron_request_duration_seconds_count{result="ok"}[5m])) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The cloud refuses the controller's credentials for {{ $labels.operation }}.

      - alert: KuryrOrphanPorts
        expr: max(kuryr_orphan_ports) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Ports of this cluster in no pool and no pod: {{ $value }}."
