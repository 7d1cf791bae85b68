"""The sections that both the controller and the daemon read."""

from dataclasses import dataclass

from kuryr_pool.config.declaring import COUNT, FLAG, NAME, PORT, POSITIVE, TEXT, many, option

SERVICE_ACCOUNT_DIR = "/var/run/secrets/kubernetes.io/serviceaccount"


@dataclass(frozen=True)
class Kubernetes:
    kubeconfig: str = option(TEXT, "", "Path of a kubeconfig. Wins over api_root and the options after it.")
    api_root: str = option(
        TEXT, "", "URL of the API server. If empty: $K8S_API, then a pod's own settings, then $KUBECONFIG."
    )
    token_file: str = option(TEXT, f"{SERVICE_ACCOUNT_DIR}/token", "File with a bearer token; reread as it changes.")
    ssl_client_crt_file: str = option(TEXT, "", "Client certificate, in place of a token.")
    ssl_client_key_file: str = option(TEXT, "", "Key of the client certificate.")
    ssl_ca_crt_file: str = option(
        TEXT, "", "CA of the API server. If empty: ca.crt beside the token, or else the system's."
    )
    ssl_verify_server_crt: bool = option(FLAG, True, "Verify the API server's certificate.")
    watch_connection_timeout: int = option(POSITIVE, 5, "Seconds to wait for a connection to the API server.")
    watch_read_timeout: int = option(POSITIVE, 60, "Seconds after which a watch is renewed.")
    watch_reconcile_period: int = option(COUNT, 1800, "Seconds between full lists of what is watched. 0 is off.")
    cluster_id: str = option(
        TEXT,
        "",
        "Marks this cluster's resources in Neutron. By default, the id that the PortInventories store, or else the "
        "UID of kube-system. A change is refused while the cluster has ports.",
    )
    lease_namespace: str = option(NAME, "kube-system", "Namespace of the Lease that elects the leading controller.")
    pod_vif_driver: str = option(NAME, "neutron-vif", "neutron-vif for bare metal, or nested-vlan for VMs.")
    vif_pool_driver: str = option(
        NAME,
        "",
        "neutron or nested, to pool ports; noop creates and deletes one for each pod. By default, the pool "
        "that fits pod_vif_driver.",
    )
    pod_project_driver: str = option(NAME, "default", "default, or annotation to let each namespace choose.")
    namespace_project_driver: str = option(NAME, "default", "The same, for the owner of a namespace's network.")
    pod_security_groups_driver: str = option(NAME, "default", "default, or annotation to let each namespace choose.")
    pod_subnets_driver: str = option(NAME, "default", "default, or namespace for a subnet per namespace.")
    multi_vif_drivers: tuple[str, ...] = option(
        many(NAME), ("noop",), "noop, or npwg_multiple_interfaces for extra interfaces."
    )
    additional_ifname_prefix: str = option(TEXT, "eth", "Extra interfaces are named this plus 1, 2 and so on.")
    enabled_handlers: tuple[str, ...] = option(
        many(NAME),
        ("vif",),
        "Add kuryrnetwork (or kuryrnetwork_population) to fill a namespace's pools before its first pod.",
    )
    port_debug: bool = option(FLAG, True, "Name pooled ports available-port, and held ones after their pods.")
    enable_manager: bool = option(FLAG, True, "Serve the management socket.")
    use_events: bool = option(FLAG, True, "Report trouble as Kubernetes Events.")


@dataclass(frozen=True)
class NetworkPolicy:
    enabled: bool = option(FLAG, True, "Enforce NetworkPolicy. Turn it off only if something else does.")
    audit_namespaces: tuple[str, ...] = option(
        many(NAME), (), "The namespaces that may ask for audit mode, in which nothing is dropped; * is all."
    )


@dataclass(frozen=True)
class PrometheusExporter:
    controller_exporter_port: int = option(PORT, 9654, "Port of the controller's /metrics. 0 is off.")
    cni_exporter_port: int = option(PORT, 9655, "Port of the daemon's /metrics. 0 is off.")
    max_pools: int = option(
        COUNT, 500, "So many pools have series of their own: those in need first, then the largest."
    )
