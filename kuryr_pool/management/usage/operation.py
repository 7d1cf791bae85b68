"""Put the answer together."""

from kuryr_pool.management import floating_ips
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.protocol import OperationError, Steps
from kuryr_pool.management.usage import counting, sizes
from kuryr_pool.management.usage.addresses import left_behind, nearly_full
from kuryr_pool.management.usage.results import GROUPINGS, NAMESPACE, Usage
from kuryr_pool.management.usage.room import room_views
from kuryr_pool.management.usage.users import Users

_ROOM_WITHIN = 1.0


def usage(leader: Leader, by: str = NAMESPACE, pools_on: tuple[str, ...] = ()) -> Steps[Usage]:
    """`pools_on` names the nodes whose pools' peaks and misses are wanted. With none, all are."""
    if by not in GROUPINGS:
        raise OperationError(f"Ports cannot be counted by {by!r:.60}: choose from {', '.join(GROUPINGS)}")
    if unknown := [node for node in pools_on if leader.node(node) is None]:
        raise OperationError(f"There is no node {unknown[0]}")
    read, deadline = leader.refresh_room(), leader.clock() + _ROOM_WITHIN
    while not read() and leader.clock() < deadline:
        yield ""
    floating = yield from floating_ips.usages(leader)
    snapshot = leader.usage()
    users = Users(leader, snapshot)
    services = [(key, service) for key, service in snapshot.services if not pools_on or key.node in pools_on]
    pools = sizes.pool_usages(services, users)
    return Usage(
        by=by,
        rows=counting.rows(snapshot, users, by),
        total=counting.total(snapshot),
        room=room_views(snapshot, leader.clock()),
        counted_for_seconds=round(snapshot.counted_for),
        misses=sizes.all_misses(service for _, service in services),
        pools=pools,
        pools_left_out=len(services) - len(pools),
        advice=tuple(sizes.advice(services, users)),
        nearly_full=nearly_full(snapshot),
        left_behind=left_behind(leader, snapshot),
        floating_ips=floating,
    )
