"""What is known of one port."""

import enum
from dataclasses import dataclass, replace

from kuryr_pool.model.addresses import IpRange
from kuryr_pool.model.claim import ClaimId
from kuryr_pool.model.port import PoolKey, Port, Profile
from kuryr_pool.pools.gateway import Ranges


class Purpose(enum.Enum):
    """It decides what the port should look like in Neutron. All else is the same for every port."""

    POOLED = "pooled"
    GATEWAY = "gateway"  # its node holds it, from its creation until it is retired
    CLAIMED = "claimed"  # in no pool: between two pods it stays recyclable, and it may leave for another node


class State(enum.Enum):
    CREATING = "creating"  # new or recycled; handed out once the stored inventory lists it as usable
    AVAILABLE = "available"
    HELD = "held"
    RECYCLABLE = "recyclable"  # goes nowhere until its node has confirmed that no sandbox holds it


IDLE = (State.CREATING, State.AVAILABLE)


@dataclass(frozen=True, slots=True)
class Record:
    port: Port
    pool: PoolKey
    purpose: Purpose
    state: State
    since: float
    holders: tuple[str, ...] = ()  # two, only after two leaders overlapped
    last_holder: str | None = None
    wired_to: str | None = None  # the pod that the node last named: no other gets the port before it is recycled
    release: str | None = None  # while recyclable: the token that the node must repeat
    rests_until: float = 0.0  # while recyclable: others may still take its address for the last pod's
    surplus: bool = False  # to be deleted, not recycled, unless a pod turns out to hold it
    node_fault: str | None = None  # as the node last reported it
    neutron_fault: str | None = None  # as Neutron last showed it
    name: str | None = None  # in Neutron, if we know
    unchecked: bool = True  # not compared with Neutron since its pod got it, so no flaw is that pod's doing
    handed_out: float | None = None  # when its pod got it from the pool, if this leader saw that
    exposed: bool = False  # a floating IP has been seen to lead to it, so it goes to no other pod
    is_peer: bool = False  # a node may take its address for that of a pod which some NetworkPolicy admits
    claim: ClaimId | None = None  # for which it is kept
    ranges: Ranges | None = None  # of a gateway, once it is what it should be in Neutron
    found_pairs: tuple[IpRange, ...] = ()  # until then, if it was found there: its address pairs

    @property
    def id(self) -> str:
        return self.port.id

    @property
    def own_profile(self) -> Profile:
        """Its pool's, with just the subnets that it is on."""
        return replace(self.pool.profile, subnets=self.port.subnets)

    @property
    def fault(self) -> str | None:
        return self.neutron_fault or self.node_fault

    def is_of(self, pool: PoolKey) -> bool:
        return self.pool == pool and self.purpose is Purpose.POOLED

    def is_as_due(self, pool: PoolKey) -> bool:
        """Whether a claim's port can stand for one of this pool, as it is."""
        on_its_node = replace(self.pool, profile=pool.profile) == pool
        return self.pool == pool or (on_its_node and pool.profile.covers(self.own_profile))
