"""What the leader held at one moment. Nothing here changes afterwards, and no lock is needed to read it."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass

from kuryr_pool.management.results import Trouble, UnadoptedPort
from kuryr_pool.model.claim import ClaimId, PortClaim
from kuryr_pool.model.port import PoolKey, Port, Profile
from kuryr_pool.neutron.ports import NeutronPort


class PooledState(enum.StrEnum):
    CREATING = "creating"
    AVAILABLE = "available"
    HELD = "held"
    RECYCLABLE = "recyclable"


@dataclass(frozen=True, slots=True)
class PortSnapshot:
    port: Port
    pool: PoolKey
    state: PooledState
    seconds_in_state: float
    holders: frozenset[str]  # pods' keys
    last_holder: str | None
    fault: str | None
    surplus: bool
    rests_for: float  # while recyclable; negative once its rest is over
    confirmed_free: bool  # by its node
    has_rights: bool  # a NetworkPolicy may still admit its address
    claim: ClaimId | None  # for which it is kept: then it is in no pool, and only like those of `pool`

    @property
    def doomed(self) -> bool:
        return self.surplus or (self.fault is not None and not self.claim)

    @property
    def awaits_node(self) -> bool:
        return self.state is PooledState.RECYCLABLE and not self.confirmed_free


@dataclass(frozen=True, slots=True)
class ClaimSnapshot:
    claim: PortClaim
    state: str
    trouble: Trouble | None
    waiting: tuple[str, ...]  # pods' keys, in their line
    port_id: str  # empty while it has none
    node: str | None  # whose book has the port
    unbooked: bool  # it has a port, on no node
    profile: Profile | None  # of such a port, once Neutron has shown it


@dataclass(frozen=True, slots=True)
class PoolSnapshot:
    key: PoolKey
    open: bool
    prefilled: bool
    ordered: int  # ports still to be made for an operator
    creating: int  # ports that Neutron is making now
    wanted: int  # by the pods that wait
    minimum: int
    maximum: int
    trouble: Trouble | None


@dataclass(frozen=True, slots=True)
class NodeSnapshot:
    name: str
    driver: str | None
    pooled: bool
    gone: bool
    trunk_id: str | None
    gateway: Port | None
    pools: Mapping[PoolKey, PoolSnapshot]
    ports: Mapping[str, PortSnapshot]  # of its pools and of claims, by id
    retired: frozenset[str]  # ports that are yet to be deleted
    holders: frozenset[str]  # the keys of the pods that ports are booked to
    waiting: Mapping[str, tuple[PoolKey, ...]]  # by the pod's key
    starting: int  # how many of those have no network
    complaints: Mapping[str, Trouble]  # by the pod's key: what is wrong with a port that is booked to it
    trouble: Trouble | None
    stored_draining: bool | None  # what its PortInventory says, if there is one
    # Of its daemon:
    answered: bool
    silence: Trouble | None
    status_fault: str | None
    cleaned: bool
    left_alone: tuple[str, ...]
    features: tuple[str, ...]
    direct_ports: tuple[str, ...]
    refused_policies: Mapping[str, str]
    closed_ports: tuple[str, ...]
    reported: tuple[Trouble, ...]
    release: str | None

    def ports_of(self, pool: PoolKey, *states: PooledState) -> list[PortSnapshot]:
        """With no state given, in any."""
        pooled = (one for one in self.ports.values() if one.pool == pool and not one.claim)
        return [one for one in pooled if not states or one.state in states]

    @property
    def port_ids(self) -> list[str]:
        return [*self.ports, *([self.gateway.id] if self.gateway else [])]

    def knows(self, port_id: str) -> bool:
        is_gateway = self.gateway is not None and self.gateway.id == port_id
        return is_gateway or port_id in self.ports or port_id in self.retired


@dataclass(frozen=True, slots=True)
class ClusterSnapshot:
    """What belongs to no one node."""

    draining: bool
    id_confirmed: bool
    trouble: Trouble | None  # what keeps the leader from creating and deleting
    failures: tuple[tuple[str, Trouble], ...]  # the watches and workers that keep failing
    refusals: Mapping[str, Trouble | None]  # by key, the pods that can be given no port; None where that will pass
    cut_off: Mapping[str, Trouble]  # by key, the running pods that are not on their ports
    altered: Mapping[str, Trouble]  # by id, the held ports whose filters someone has changed
    network_profiles: Mapping[str, Trouble | None]  # by name, what is wrong with each
    gateway_groups: tuple[str, ...]
    unreadable_inventories: Mapping[str, str]  # by node, the cause
    audit_began: float  # of the last that ended well, by the leader's clock
    orphan_grace: float  # for how long an audit spares a port that is in no pool
    unadopted: tuple[UnadoptedPort, ...]


class FloatingIpState(enum.StrEnum):
    ALLOCATED = "allocated"
    BORROWED = "borrowed"  # its user's own
    WAITING = "waiting"


@dataclass(frozen=True, slots=True)
class FloatingIpSnapshot:
    """Of a pod or a claim that asks for one."""

    holder: str
    state: FloatingIpState
    trouble: Trouble | None
    project: str | None
    id: str | None = None
    address: str | None = None
    port_id: str | None = None


@dataclass(frozen=True, slots=True)
class NeutronSnapshot:
    """The ports with our mark, beside what the nodes had just before they were listed."""

    ports: Mapping[str, NeutronPort]
    nodes: Mapping[str, str]  # by port id: where it is bound, or whose trunk it is on
    booked: frozenset[str]  # a port that was booked later may not be listed
    retired: frozenset[str]
    misplaced: frozenset[str]  # booked, but not bound to that node, or not on its trunk with that VLAN id
    unplaceable: bool  # Neutron hides where some are bound
