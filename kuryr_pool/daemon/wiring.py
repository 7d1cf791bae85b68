"""Work inside a pod's network namespace."""

import errno
from collections.abc import Iterator
from ipaddress import ip_interface

from kuryr_pool.daemon.blueprint import Blueprint
from kuryr_pool.daemon.errors import CniError, Code
from kuryr_pool.daemon.kernel import addressing, children, links, netns
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.daemon.records import Attachment
from kuryr_pool.model.reading import Json


def wire(path: str, blueprint: Blueprint) -> None:
    """Give the pod one link. After any error but RefusedError, the caller must remove it."""
    name = blueprint.interface.name
    with netns.opened(path) as namespace:
        try:
            children.create(blueprint.interface.seat.parent, blueprint.creation, namespace)
        except children.RefusedError:
            with netns.entered(path), Netlink() as netlink:
                if links.find(netlink, name):
                    raise CniError(Code.BAD_VARIABLE, f"the pod has a link {name} already") from None
            raise
    with netns.entered(path), Netlink() as netlink:
        configure_ipv6(name, blueprint.has_ipv6)
        # Another plugin may have set a route to the same place, such as the default.
        netlink.change(blueprint.configuration, tolerate=(errno.EEXIST,))


def configure_ipv6(name: str, wanted: bool) -> None:
    """Neutron gives every address and route, so the link neither probes for duplicates nor heeds routers."""
    if wanted:
        netns.set_sysctl(f"ipv6/conf/{name}/accept_dad", 0)
        netns.set_sysctl(f"ipv6/conf/{name}/accept_ra", 0)
    netns.set_sysctl(f"ipv6/conf/{name}/disable_ipv6", int(not wanted))


def differences(attachment: Attachment, result: Json) -> Iterator[str]:
    """Say how the pod's links differ from what we made. `result` is the chain's, whose changes are allowed."""
    if netns.identify(attachment.netns) != attachment.inode:
        yield "its network namespace is gone"
        return
    with netns.entered(attachment.netns), Netlink() as netlink:
        found = {wire.name: links.find(netlink, wire.name) for wire in attachment.wires}
        addresses = addressing.addresses(netlink)
        destinations = [str(route.destination) for route in addressing.routes(netlink)]
    for wire in attachment.wires:
        link = found[wire.name]
        if link is None or not link.up or link.lower != wire.parent.index:
            yield f"{wire.name} is missing or down"
            continue
        listed = [entry for entry in result["interfaces"] if entry.get("name") == wire.name and entry.get("sandbox")]
        if any(str(entry.get("mac", link.mac)).lower() != link.mac for entry in listed):
            yield f"{wire.name} has the MAC address {link.mac}"
        for address in wire.addresses:
            if (link.index, ip_interface(address)) not in addresses:
                yield f"{wire.name} lacks the address {address}"
        for destination in wire.destinations:
            if destination not in destinations and any(route.get("dst") == destination for route in result["routes"]):
                yield f"the route to {destination} is missing"


def has_link(path: str, index: int) -> bool:
    if netns.identify(path) is None:
        return False
    with netns.entered(path), Netlink() as netlink:
        return any(link.index == index for link in links.dump(netlink))


def is_as_listed(path: str, ifname: str, result: Json) -> bool:
    """Whether a sandbox that we have no record of has its link, and the addresses in the runtime's result."""
    with netns.entered(path), Netlink() as netlink:
        link = links.find(netlink, ifname)
        present = {str(address.ip) for _, address in addressing.addresses(netlink)}
    listed = {str(entry.get("address")).partition("/")[0] for entry in result["ips"]}
    return link is not None and link.up and bool(listed) and listed <= present
