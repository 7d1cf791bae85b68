"""A link on a port that no record accounts for, and what it takes to remove one."""

from dataclasses import dataclass
from enum import Enum, auto

from kuryr_pool.daemon.errors import UnprovenError


class Origin(Enum):
    OURS = auto()  # a pod's link that we made, whose record is lost
    KURYR = auto()  # made the way Kuryr makes a pod's link, as anybody could
    UNFINISHED = auto()  # one that Kuryr began for the port, and never moved into a pod
    STRANGER = auto()


@dataclass(frozen=True, slots=True)
class Occupant:
    origin: Origin
    name: str
    index: int = 0
    routed: bool = False


@dataclass(frozen=True, slots=True)
class Evidence:
    """What is known of a port beyond the kernel. The defaults prove nothing."""

    released: bool = False  # by the controller
    pod_may_run: bool = True  # a pod of this node names the port or has its address, or the pods are unknown
    pods_link: int | None = None  # the index of the link that was on it while a pod of this node ran on it


def objection(occupant: Occupant, evidence: Evidence) -> str | None:
    """Say why the link must stay, or return None if it is a pod's and that pod has ended."""
    if occupant.origin is Origin.STRANGER:
        return f"{occupant.name}, which is not ours, is on it"
    if occupant.origin is Origin.KURYR and occupant.index != evidence.pods_link:
        return f"{occupant.name} is on it, and no pod of this node was seen to use that link"
    if evidence.pod_may_run or not evidence.released:
        return f"{occupant.name} is on it, and its pod may still run"
    return None


def require_unused(port_id: str, occupant: Occupant | None, evidence: Evidence) -> None:
    if occupant and (reason := objection(occupant, evidence)):
        raise UnprovenError(f"port {port_id} is left alone: {reason}")
