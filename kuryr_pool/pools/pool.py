"""What is known of a pool, apart from its ports."""

from dataclasses import dataclass

from kuryr_pool.model.port import PoolKey
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.pools.record import Purpose


@dataclass(frozen=True, slots=True)
class Pool:
    """A node's gateway comes from a pool too, which wants one port and keeps none idle."""

    key: PoolKey
    purpose: Purpose
    last_used: float
    open: bool = True  # a closed pool keeps no idle port; its next pod opens it again
    prefilled: bool = False  # it has yet to see a pod, and gets only the ports that were ordered for it
    emptied: bool = False  # for a cordon, and not yet filled again: the inventory lists it even with no port
    sparing: bool = False  # near a limit, so that its pods wait for the ports that rest
    ordered: int = 0  # ports still to be made for an operator, or ahead of a namespace's first pod
    granted: int = 0  # an operator's order may hold it above the maximum, until pods have used those up
    owed: int = 0  # the rest of a batch that was split, so that the pods that wait get their ports sooner
    creating: int = 0  # in all its requests that are under way
    creating_since: float = 0.0
    refilled_at: float = 0.0
    paused_until: float = 0.0
    trouble: TroubleError | None = None  # why its last refill failed
    troubled_at: float = 0.0

    @property
    def keeps_minimum(self) -> bool:
        return self.emptied or not self.prefilled
