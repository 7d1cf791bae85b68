"""Count the ports by namespace, profile, project, subnet or node."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from kuryr_pool.management.usage.results import (
    NAMESPACE,
    NO_PROFILE,
    NOBODY,
    NODE,
    NODES,
    PROFILE,
    PROJECT,
    Counts,
    Row,
)
from kuryr_pool.management.usage.snapshot import UsageSnapshot
from kuryr_pool.management.usage.users import Users
from kuryr_pool.model.port import PoolKey

_KINDS = _HELD, _IDLE, _RESTING, _CLAIMED, _GATEWAYS = "held", "idle", "resting", "claimed", "gateways"

Tally = dict[str, Counter[str]]  # by the row's name


def rows(snapshot: UsageSnapshot, users: Users, by: str) -> tuple[Row, ...]:
    """The largest first."""
    if by == NAMESPACE:
        tally = _by_user(snapshot, users.namespace_of_pod, users.namespace_of_pool)
        for one in snapshot.claimed:
            tally[one.namespace][_CLAIMED] += 1
    elif by == PROFILE:
        tally = _by_user(snapshot, users.profile_of_pod, users.profile_of_pool)
        for one in snapshot.claimed:
            tally[snapshot.profile_of_namespace.get(one.namespace, NO_PROFILE)][_CLAIMED] += 1
    else:
        tally = by_place(snapshot, by)
    found = (Row(name=name, **vars(_counts(count))) for name, count in tally.items() if count.total())
    return tuple(sorted(found, key=lambda row: (-row.total, row.name)))


def total(snapshot: UsageSnapshot) -> Counts:
    count = Counter({_GATEWAYS: len(snapshot.gateways), _CLAIMED: len(snapshot.claimed)})
    for _, stock in snapshot.stocks:
        count[_HELD] += len(stock.holders)
        count[_IDLE] += stock.idle
        count[_RESTING] += stock.resting
    return _counts(count)


def _by_user(snapshot: UsageSnapshot, of_pod: Callable[[str], str], of_pool: Callable[[PoolKey], str]) -> Tally:
    tally: Tally = defaultdict(Counter)
    tally[NODES][_GATEWAYS] = len(snapshot.gateways)
    for key, stock in snapshot.stocks:
        for pod in stock.holders:
            tally[of_pod(pod)][_HELD] += 1
        count = tally[of_pool(key)]
        count[_IDLE] += stock.idle
        count[_RESTING] += stock.resting
    return tally


def by_place(snapshot: UsageSnapshot, by: str) -> Tally:
    def places(node: str, project: str, subnets: Sequence[str]) -> Sequence[str]:
        return [node] if by == NODE else [project] if by == PROJECT else subnets

    tally: Tally = defaultdict(Counter)
    for node, profile in snapshot.gateways.items():
        for place in places(node, profile.project, profile.subnets):
            tally[place][_GATEWAYS] += 1
    for one in snapshot.claimed:
        project, subnets = (one.profile.project, one.profile.subnets) if one.profile else (NOBODY, (NOBODY,))
        for place in places(one.node or NOBODY, project, subnets):
            tally[place][_CLAIMED] += 1
    for key, stock in snapshot.stocks:
        for place in places(key.node, key.profile.project, stock.subnets):
            count = tally[place]
            count[_HELD] += len(stock.holders)
            count[_IDLE] += stock.idle
            count[_RESTING] += stock.resting
    return tally


def _counts(count: Counter[str]) -> Counts:
    return Counts(**{kind: count[kind] for kind in _KINDS}, total=count.total())
