"""What the rest of the lab asks of Neutron's back end."""

from abc import ABC, abstractmethod

from .hosts import Host
from .services import Service


class Backend(ABC):
    name: str
    # What it needs of Debian beyond every lab's packages.
    packages: tuple[str, ...] = ()
    has_trunks = True
    # The service on each node that writes the switch's flows, and the longest that it takes to put them back.
    flow_writer: str
    recovery_seconds: float

    @abstractmethod
    def neutron_options(self) -> dict[str, object]:
        """Its part of neutron.conf."""

    @abstractmethod
    def central_services(self) -> list[Service]:
        """Those on control that Neutron's API needs."""

    def external_nodes(self, nodes: list[str]) -> list[str]:
        """Those that have a link to the external network."""
        return nodes[:1]

    @abstractmethod
    def switch_services(self, node: Host, nodes: list[str]) -> list[Service]:
        """In the order in which they must start. They need no Neutron."""

    def agents(self, nodes: list[str]) -> list[Service]:
        """Neutron's further programs, which need all of the above."""
        return []

    @abstractmethod
    def start_agents(self, nodes: list[str]) -> None:
        """Return once Neutron can bind ports to the nodes."""

    @abstractmethod
    def require_flows(self, nodes: list[str], network_id: str) -> None:
        """Call once the networks are made, with the pods'. Return when the nodes' switches carry them."""

    @abstractmethod
    def wait_for_port(self, node: Host, link: str, port_id: str) -> None:
        """Return once a link that was plugged carries traffic."""

    def trunk_bridge(self, trunk_id: str) -> str:
        """Where Nova plugs a trunk's parent."""
        return "br-int"
