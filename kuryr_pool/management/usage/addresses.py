"""What an operator should know of the subnets: which run out, and what is left on those that are being drained."""

from kuryr_pool.management.leader import Leader
from kuryr_pool.management.results import FamilyView, LeftBehind
from kuryr_pool.management.usage import counting
from kuryr_pool.management.usage.results import SUBNET
from kuryr_pool.management.usage.snapshot import UsageSnapshot


def nearly_full(snapshot: UsageSnapshot) -> tuple[FamilyView, ...]:
    """The fullest first."""
    found = (
        FamilyView(family, room.size or 0, room.free or 0, room.partial)
        for family, room in snapshot.families.items()
        if room.nearly_spent
    )
    return tuple(sorted(found, key=lambda one: (one.free, one.subnets)))


def left_behind(leader: Leader, snapshot: UsageSnapshot) -> tuple[LeftBehind, ...]:
    """Return our ports on each subnet that no pod could get any more."""
    possible = leader.profiles.possible_profiles(leader.namespace_cache.values())
    listed = {one for profile in (leader.profiles.default, *possible.all) for one in profile.subnets}
    tally = counting.by_place(snapshot, SUBNET)
    return tuple(LeftBehind(one, dict(+tally[one])) for one in sorted(tally.keys() - listed))
