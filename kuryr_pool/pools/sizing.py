"""How large a pool should be."""

from collections import deque
from dataclasses import dataclass

BURST_SPAN = 15.0  # pods that come within this many seconds outrun any refill
_LULL, _LONGEST_RUSH = 1.0, 3.0


@dataclass(frozen=True)
class Sizes:
    minimum: int
    batch: int
    maximum: int  # 0: no limit


NO_POOL = Sizes(minimum=0, batch=1, maximum=0)


def shortfall(sizes: Sizes, stock: int, waiting: int, owed: int = 0) -> int:
    """Return how many ports to create, given those that are available or soon will be, and the rest of a batch."""
    spare = stock - waiting
    if spare >= sizes.minimum and not owed:
        return 0
    count = max(sizes.minimum - spare, owed or sizes.batch)
    return max(0, min(count, sizes.maximum - spare)) if sizes.maximum else count


class Demand:
    """The largest recent burst of pods, and whether some are starting right now."""

    def __init__(self) -> None:
        self._burst: deque[float] = deque()
        self._peaks: deque[tuple[float, int]] = deque()  # (when, size), each larger than all later ones
        self._rush_began = 0.0
        self.rush_ends = 0.0  # unless another pod comes first

    def count(self, now: float) -> None:
        if not self._burst or now - self._burst[-1] > _LULL:
            self._rush_began = now
        self.rush_ends = min(now + _LULL, self._rush_began + _LONGEST_RUSH)
        self._burst.append(now)
        while self._burst[0] < now - BURST_SPAN:
            self._burst.popleft()
        while self._peaks and self._peaks[-1][1] <= len(self._burst):
            self._peaks.pop()
        self._peaks.append((now, len(self._burst)))

    @property
    def burst(self) -> int:
        """How many pods came within one span, up to the last."""
        return len(self._burst)

    def peak(self, now: float, window: float) -> tuple[int, float | None]:
        """Return the largest burst of the last `window` seconds, and when it will drop out of them."""
        for when, size in self._peaks:
            if when + window > now:
                return size, when + window
        return 0, None
