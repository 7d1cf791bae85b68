"""One port as the node knows it. A value: only the PortTable makes the next one."""

from dataclasses import dataclass, field
from enum import Enum, auto

from kuryr_pool.daemon.guard.occupants import Occupant
from kuryr_pool.daemon.links.plan import LinkPlan, LowerLink, PodLink
from kuryr_pool.daemon.state.attachment import Attachment
from kuryr_pool.daemon.state.records import History
from kuryr_pool.model.port import Port

_LASTING = 3  # tries in a row


class PortState(Enum):
    UNCHECKED = auto()  # the kernel has not been looked at since the daemon learned of the port
    OCCUPIED = auto()  # a link that no record accounts for is on it
    CLEAN = auto()  # nothing is on it, and nothing is left of a holder
    PARKED = auto()  # clean and plugged: an ADD can take it
    HELD = auto()  # a recorded sandbox is on it, or on its VLAN id
    USED = auto()  # its holder has left, and it has not been reset since


@dataclass(frozen=True, slots=True)
class Health:
    refusals: int = 0  # how often in a row the kernel has refused it a pod's link
    failures: int = 0  # how often in a row work on it has failed, through its own fault
    hindrance: str | None = None  # why the last such work failed
    objection: str | None = None  # why its occupant stays, though no pod seems to need that
    unready_since: float | None = None
    overdue: str | None = None
    damage: str | None = None  # what its running pod has lost, and cannot be given back

    @property
    def is_refused(self) -> bool:
        return self.refusals >= _LASTING

    @property
    def fault(self) -> str | None:
        """What is lastingly wrong with the port itself."""
        if self.is_refused:
            return "a link that cannot be found occupies it"
        return self.objection or self.damage or (self.hindrance if self.failures >= _LASTING else self.overdue)


@dataclass(frozen=True, slots=True)
class LocalPort:
    id: str
    state: PortState = PortState.UNCHECKED
    port: Port | None = None  # as last listed
    listed: bool = False
    release: str | None = None
    direct: bool = False  # its pool is for extra interfaces
    holder: Attachment | None = None  # while HELD
    occupant: Occupant | None = None  # while OCCUPIED
    lower: LowerLink | None = None  # while it is plugged
    plan: LinkPlan | None = None  # for its likeliest use
    suspect: bool = False  # a link that cannot be found may be on it
    history: History = field(default_factory=History)
    health: Health = field(default_factory=Health)

    @property
    def is_free(self) -> bool:
        return self.state in (PortState.CLEAN, PortState.PARKED)

    @property
    def needs_reset(self) -> bool:
        return self.state in (PortState.USED, PortState.OCCUPIED)

    @property
    def link(self) -> PodLink | None:
        """Its holder's link on it. A holder that has only its VLAN id has none."""
        return next((one for one in self.holder.links if one.port_id == self.id), None) if self.holder else None

    @property
    def owner(self) -> str | None:
        """The key of the only pod that may have the port: the one that is wired to it, or was last."""
        if self.holder:
            return self.holder.pod_key
        return None if self.release else self.history.last_pod
