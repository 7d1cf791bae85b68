"""How many ports one request may hold: so that nobody gives up on it, and so that pods do not wait long for it."""

import math
from collections.abc import Callable

_MOST = 50
_REMEMBER_TIMEOUT, _REMEMBER_SLOWNESS = 600.0, 120.0
_QUICK = 3.0  # seconds. Each request has a cost of its own, so less would delay the last pod
SLOW = 1.0  # a request that failed sooner than this did not time out


class Pace:
    def __init__(self, timeout: float, clock: Callable[[], float]) -> None:
        self._own_timeout = self._met_timeout = timeout  # the latter may be a proxy's
        self._met_at = -math.inf
        self._clock = clock
        self._slow_at = -math.inf
        self._per_port = self._for_one = 0.5  # seconds, of late: in any request, and in one for a single port
        self.limit = _MOST

    @property
    def quick_size(self) -> int:
        """Where a request takes long whatever it holds, small ones would only make more calls."""
        seconds = max(_QUICK, 3 * self._for_one)
        return max(2, int(seconds / max(self._per_port, seconds / _MOST)))

    @property
    def struggles(self) -> bool:
        return self._clock() < self._slow_at + _REMEMBER_SLOWNESS

    def answered(self, count: int, took: float) -> None:
        self._per_port += (took / count - self._per_port) / 4
        if count == 1:
            self._for_one += (took - self._for_one) / 2
        timeout = self._met_timeout if self._clock() < self._met_at + _REMEMBER_TIMEOUT else self._own_timeout
        if took > timeout / 2:
            self._slow_at = self._clock()
            self.limit = max(1, min(self.limit, int(count * timeout / 2 / took)))
        elif took < timeout / 4 and count >= self.limit:
            self.limit = min(2 * self.limit, _MOST)

    def unanswered(self, count: int, took: float) -> None:
        if took >= SLOW:
            self._met_timeout, self._met_at = min(self._own_timeout, took), self._clock()
            self._slow_at = self._clock()
            self.limit = max(1, min(self.limit, count // 2))
