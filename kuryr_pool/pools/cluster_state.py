"""What all books share. The ledger owns it, and replaces it whole."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kuryr_pool.config.controller import VifPool
from kuryr_pool.model.addresses import IpAddress
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.old_pods.needs import Needs
from kuryr_pool.pools.gateway import GatewayTemplate, InUse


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
    old_pods: Needs = field(default_factory=Needs)
    reserved: frozenset[IpAddress] | None = frozenset()  # those that Kuryr's rules give rights; None until read
    has_orphans: bool = False  # on no node that we know, so perhaps on the next one that joins
    dead_hosts: frozenset[str] = frozenset()  # on an operator's word, while their request runs

    @property
    def may_delete(self) -> bool:
        return self.surveyed and not self.settings.halt_deletes
