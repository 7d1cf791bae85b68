"""The one place that chooses a kind of link."""

from collections.abc import Set
from pathlib import Path

from kuryr_pool.daemon.guard import connections
from kuryr_pool.daemon.links.bridged import BridgedLinks
from kuryr_pool.daemon.links.kind import LinkKind
from kuryr_pool.daemon.links.plan import PodLink
from kuryr_pool.daemon.links.subport import SubportLinks, vlan_of
from kuryr_pool.daemon.switch.database import Switch
from kuryr_pool.model.addresses import IpAddress
from kuryr_pool.model.port import Port


class LinkKinds:
    def __init__(self, switch: Switch, namespaces: Path, link_iface: str, configured_mtu: int) -> None:
        self._bridged = BridgedLinks(switch, namespaces, configured_mtu)
        self.subports = SubportLinks(switch, link_iface, configured_mtu)

    def of(self, port: Port | None) -> LinkKind:
        """A port of which only the id is left can have parts on the node only if it was bridged."""
        return self._bridged if port is None or vlan_of(port) is None else self.subports

    def of_link(self, link: PodLink) -> LinkKind:
        """A running pod's link is of the kind that its record says, whatever its port is listed as by now."""
        return self._bridged if link.parent.vlan_id is None else self.subports

    def known_ports(self) -> set[str]:
        """The ids of the ports of which something of ours is on the node."""
        return self._bridged.known_ports()

    def forget_in_kernel(self, port: Port, of_pods: Set[IpAddress]) -> None:
        """End the connections that the node's own tracker has for the port, whatever its kind."""
        connections.forget_in_kernel(port, of_pods)

    def erase(self) -> None:
        """Remove what the ports shared. Call once none is known."""
        self._bridged.erase()
