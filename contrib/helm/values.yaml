image:
  # repository is where you pushed the image that the Containerfile builds. Required.
  repository: ""
  # tag defaults to the chart's appVersion.
  tag: ""
  # pullPolicy is that of both containers.
  pullPolicy: IfNotPresent
  # pullSecret names a Secret with the registry's credentials.
  pullSecret: ""

cloud:
  # secret names an existing Secret with the key clouds.yaml. Only the controller mounts it, at /etc/openstack.
  secret: kuryr-cloud
  # name is the entry of that clouds.yaml to use.
  name: openstack

# config is kuryr.conf, as section: {option: value}; see docs/configuration.md. Lists and maps may be written as such.
# `kuryr-pool prepare` prints the part that is required.
config:
  # Projects, subnets and groups may be names or ids. With ids, the controller starts even while the cloud is down.
  # Left empty, the allow-lists open only the default project, its own groups and subnets, and a namespace's own
  # NetworkAttachmentDefinitions. "*" opens all; see docs/namespaces.md and docs/interfaces.md.
  # namespace_annotations: {allowed_projects: [], allowed_security_groups: []}
  # multi_vif: {allowed_networks: []}
  kubernetes:
    # api_root is the API server's own address, as https://HOST:PORT. Without it, both parts need kube-proxy.
    api_root: ""
  vif_pool:
    ports_pool_idle_timeout: 3600
    ports_pool_demand_window: 600
  # The pods' mounts, ports and probes follow the options below.
  cni_daemon:
    cni_bin_dir: /opt/cni/bin
    cni_conf_dir: /etc/cni/net.d
    # The node's root folder is mounted at /host.
    ovsdb_connection: unix:/host/run/openvswitch/db.sock
  health_server:
    port: 8082
  cni_health_server:
    port: 8090
  prometheus_exporter:
    controller_exporter_port: 9654
    cni_exporter_port: 9655

controller:
  # replicas each need a node of their own. One leads, and the others stand by.
  # By default there are two if Helm sees two nodes for them, and otherwise one.
  replicas: null
  # resources has no limits, since memory grows with the cluster and a throttled controller delays pods.
  resources:
    requests: {cpu: 100m, memory: 150Mi}
  # The controller holds the cloud's credentials, so it runs on the control plane. To trust other nodes in its place,
  # as with a hosted control plane, add their label to nodeSelector: any but kubernetes.io/os and kubernetes.io/arch.
  nodeSelector:
    kubernetes.io/os: linux
  # tolerations let it start on the control plane, and on a node that has no pod network yet.
  tolerations:
    - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
    - {key: node.kubernetes.io/network-unavailable, operator: Exists}
    - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
    - {key: node-role.kubernetes.io/control-plane, operator: Exists}
    - {key: node-role.kubernetes.io/master, operator: Exists}
    - {key: CriticalAddonsOnly, operator: Exists}

daemon:
  # maxUnavailable bounds the nodes on which new pods wait during an upgrade. Running pods are not affected.
  maxUnavailable: 10%
  # resources has no limits, for the same reasons.
  resources:
    requests: {cpu: 100m, memory: 90Mi}
  # nodeSelector chooses the nodes whose pods get Neutron ports.
  nodeSelector:
    kubernetes.io/os: linux
  # tolerations admit every taint, since any node's pods need a network.
  tolerations:
    - operator: Exists

# confineNetAdmin refuses pods that could use other pods' ports through CAP_NET_ADMIN; see docs/security.md.
confineNetAdmin: true

# selfService lets whoever may read a pod run kuryr-pool explain on it; see docs/cli.md.
selfService: true

directCall:
  # secret names an existing Secret with tls.crt, tls.key and ca.crt, and turns the direct call on; see docs/direct-call.md.
  secret: ""

podMonitor:
  # enabled adds a PodMonitor for the Prometheus Operator.
  enabled: false
  # labels are those by which your Prometheus selects PodMonitors.
  labels: {}
