# Generated from contrib/helm/templates/config.yaml by contrib/manifests/generate.
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: kuryr-config
  namespace: kube-system
  labels:
    app.kubernetes.io/name: kuryr-pool
    app.kubernetes.io/instance: kuryr-pool
data:
  kuryr.conf: |
    [cni_daemon]
    cni_bin_dir = /opt/cni/bin
    cni_conf_dir = /etc/cni/net.d
    host_root = /host
    ovsdb_connection = unix:/host/run/openvswitch/db.sock
    run_dir = /run/kuryr

    [cni_health_server]
    port = 8090

    [health_server]
    port = 8082

    [kubernetes]
    lease_namespace = kube-system

    [neutron]
    cloud = openstack
    clouds_file = /etc/openstack/clouds.yaml

    [neutron_defaults]
    pod_security_groups = SECURITY_GROUP_ID
    pod_subnet = SUBNET_ID
    project = PROJECT_ID

    [prometheus_exporter]
    cni_exporter_port = 9655
    controller_exporter_port = 9654

    [vif_pool]
    ports_pool_demand_window = 600
    ports_pool_idle_timeout = 3600
