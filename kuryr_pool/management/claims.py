"""Claims and their ports as results show them."""

from collections.abc import Iterator

from kuryr_pool.management.leader import Leader
from kuryr_pool.management.results import CLAIMED, ClaimView, ListedPort, PortView
from kuryr_pool.management.selection import PoolFilter
from kuryr_pool.management.snapshot import ClaimSnapshot, PortSnapshot
from kuryr_pool.management.views import port_view


def claim_view(leader: Leader, found: ClaimSnapshot) -> ClaimView:
    claim, waiting = found.claim, tuple(map(leader.pod_name, found.waiting))
    return ClaimView(claim.key, found.state, claim.status.pod or None, found.node, waiting)


def booked_port(leader: Leader, found: ClaimSnapshot) -> PortSnapshot | None:
    node = leader.node(found.node) if found.node else None
    return node.ports.get(found.port_id) if node else None


def unbooked_view(found: ClaimSnapshot) -> PortView:
    status = found.claim.status
    return PortView(found.port_id, status.mac, status.addresses, None, CLAIMED, claim=found.claim.key)


def claimed_ports(leader: Leader, selection: PoolFilter, pod: str = "") -> Iterator[ListedPort]:
    """A namespace means its claims' ports, and `pod` the one that this NAMESPACE/POD holds."""
    namespace = selection.namespace.name if selection.namespace else None
    if selection.direct:
        return
    for node in selection.snapshots(leader):
        for one in node.ports.values():
            chosen = one.claim and namespace in (None, one.claim.namespace) and selection.fits(one.pool.profile)
            if chosen and (not pod or pod in map(leader.pod_name, one.holders)):
                yield ListedPort(**vars(port_view(leader, one)), node=node.name, pool=None)
    for found in () if pod or selection.nodes else leader.claims():
        if found.unbooked and namespace in (None, found.claim.namespace) and selection.fits(found.profile):
            yield ListedPort(**vars(unbooked_view(found)), node="", pool=None)
