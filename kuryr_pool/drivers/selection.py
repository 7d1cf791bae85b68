"""Turn the drivers' names in kuryr.conf into classes, and refuse a choice that cannot work."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from stevedore import ExtensionManager

from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.config.settings import Settings
from kuryr_pool.drivers.contracts import MultiVifDriver, ProjectDriver, SecurityGroupsDriver, SubnetsDriver, VifDriver
from kuryr_pool.model.cluster import Node
from kuryr_pool.model.port import BARE_METAL
from kuryr_pool.model.trouble import TroubleError

_UNSUPPORTED = ("sriov", "nested-dpdk", "nested-macvlan")
_NO_POOL = "noop"


@dataclass(frozen=True)
class Choice:
    """The drivers that kuryr.conf names, not yet built."""

    default_vif: str
    pooled: Mapping[str, bool]  # for each VIF driver that a node may choose
    vifs: Mapping[str, type[VifDriver]]
    project: type[ProjectDriver]
    namespace_project: type[ProjectDriver]
    security_groups: type[SecurityGroupsDriver]
    subnets: type[SubnetsDriver]
    multi_vifs: tuple[type[MultiVifDriver], ...]

    def vif_for(self, node: Node) -> str:
        """Raises TroubleError if the node asks for a driver that it cannot have."""
        name = _vif_name(node.pod_vif or self.default_vif)
        if name not in self.pooled:
            raise TroubleError(
                "UnknownPodVif",
                f"Node {node.name} has pod_vif={name!r:.80}: use one of {', '.join(self.pooled)}, or add it to "
                "[vif_pool] vif_pool_mapping",
            )
        return name


def choose(settings: Settings) -> Choice:
    """Raises ConfigError."""
    names, pools = settings.kubernetes, settings.vif_pool
    default = _vif_name(names.pod_vif_driver)
    pairs = {default: ("[kubernetes] pod_vif_driver", "[kubernetes] vif_pool_driver", names.vif_pool_driver)}
    option = "[vif_pool] vif_pool_mapping" if pools.vif_pool_mapping else "[vif_pool] pools_vif_drivers"
    mapping = pools.vif_pool_mapping or {vif: pool for pool, vif in pools.pools_vif_drivers.items()}
    pairs |= {_vif_name(vif): (option, option, pool) for vif, pool in mapping.items()}
    vifs = {vif: _load("pod_vif", vif, vif_option) for vif, (vif_option, _, _) in pairs.items()}
    for vif, driver in vifs.items():
        if driver.uses_trunk and not settings.pod_vif_nested.worker_nodes_subnets:
            raise ConfigError(f"[pod_vif_nested] worker_nodes_subnets is required by {vif}: list the VMs' subnets")
    # Kuryr's driver made a group for each NetworkPolicy. Here the nodes enforce those, whatever the driver.
    groups = "default" if names.pod_security_groups_driver == "policy" else names.pod_security_groups_driver
    return Choice(
        default_vif=default,
        pooled={vif: _is_pooled(vif, vifs[vif], pool, pool_option) for vif, (_, pool_option, pool) in pairs.items()},
        vifs=vifs,
        project=_load("pod_project", names.pod_project_driver, "[kubernetes] pod_project_driver"),
        namespace_project=_load("pod_project", names.namespace_project_driver, "[kubernetes] namespace_project_driver"),
        security_groups=_load("pod_security_groups", groups, "[kubernetes] pod_security_groups_driver"),
        subnets=_load("pod_subnets", names.pod_subnets_driver, "[kubernetes] pod_subnets_driver"),
        multi_vifs=tuple(_load("multi_vif", one, "[kubernetes] multi_vif_drivers") for one in names.multi_vif_drivers),
    )


def _vif_name(name: str) -> str:
    return BARE_METAL if name == "generic" else name


def _is_pooled(vif: str, driver: type[VifDriver], pool: str, option: str) -> bool:
    fitting = "nested" if driver.uses_trunk else "neutron"
    if {"generic": "neutron", "": fitting}.get(pool, pool) not in (fitting, _NO_POOL):
        raise ConfigError(f"{option}: {pool} is not a pool driver for {vif}; use {fitting} or {_NO_POOL}")
    return pool != _NO_POOL


def _load(kind: str, name: str, option: str) -> Any:
    drivers: ExtensionManager[Any] = ExtensionManager(f"kuryr_pool.{kind}")
    if name not in drivers.names():
        fault = "is not supported" if name in _UNSUPPORTED else "is unknown"
        raise ConfigError(f"{option}: the driver {name} {fault}; use {' or '.join(sorted(drivers.names()))}")
    return drivers[name].plugin
