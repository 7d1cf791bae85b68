"""The links in pods, and the VLAN links of subports."""

from collections.abc import Container

from kuryr_pool.daemon.guard import routed
from kuryr_pool.daemon.guard.occupants import Evidence, Occupant, Origin, require_unused
from kuryr_pool.daemon.kernel import children, links, netns
from kuryr_pool.daemon.kernel.children import Child, Parent
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.model.port import Port


def remove_recorded(parent: Parent, index: int) -> bool:
    """Delete the link that has the index drawn for one sandbox. Return False if the port has no such link."""
    found = [child for child in children.find(parent) if child.link.index == index]
    for child in found:
        _delete(parent, child)
    return bool(found)


def remove_from_sandbox(path: str, ifname: str, macs: Container[str]) -> list[str]:
    """Delete the links with our ports' MAC addresses from a sandbox that the runtime ends, and return those."""
    with netns.entered(path), Netlink() as netlink:
        found = [link for link in links.dump(netlink) if link.mac in macs and link.lower_nsid is not None]
        if all(link.name != ifname for link in found):
            return []
        for link in found:
            links.delete(netlink, link.index)
    return [link.mac for link in found]


def vlan_occupant(port: Port, child: Child) -> Occupant:
    """Judge the link that has a subport's VLAN id."""
    link = child.link
    if child.nsid is None and routed.is_port_link(link) and link.name == routed.port_link(port.id):
        origin = Origin.OURS
    elif child.nsid is None:  # No pod's link stays in the node's namespace.
        origin = Origin.UNFINISHED if link.name == f"tap{port.id[:11]}" and not link.up else Origin.STRANGER
    elif link.mac != port.mac:
        origin = Origin.STRANGER
    else:
        origin = Origin.OURS if link.index >= children.FIRST_INDEX else Origin.KURYR
    return Occupant(origin, f"the link {link.name}", link.index)


def evict_vlan(port: Port, parent: Parent, evidence: Evidence) -> None:
    for child in children.find(parent):
        require_unused(port.id, vlan_occupant(port, child), evidence)
        _delete(parent, child)


def _delete(parent: Parent, child: Child) -> None:
    with netns.entered(parent.namespace), Netlink() as netlink:
        links.delete(netlink, child.link.index, child.nsid)
