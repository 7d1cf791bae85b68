"""The room in each quota and subnet, and when it runs out."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from kuryr_pool.management.usage.results import RoomView
from kuryr_pool.management.usage.snapshot import UsageSnapshot
from kuryr_pool.model.port import Profile
from kuryr_pool.model.room import SUBNET, Limit, Outlook, limits_of

_HOUR = 3600


def room_views(snapshot: UsageSnapshot, now: float) -> tuple[RoomView, ...]:
    """The fullest first, then what is not known."""
    of_profiles: Counter[Profile] = Counter(snapshot.gateways.values())
    of_profiles.update(one.profile for one in snapshot.claimed if one.profile)
    for key, stock in snapshot.stocks:
        own = key.profile if stock.subnets == key.profile.subnets else replace(key.profile, subnets=stock.subnets)
        of_profiles[own] += len(stock.holders) + stock.idle + stock.resting
    ours: Counter[Limit] = Counter(dict.fromkeys(snapshot.outlooks, 0))
    for profile, count in of_profiles.items():
        ours.update(dict.fromkeys(limits_of(profile), count))
    tight = {one for family, room in snapshot.families.items() if room.nearly_spent for one in family}
    views = (_view(limit, count, snapshot.outlooks.get(limit, Outlook()), now, tight) for limit, count in ours.items())
    return tuple(sorted(views, key=_urgency))


def _view(limit: Limit, ours: int, outlook: Outlook, now: float, tight: Collection[str]) -> RoomView:
    room = outlook.room
    if room is None or outlook.read_at is None:
        return RoomView(limit.kind, limit.id, ours, outlook.unknown)
    hourly = None if outlook.pace is None else round(outlook.pace * _HOUR, 1)
    runs_out = round(room.free / hourly * _HOUR) if room.free is not None and hourly and hourly > 0 else None
    return RoomView(
        limit.kind,
        limit.id,
        ours,
        size=room.size,
        used=room.used,
        free=room.free,
        partial=room.partial,
        nearly_spent=limit.id in tight if limit.kind == SUBNET else room.nearly_spent,
        age_seconds=round(now - outlook.read_at),
        ports_an_hour=hourly,
        runs_out_in_seconds=runs_out,
    )


def _urgency(view: RoomView) -> tuple[object, ...]:
    share_free = 2.0 if view.size is None else (view.free or 0) / max(1, view.size)
    return not view.nearly_spent, view.unknown is None, share_free, view.kind, view.id
