"""What connection trackers know of a port's last holder. Call only for a port on which the kernel shows no link."""

from collections.abc import Set
from ipaddress import IPv4Address, IPv6Address

from kuryr_pool.daemon.kernel import addressing, conntrack
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.daemon.switch.database import Switch, SwitchDownError
from kuryr_pool.model.port import BridgePlug, Port


def forget_in_kernel(port: Port, of_pods: Set[IPv4Address | IPv6Address]) -> None:
    """Spare an address that a wired pod or the node has too: Neutron gives a deleted port's to another."""
    with Netlink() as netlink:
        of_node = {address.ip for _, address in addressing.addresses(netlink)}
    conntrack.forget({address.ip for address in port.addresses} - of_pods - of_node)


def forget_in_switch(switch: Switch, plug: BridgePlug, name: str, port: Port) -> bool:
    """Return False if the switch cannot do it. Under ML2/OVS, only one in user space has a tracker of its own."""
    own = switch.zone(plug.bridge, port.id)
    shared = switch.networks_zone(name) if plug.netdev and not plug.hybrid else None
    # While the database is away, the zone that our copy gives may have passed to another port.
    if (own or shared) and switch.try_database():
        raise SwitchDownError(f"cannot flush connections on {plug.bridge}: Open vSwitch does not answer")
    if own:
        switch.flush_zone(plug.bridge, own)
    elif shared:
        return switch.flush_addresses(plug.bridge, shared, port)
    return True
