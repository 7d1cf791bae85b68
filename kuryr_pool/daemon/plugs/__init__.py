"""The two ways to keep a port ready for a pod: a parked veth on bare metal, and a VLAN of a VM's trunk."""

from typing import Protocol

from kuryr_pool.daemon.blueprint import Seat
from kuryr_pool.daemon.guard.occupants import Evidence, Occupant
from kuryr_pool.model.port import Port


class Plugger(Protocol):
    """Every method can be repeated, from any point at which an earlier call was cut off.

    They raise NodeError when the node is at fault, and OSError when the port is.
    """

    forgets_connections: bool  # whether `scrub` reaches the tracker that enforces the security groups

    def occupant(self, port: Port) -> Occupant | None:
        """Return the link that uses the port. Ask only of a port that no record of ours accounts for."""

    def evict(self, port: Port, evidence: Evidence) -> None:
        """Delete the link that Kuryr, or a sandbox whose record is lost, has left on the port."""

    def scrub(self, port: Port, *, used: bool, suspect: bool) -> None:
        """Undo whatever a holder could have changed. The port must be free, and may be left unplugged."""

    def plug(self, port: Port) -> Seat:
        """Make what is missing. Never disturbs a pod that is on the port."""

    def unplug(self, port_id: str) -> Occupant | None:
        """Remove what `plug` made, or return the link for whose sake it stays."""

    def is_ready(self, port: Port) -> bool:
        """Whether the plugged port passes traffic. Does no I/O."""

    def blame(self, port: Port) -> str | None:
        """Say what is known of a port that is not ready, or return None if the node is at fault."""
