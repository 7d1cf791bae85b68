"""One port's life."""

import enum
import secrets
from dataclasses import dataclass, field

from kuryr_pool.model.port import PoolKey, Port


class State(enum.Enum):
    CREATING = "creating"  # new or recycled; handed out once the stored inventory lists it as usable
    AVAILABLE = "available"
    HELD = "held"
    RECYCLABLE = "recyclable"  # goes nowhere until its node has confirmed that no sandbox holds it


# A pod's annotation outranks our books, so any port can become assigned.
_NEXT = {
    State.CREATING: {State.AVAILABLE, State.HELD, State.RECYCLABLE},
    State.AVAILABLE: {State.HELD, State.RECYCLABLE},
    State.HELD: {State.RECYCLABLE},
    State.RECYCLABLE: {State.CREATING, State.HELD},
}


@dataclass(slots=True)
class Record:
    port: Port
    pool: PoolKey
    state: State
    since: float
    holders: set[str] = field(default_factory=set)  # two, only after two leaders overlapped
    last_holder: str | None = None
    owner: str | None = None  # the pod that the node last named: no other gets the port before it is recycled
    release: str | None = None  # while recyclable: the token that the node must repeat
    rests_until: float = 0.0  # while recyclable: others may still take its address for the last pod's
    surplus: bool = False  # to be deleted, not recycled, unless a pod turns out to hold it
    fault: str | None = None  # to be deleted, and of no use to any pod
    name: str | None = None  # in Neutron, if we know
    unchecked: bool = True  # not compared with Neutron since its pod got it, so no flaw is that pod's doing
    handed_out: float | None = None  # when its pod got it from the pool, if this leader saw that
    exposed: bool = False  # a floating IP has been seen on it

    @property
    def doomed(self) -> bool:
        return self.surplus or self.fault is not None

    def move(self, state: State, now: float) -> None:
        if state not in _NEXT[self.state]:
            raise AssertionError(f"port {self.port.id} cannot go from {self.state.name} to {state.name}")
        self.state, self.since, self.rests_until = state, now, now
        self.release = secrets.token_hex(6) if state is State.RECYCLABLE else None
        if state is State.HELD:
            self.surplus = False
