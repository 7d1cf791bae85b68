"""The gateway's link and its addresses."""

from collections.abc import Collection

from kuryr_pool.daemon.errors import UnprovenError
from kuryr_pool.daemon.guard.veths import OUR_ALIAS, Names, remove_filtering_bridge
from kuryr_pool.daemon.kernel import addressing, links
from kuryr_pool.daemon.kernel.addressing import Address
from kuryr_pool.daemon.kernel.links import Link
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.daemon.switch.database import Switch

NAME = "kuryr-gw"


def remove_link(switch: Switch) -> None:
    """Ours has our mark, as the owner of its row on the switch or as the alias of its VLAN link or veth."""
    for hybrid in switch.interfaces.values():
        if hybrid.ours and hybrid.of_gateway and hybrid.port_id:
            remove_filtering_bridge(switch, Names.for_port(hybrid.port_id))
    if row := switch.interfaces.get(NAME):
        if not row.ours:
            raise UnprovenError(f"the switch port {NAME} lacks our mark, so it stays")
        switch.remove(row)
        return
    with Netlink() as netlink:
        link = links.find(netlink, NAME)
        # The switch itself removes the link of a row that has gone.
        if link and link.kind not in ("openvswitch", "tun"):
            if link.alias != OUR_ALIAS:
                raise UnprovenError(f"the link {NAME} lacks our mark, so it stays")
            links.delete(netlink, link.index)


def remove_addresses(netlink: Netlink, link: Link, addresses: Collection[Address]) -> None:
    if addresses and link.alias != OUR_ALIAS:
        raise UnprovenError(f"the link {link.name} lacks our mark, so its addresses stay")
    netlink.change(b"".join(addressing.remove_address(link.index, address) for address in addresses))
