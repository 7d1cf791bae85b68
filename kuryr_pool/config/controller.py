"""The sections that are mainly the controller's."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from oslo_config import cfg, types

from kuryr_pool.config.declaring import (
    COUNT,
    FLAG,
    NAME,
    PAIRS,
    PORT,
    POSITIVE,
    RESOURCE,
    RESOURCE_PAIRS,
    TEXT,
    many,
    one_of,
    option,
)
from kuryr_pool.model.families import MOST_SUBNETS

ANY = "*"  # in an allow-list


@dataclass(frozen=True)
class Neutron:
    cloud: str = option(
        TEXT,
        "",
        "Name of a cloud in clouds.yaml. Leave it empty to use keystoneauth options in this section "
        "(auth_type, auth_url and so on). With neither, $OS_CLOUD is used.",
    )
    clouds_file: str = option(
        TEXT, "", "Path of clouds.yaml, if not a standard one. A change to it applies without a restart."
    )
    region_name: str = option(TEXT, "", "Region of the Neutron endpoint.")
    endpoint_type: str = option(
        one_of("public", "internal", "admin"), "", "Interface of the Neutron endpoint; public if unset."
    )
    endpoint_override: str = option(TEXT, "", "URL of Neutron, in place of the one in the catalogue.")
    timeout: int = option(POSITIVE, 60, "Seconds to wait for an answer from Neutron or Keystone.")
    max_concurrent_requests: int = option(POSITIVE, 8, "Most Neutron calls under way at once.")
    # What keystoneauth's options in this section give, in the form of a clouds.yaml entry.
    credentials: Mapping[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class NeutronDefaults:
    project: str = option(RESOURCE, "", "The project that owns pods' ports. Required.")
    pod_subnet: str = option(
        RESOURCE,
        "",
        "The pods' subnet. It also holds the nodes' gateway ports. This or pod_subnets is required.",
    )
    pod_subnets: tuple[str, ...] = option(
        many(RESOURCE),
        (),
        "Up to 16 subnets of one network. A port gets one address of each IP version, from any that has room. Wins "
        "over pod_subnet.",
    )
    pod_security_groups: tuple[str, ...] = option(many(RESOURCE), (), "The pods' security groups. Required.")
    ovs_bridge: str = option(TEXT, "br-int", "The integration bridge, for ports whose binding names none.")
    network_device_mtu: int = option(
        COUNT, 0, "Upper bound on pods' MTU, and the MTU of namespaces' networks. 0 leaves it to Neutron."
    )
    resource_tags: tuple[str, ...] = option(
        many(TEXT), (), "Tags put on all that is created in Neutron. A pre-created port must carry them all."
    )
    subnet_mapping: Mapping[str, str] = option(
        RESOURCE_PAIRS, {}, "driver:subnet pairs, for a NetworkAttachmentDefinition that names a driver but no subnet."
    )

    @property
    def subnets(self) -> tuple[str, ...]:
        return self.pod_subnets or ((self.pod_subnet,) if self.pod_subnet else ())


@dataclass(frozen=True)
class VifPool:
    ports_pool_min: int = option(COUNT, 5, "A pool with fewer available ports than this is refilled.")
    ports_pool_batch: int = option(POSITIVE, 10, "A refill creates at least this many ports.")
    ports_pool_max: int = option(
        COUNT, 0, "Most available ports in one pool, and a cap on the two defaults above. 0 is no limit."
    )
    ports_pool_prefill: bool = option(
        FLAG, True, "Fill a new node's default pool to the minimum when its daemon first answers, before any pod."
    )
    ports_pool_update_frequency: int = option(
        COUNT, 20, "Seconds that a released port rests before it goes back to its pool."
    )
    ports_pool_idle_timeout: int = option(
        COUNT,
        0,
        "Delete ports above the minimum that stay unused for this many seconds, and a whole pool that has "
        "had no pod for that long. 0 is off.",
    )
    ports_pool_demand_window: int = option(
        COUNT,
        0,
        "Keep a pool as large as the largest burst of pods that it saw in this many seconds, and shrink it "
        "afterwards. 0 is off.",
    )
    vif_pool_mapping: Mapping[str, str] = option(
        PAIRS,
        {},
        "For mixed clusters, pod VIF driver:pool driver pairs, such as nested-vlan:nested,neutron-vif:neutron. "
        "A node chooses by its pod_vif label or annotation.",
    )
    pools_vif_drivers: Mapping[str, str] = option(PAIRS, {}, "Deprecated: vif_pool_mapping with each pair reversed.")
    audit_interval: int = option(POSITIVE, 60, "Seconds between comparisons of the pools with Neutron.")
    halt_deletes: bool = option(
        FLAG, False, "Delete nothing in Neutron, for the length of a cloud incident. SIGHUP applies it."
    )


@dataclass(frozen=True)
class PodVifNested:
    worker_nodes_subnets: tuple[str, ...] = option(
        many(RESOURCE),
        (),
        "The subnets that hold the VMs' own addresses. Required by nested-vlan.",
        deprecated_opts=[
            cfg.DeprecatedOpt("worker_nodes_subnet"),
            cfg.DeprecatedOpt("worker_nodes_subnet", "neutron_defaults"),
        ],
    )


@dataclass(frozen=True)
class NamespaceSubnet:
    pod_router: str = option(RESOURCE, "", "The router that namespaces' subnets join.")
    pod_subnet_pool: str = option(RESOURCE, "", "The subnet pool that namespaces' subnets come from.")
    pod_subnet_pools: tuple[str, ...] = option(
        many(RESOURCE), (), "For dual stack: an IPv4 and an IPv6 subnet pool. Wins over pod_subnet_pool."
    )
    max_subnets: int = option(
        types.Integer(min=1, max=MOST_SUBNETS),
        4,
        "A namespace's own network gets a further subnet when it is full, up to this many of an IP version.",
    )

    @property
    def pools(self) -> tuple[str, ...]:
        return self.pod_subnet_pools or ((self.pod_subnet_pool,) if self.pod_subnet_pool else ())


@dataclass(frozen=True)
class NamespaceAnnotations:
    allowed_projects: tuple[str, ...] = option(
        many(RESOURCE), (), "The projects that a namespace's annotation may name besides the default one. * allows any."
    )
    allowed_security_groups: tuple[str, ...] = option(
        many(RESOURCE),
        (),
        "The security groups that a namespace's annotation may name. Empty allows the default project's own, and "
        "pod_security_groups. * allows any.",
    )


@dataclass(frozen=True)
class MultiVif:
    allowed_networks: tuple[str, ...] = option(
        many(NAME),
        (),
        "Which namespaces may use which NetworkAttachmentDefinitions, as POD_NAMESPACE:NAMESPACE/NETWORK "
        "entries in which * matches anything, such as shop:infra/storage,*:public/*. "
        "Empty allows those of the pod's own namespace, on the default project's subnets. * alone allows all.",
    )


@dataclass(frozen=True)
class Services:
    enabled: bool = option(
        FLAG,
        True,
        "Give each node a gateway port, its way to pods on other nodes. NodePorts and host-network clients need it.",
    )


@dataclass(frozen=True)
class PoolManager:
    sock_file: str = option(TEXT, "/run/kuryr/kuryr_manage.sock", "The controller's management socket.")


@dataclass(frozen=True)
class HealthServer:
    port: int = option(PORT, 8082, "Port of the controller's /ready and /alive. 0 is off.")
