"""What `usage` returns. A command may ask a controller of the last release, so a new field needs a default."""

from dataclasses import dataclass, field

from kuryr_pool.management.results import FamilyView, LeftBehind, Named, PoolName

GROUPINGS = NAMESPACE, PROFILE, PROJECT, SUBNET, NODE = "namespace", "profile", "project", "subnet", "node"
# The rows that are no one's. No name in Kubernetes has brackets.
SHARED, NODES, NOBODY, NO_PROFILE = "(shared)", "(nodes)", "(none)", "(kuryr.conf)"


@dataclass(frozen=True)
class Counts:
    held: int
    idle: int
    resting: int
    claimed: int = field(default=0, kw_only=True)  # with or without a pod
    gateways: int
    total: int


@dataclass(frozen=True)
class Row(Counts):
    name: str  # of a project or a subnet, the id


@dataclass(frozen=True)
class RoomView:
    kind: str  # quota or subnet
    id: str
    ours: int  # this cluster's ports in it
    unknown: str | None = None  # why it has none of the rest
    size: int | None = None  # None, as is `free`, where there is no limit
    used: int | None = None
    free: int | None = None
    partial: bool = False  # other projects' ports may be hidden, so less may be free
    nearly_spent: bool = False  # of a subnet: together with the others of its family
    age_seconds: int | None = None  # of the reading, to which this cluster's creates and deletes since are added
    ports_an_hour: float | None = None  # None until there is a pace
    runs_out_in_seconds: int | None = None  # None unless there is a limit, and a pace above zero


@dataclass(frozen=True)
class Misses:
    cold: int  # the pool had only just opened
    small: int  # pods outran its refill
    held_back: int  # no size would have helped


@dataclass(frozen=True)
class PoolUsage(PoolName):
    profile: str
    peak: int  # the most ports that pods held at once
    misses: Misses
    min: int
    enough_min: int | None  # that would have avoided the cold and the small misses


@dataclass(frozen=True)
class Advice:
    """The sizes that would have avoided the misses of a profile's pools."""

    profile: str
    misses: int
    min: int
    max: int | None  # None if it may stay as it is
    prefill: bool  # some pools had to be filled before their first pod


@dataclass(frozen=True)
class FloatingIpUsage:
    """This cluster's in one project, and that project's quota."""

    project: str
    allocated: int
    borrowed: int
    waiting: int
    unknown: str | None = None  # why it has none of the rest
    used: int | None = None
    size: int | None = None  # None, as is `free`, where there is no limit
    free: int | None = None


@dataclass(frozen=True)
class Usage(Named):
    by: str
    rows: tuple[Row, ...]
    total: Counts  # a port on two subnets is in two rows, and here once
    room: tuple[RoomView, ...]  # the fullest first
    counted_for_seconds: int  # peaks and misses, which begin anew with each leader
    misses: Misses  # of all pools
    pools: tuple[PoolUsage, ...]  # those that pods have used, with the most misses first
    pools_left_out: int
    advice: tuple[Advice, ...]
    nearly_full: tuple[FamilyView, ...] = ()
    left_behind: tuple[LeftBehind, ...] = ()
    floating_ips: tuple[FloatingIpUsage, ...] = ()
