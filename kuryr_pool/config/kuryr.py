"""What a kuryr.conf from Kuryr-Kubernetes, or from an earlier release, may hold that we do not act on."""

from collections.abc import Iterator, Mapping

from kuryr_pool.config.declaring import ConfigError

_Written = Mapping[str, Mapping[str, str]]
_ANY = "*"

POD_HANDLERS = frozenset({"vif", "kuryrport", "namespace", "openshift_machine"})
PREFILL_HANDLERS = frozenset({"kuryrnetwork", "kuryrnetwork_population", "kuryrnet"})
SERVICE_HANDLERS = frozenset({"service", "endpoints", "kuryrloadbalancer", "lb", "lbaasspec", "ingresslb"})
POLICY_HANDLERS = frozenset({"policy", "kuryrnetworkpolicy", "pod_label", "kuryrnetpolicy"})

_FOR_OCTAVIA = {
    "kubernetes": "service_project_driver service_subnets_driver service_security_groups_driver "
    "endpoints_driver_octavia_provider endpoints_lbaas_driver service_public_ip_driver",
    "neutron_defaults": "service_subnet service_subnets external_svc_net external_svc_subnet lbaas_activation_timeout",
    "octavia_defaults": _ANY,
    "ingress": _ANY,
}
_WITHOUT_EFFECT = {
    "DEFAULT": "pybasedir bindir subnetpool_name_prefix deployment_type",
    "kubernetes": "network_policy_project_driver network_policy_driver nodes_subnets_driver "
    "watch_retry_timeout controller_ha controller_ha_elector_port controller_ha_port",
    "neutron": "enable_dhcp default_subnetpool_v4 default_subnetpool_v6 vif_plugging_is_fatal "
    "vif_plugging_timeout memcached_servers signing_dir auth_uri www_authenticate_uri interface "
    "collect_timing split_loggers",
    "services": "service_cidrs node_cidrs",
    "binding": "veth_dst_prefix default_driver driver enabled_drivers",
    "pod_vif_nested": "rev_update_attempts",
    "cni_daemon": "bind_address cni_failures_count pyroute2_timeout daemon_enabled",
    "cni_health_server": "max_memory_usage cg_path",
    **dict.fromkeys(
        (
            *("cache", "cache_defaults", "subnet_caching", "nodes_caching", "node_driver_caching"),
            *("vif_handler_caching", "namespace_handler_caching", "np_handler_caching", "pod_ip_caching"),
            *("vhostuser", "nested_dpdk", "sriov", "namespace_sg", "oslo_concurrency", "os_vif_ovs"),
            *("vif_plug_ovs_privileged", "vif_plug_linux_bridge_privileged"),
        ),
        _ANY,
    ),
}


def knows(section: str, name: str) -> bool:
    return _listed(_FOR_OCTAVIA, section, name) or _listed(_WITHOUT_EFFECT, section, name)


def ignored() -> dict[str, list[str] | None]:
    """Return the options by section. None stands for any."""
    sections = {
        name: f"{_FOR_OCTAVIA.get(name, '')} {_WITHOUT_EFFECT.get(name, '')}".split()
        for name in (*_FOR_OCTAVIA, *_WITHOUT_EFFECT)
    }
    return {name: None if _ANY in options else options for name, options in sections.items()}


def warnings(written: _Written) -> Iterator[str]:
    for_octavia = _present(_FOR_OCTAVIA, written)
    if handlers := _handlers(written) & SERVICE_HANDLERS:
        for_octavia.append(f"[kubernetes] enabled_handlers {','.join(sorted(handlers))}")
    if for_octavia:
        yield f"Services are left to kube-proxy, not Octavia, so these are ignored: {', '.join(for_octavia)}"
    if without_effect := _present(_WITHOUT_EFFECT, written):
        yield f"These options are not needed, and can be removed: {', '.join(without_effect)}"
    if written.get("vif_pool", {}).get("pools_vif_drivers"):
        yield "[vif_pool] pools_vif_drivers is deprecated: use vif_pool_mapping, with each pair reversed"


def refuse_what_would_lose_isolation(written: _Written, enforces_policies: bool) -> None:
    options = written.get("kubernetes", {})
    drivers = {
        option: options.get(option, "").strip().lower()
        for option in ("pod_security_groups_driver", "service_security_groups_driver")
    }
    for option in (option for option, driver in drivers.items() if driver == "namespace"):
        raise ConfigError(
            f"[kubernetes] {option} = namespace is not supported, so pods would lose their isolation; express it "
            "with NetworkPolicies or with security groups per namespace, then use default or annotation"
        )
    for_policies = [f"{option} = {driver}" for option, driver in drivers.items() if driver == "policy"]
    for_policies += [f"enabled_handlers has {name}" for name in sorted(_handlers(written) & POLICY_HANDLERS)]
    if for_policies and not enforces_policies:
        raise ConfigError(
            f"[kubernetes] {for_policies[0]}, but [network_policy] enabled is off, so pods would lose their "
            "isolation; turn that on, or remove this if something else enforces NetworkPolicy"
        )


def _handlers(written: _Written) -> set[str]:
    return {name.strip() for name in written.get("kubernetes", {}).get("enabled_handlers", "").lower().split(",")}


def _listed(table: Mapping[str, str], section: str, name: str) -> bool:
    return bool({name, _ANY} & set(table.get(section, "").split()))


def _present(table: Mapping[str, str], written: _Written) -> list[str]:
    return [
        f"[{section}] {name}"
        for section, options in written.items()
        for name in options
        if _listed(table, section, name)
    ]
