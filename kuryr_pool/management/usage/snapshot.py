"""What `usage` needs of the leader. It has counts and no ports, since a large cluster's must be quick to take."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from kuryr_pool.management.usage.results import Misses
from kuryr_pool.model.families import Family
from kuryr_pool.model.port import PoolKey, Profile
from kuryr_pool.model.room import Limit, Outlook, Room


@dataclass(slots=True)
class Stock:
    """Those of one pool's ports that are on the same subnets."""

    subnets: tuple[str, ...]
    holders: list[str] = field(default_factory=list)  # a pod's key for each held port
    idle: int = 0
    resting: int = 0


@dataclass(frozen=True, slots=True)
class Service:
    """How well one pool has served its pods."""

    peak: int
    misses: Misses
    enough: int  # a minimum that would have avoided the cold and the small misses; 0 if there were none
    minimum: int  # as they are set
    maximum: int


@dataclass(frozen=True, slots=True)
class ClaimedPort:
    namespace: str
    node: str | None
    profile: Profile | None  # with just the subnets that it is on; None until Neutron has shown one on no node
    held: bool


@dataclass(frozen=True)
class UsageSnapshot:
    stocks: Sequence[tuple[PoolKey, Stock]]
    services: Sequence[tuple[PoolKey, Service]]
    claimed: Sequence[ClaimedPort] = field(default=(), kw_only=True)  # in no stock
    gateways: Mapping[str, Profile]  # by node, with just the subnets that it is on
    outlooks: Mapping[Limit, Outlook]
    profile_of_namespace: Mapping[str, str]  # the NetworkProfiles' names
    profile_of_pool: Callable[[PoolKey], str | None]  # whose sizes hold for it
    counted_for: float
    families: Mapping[Family, Room]  # those that ports are still made on
