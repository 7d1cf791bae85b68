"""What is known of a pool, apart from its ports."""

from dataclasses import dataclass, field

from kuryr_pool.config.controller import VifPool
from kuryr_pool.model.port import PoolKey
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.pools.sizing import NO_POOL, Demand, Sizes


@dataclass(slots=True)
class Pool:
    key: PoolKey
    last_used: float
    open: bool = True  # a closed pool keeps no idle port; its next pod opens it again
    prefilled: bool = False  # it has yet to see a pod, and gets only the ports that were ordered for it
    ordered: int = 0  # ports still to be made for an operator, or ahead of a namespace's first pod
    granted: int = 0  # an operator's order may hold it above the maximum, until pods have used those up
    creating: int = 0
    refilled_at: float = 0.0
    creating_since: float = 0.0
    paused_until: float = 0.0
    trouble: TroubleError | None = None  # why its last refill failed
    troubled_at: float = 0.0
    demand: Demand = field(default_factory=Demand)

    def sizes(self, settings: VifPool, pooled: bool, now: float) -> Sizes:
        if not (pooled and self.open):
            return NO_POOL
        peak, _ = self.demand.peak(now, settings.ports_pool_demand_window)
        minimum = max(settings.ports_pool_min, min(peak, settings.ports_pool_max or peak))
        return Sizes(minimum, settings.ports_pool_batch, settings.ports_pool_max)

    def count_pod(self, now: float) -> None:
        self.open, self.prefilled, self.last_used = True, False, now
        self.granted = max(0, self.granted - 1)
        self.demand.count(now)
