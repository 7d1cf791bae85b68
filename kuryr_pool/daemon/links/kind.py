"""What the rest of the daemon asks of a link's two sides.

Every method can be repeated, from any point at which an earlier call was cut off. They raise NodeError when the node is
at fault, and OSError when the port is.
"""

from abc import ABC, abstractmethod

from kuryr_pool.daemon.guard.occupants import Evidence, Occupant
from kuryr_pool.daemon.kernel.links import Link
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.daemon.links.layout import Layout
from kuryr_pool.daemon.links.plan import LinkPlan, LowerLink, PodInterface, PodLink
from kuryr_pool.model.port import Port


class PortSide(ABC):
    """All that is made before any pod exists."""

    forgets_connections: bool  # whether `scrub` reaches the tracker that enforces the security groups

    @abstractmethod
    def plug(self, port: Port, *, routed: bool) -> LowerLink:
        """Make what is missing, in place of what the other kind of link needs. Never disturbs a pod on the port."""

    @abstractmethod
    def unplug(self, port_id: str) -> Occupant | None:
        """Remove what `plug` made, or return the link for whose sake it stays."""

    @abstractmethod
    def scrub(self, port: Port, *, used: bool, suspect: bool) -> bool:
        """Undo whatever a holder could have changed. The port must be free, and may be left unplugged.

        Return False if its connections should have been forgotten, and cannot be.
        """

    @abstractmethod
    def occupant(self, port: Port) -> Occupant | None:
        """Return the link that uses the port. Ask only of a port that no record of ours accounts for."""

    @abstractmethod
    def evict(self, port: Port, evidence: Evidence) -> None:
        """Delete the link that Kuryr, or a sandbox whose record is lost, has left on the port."""

    @abstractmethod
    def announce(self, port: Port, lower: LowerLink) -> None:
        """Tell the port's network that its addresses are now its own."""

    @abstractmethod
    def has_changed(self, port: Port, *, occupied: bool) -> bool:
        """Whether a link of a plugged or occupied port has come or gone unannounced. Must be cheap."""

    @abstractmethod
    def is_attached(self, port: Port) -> bool:
        """Whether the switch still has the plugged port. Does no I/O."""

    @abstractmethod
    def is_ready(self, port: Port) -> bool:
        """Whether the plugged port passes traffic. Does no I/O."""

    @abstractmethod
    def blame(self, port: Port) -> str | None:
        """Say what is known of a port that is not ready, or return None if the node is at fault."""

    def outage(self) -> str | None:
        """Say what keeps all of the node's ports from being ready. Does no I/O."""
        return None

    # The node's own port

    @abstractmethod
    def plug_gateway(self, netlink: Netlink, port: Port) -> Link:
        """Return the gateway's link with the port's MAC address, made anew if need be."""

    @abstractmethod
    def is_gateway_ready(self, port: Port) -> bool:
        """Does no I/O."""


class PodSide(ABC):
    """The pod's link, which is the same on bare metal and in a VM."""

    @abstractmethod
    def plan(self, interface: PodInterface, layout: Layout | None = None) -> LinkPlan:
        """Prepare all that `connect` can do without the pod. Does no I/O. A link that is made again has a layout."""

    @abstractmethod
    def connect(self, plan: LinkPlan, namespace: str) -> None:
        """Give the pod its link. After any error but RefusedError, the caller must disconnect it."""

    @abstractmethod
    def disconnect(self, link: PodLink) -> bool:
        """Delete the link, in whatever namespace it is. Return False if it cannot be found."""

    @abstractmethod
    def is_connected(self, link: PodLink) -> bool: ...

    @abstractmethod
    def repair_node_end(self, netlink: Netlink, link: PodLink) -> None:
        """Put back what the link has lost in the node's namespace. Must be cheap."""

    @abstractmethod
    def follow_mtu(self, link: PodLink, namespace: str, mtu: int) -> None:
        """Give a running pod's link the MTU that its port has now, if this kind can take it."""
