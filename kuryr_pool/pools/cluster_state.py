"""What all books share. The ledger owns it, and replaces it whole."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from kuryr_pool.config.controller import VifPool
from kuryr_pool.model.addresses import IpAddress
from kuryr_pool.model.port import PoolKey
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.old_pods.needs import Needs
from kuryr_pool.pools.gateway import GatewayTemplate, InUse
from kuryr_pool.pools.network_profiles import NetworkProfiles

_RARE_IDLE_TIMEOUT = 600


@dataclass(frozen=True)
class ClusterState:
    settings: VifPool
    services: bool = False
    # As in an inventory's spec. The drivers keep it.
    approved: Mapping[str, str] = field(default_factory=dict)
    draining: bool = False
    stopping: bool = False  # what the next leader should know is stored at once
    cluster_id: str | None = None  # once it is shown to be this cluster's
    surveyed: bool = False  # until the books have been compared with Neutron, no port is created or deleted
    trouble: TroubleError | None = None  # what keeps that from happening
    gateways: GatewayTemplate | None = None
    gateway_trouble: TroubleError | None = None  # why there is no template
    in_use: InUse = field(default_factory=InUse)
    network_profiles: NetworkProfiles = field(default_factory=NetworkProfiles)
    old_pods: Needs = field(default_factory=Needs)
    reserved: frozenset[IpAddress] | None = frozenset()  # those that Kuryr's rules give rights; None until read
    has_orphans: bool = False  # on no node that we know, so perhaps on the next one that joins
    dead_hosts: frozenset[str] = frozenset()  # on an operator's word, while their request runs

    def settings_for(self, key: PoolKey) -> VifPool:
        """kuryr.conf's, with the sizes of the pool's NetworkProfile. One that pods chose drains whatever they say."""
        (sizes, _, chosen), settings = self.network_profiles.sizing_of(key), self.settings
        if chosen:
            window = settings.ports_pool_idle_timeout or _RARE_IDLE_TIMEOUT
            settings = replace(settings, ports_pool_idle_timeout=window, ports_pool_demand_window=window)
        if sizes is None:
            return settings
        minimum = settings.ports_pool_min if sizes.min is None else sizes.min
        batch = sizes.batch or settings.ports_pool_batch
        # What the profile says wins over what it leaves to kuryr.conf.
        inherited = settings.ports_pool_max and max(settings.ports_pool_max, sizes.min or 0, sizes.batch or 0)
        most = inherited if sizes.max is None else sizes.max
        minimum, batch = min(minimum, most or minimum), min(batch, most or batch)
        return replace(settings, ports_pool_min=minimum, ports_pool_batch=batch, ports_pool_max=most)

    @property
    def may_delete(self) -> bool:
        return self.surveyed and not self.settings.halt_deletes
