"""The routed link's parts in the node's namespace: a port's link, the node's end of a pod's, and their routing."""

import errno
from collections.abc import Iterable

from kuryr_pool.daemon.guard.occupants import Evidence, Occupant, Origin, require_unused
from kuryr_pool.daemon.kernel import addressing, children, links, rules
from kuryr_pool.daemon.kernel.addressing import KernelRoute
from kuryr_pool.daemon.kernel.links import Link
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.daemon.kernel.rules import Rule

PORT_PREFIX, POD_PREFIX = "kprt", "kpod"
# We choose the index of a port's link. It shows the link to be ours, and gives the number of the port's table.
PORT_INDEXES = range(900_001, 908_192)


def port_link(port_id: str) -> str:
    return PORT_PREFIX + port_id[:11]


def pod_link(port_id: str) -> str:
    """The kernel allows one link of this name, and so one sandbox on the port."""
    return POD_PREFIX + port_id[:11]


def is_port_link(link: Link) -> bool:
    return link.name.startswith(PORT_PREFIX) and link.index in PORT_INDEXES


def occupant(port_id: str) -> Occupant | None:
    """Return the pod's link that is on the port, or a stranger's that has one of the two names."""
    if (index := links.index_of(port_link(port_id))) and index not in PORT_INDEXES:
        return Occupant(Origin.STRANGER, f"the link {port_link(port_id)}", index)
    if index := links.index_of(pod_link(port_id)):
        origin = Origin.OURS if index - 1 in children.INDEXES else Origin.STRANGER
        return Occupant(origin, f"the link {pod_link(port_id)}", index, routed=True)
    return None


def remove_recorded(port_id: str, index: int) -> bool:
    """Delete the link that has the index drawn for one sandbox. Return False if the port has no such link."""
    if links.index_of(pod_link(port_id)) != index:
        return False
    with Netlink() as netlink:
        links.delete(netlink, index)
    return True


def evict(port_id: str, evidence: Evidence) -> None:
    if found := occupant(port_id):
        require_unused(port_id, found, evidence)
        remove_recorded(port_id, found.index)


def remove_port_link(port_id: str) -> None:
    """Its addresses and its table's routes go with it."""
    require_unused(port_id, occupant(port_id), Evidence())
    if index := links.index_of(port_link(port_id)):
        with Netlink() as netlink:
            links.delete(netlink, index)


def remove_routes(netlink: Netlink, routes: Iterable[tuple[int, KernelRoute]]) -> None:
    """The kernel deletes a route only if it has our protocol number, which the request names."""
    for index, route in routes:
        netlink.change(addressing.remove_route(index, route), tolerate=(errno.ESRCH, errno.ENODEV))


def remove_rules(netlink: Netlink, unwanted: Iterable[Rule]) -> None:
    """Likewise, by our mark."""
    for rule in unwanted:
        netlink.change(rules.remove(rule), tolerate=(errno.ENOENT,))
