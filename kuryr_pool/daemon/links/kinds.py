"""The one place that chooses a kind of link."""

from collections.abc import Set
from pathlib import Path

from kuryr_pool.daemon.guard import connections
from kuryr_pool.daemon.links.bridged import BridgedLinks
from kuryr_pool.daemon.links.direct import DirectLinks
from kuryr_pool.daemon.links.kind import PodSide, PortSide
from kuryr_pool.daemon.links.plan import LowerLink, PodLink
from kuryr_pool.daemon.links.port_links import PortLinks
from kuryr_pool.daemon.links.routed import RoutedLinks
from kuryr_pool.daemon.links.subport import SubportLinks, vlan_of
from kuryr_pool.daemon.switch.database import Switch
from kuryr_pool.model.addresses import IpAddress
from kuryr_pool.model.port import Port


class LinkKinds:
    def __init__(self, switch: Switch, port_links: PortLinks, namespaces: Path, link_iface: str, mtu: int) -> None:
        self._port_links = port_links
        self._bridged = BridgedLinks(switch, port_links, namespaces, mtu)
        self.subports = SubportLinks(switch, port_links, link_iface, mtu)
        self._routed, self._direct = RoutedLinks(), DirectLinks()

    def of(self, port: Port | None) -> PortSide:
        """Of a port of which only the id is left, a bridged one's parts include all that a subport has."""
        return self._bridged if port is None or vlan_of(port) is None else self.subports

    def pod_side(self, link: PodLink | LowerLink) -> PodSide:
        """A running pod's link is of the kind that its record says, whatever its port is listed as by now."""
        return self._routed if link.routed else self._direct

    def known_ports(self) -> set[str]:
        """The ids of the ports of which something of ours is on the node."""
        return self._bridged.known_ports() | self._port_links.known_ports()

    def forget_in_kernel(self, port: Port, of_pods: Set[IpAddress]) -> None:
        """End the connections that the node's own tracker has for the port, whatever its kind."""
        connections.forget_in_kernel(port, of_pods)

    def erase(self) -> None:
        """Remove what the ports shared. Call once none is known."""
        self._bridged.erase()
        self._port_links.erase()
