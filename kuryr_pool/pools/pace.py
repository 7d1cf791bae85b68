"""How many ports one request may hold: so that nobody gives up on it, and so that pods do not wait long for it."""

import math
from collections.abc import Callable

_MOST = 50
_REMEMBER_TIMEOUT = 600.0
_QUICK = 3.0  # seconds. Each request has a cost of its own, so less would delay the last pod
SLOW = 1.0  # a request that failed sooner than this did not time out


class Pace:
    def __init__(self, timeout: float, clock: Callable[[], float]) -> None:
        self._own_timeout = self._met_timeout = timeout  # the latter may be a proxy's
        self._met_at = -math.inf
        self._clock = clock
        self._per_port = 0.5
        self.limit = _MOST

    @property
    def quick(self) -> int:
        return max(2, int(_QUICK / max(self._per_port, _QUICK / _MOST)))

    @property
    def struggles(self) -> bool:
        return self.limit < _MOST

    def answered(self, count: int, took: float) -> None:
        self._per_port += (took / count - self._per_port) / 4
        timeout = self._met_timeout if self._clock() < self._met_at + _REMEMBER_TIMEOUT else self._own_timeout
        if took > timeout / 2:
            self.limit = max(1, min(self.limit, int(count * timeout / 2 / took)))
        elif took < timeout / 4 and count >= self.limit:
            self.limit = min(2 * self.limit, _MOST)

    def unanswered(self, count: int, took: float) -> None:
        if took >= SLOW:
            self._met_timeout, self._met_at = min(self._own_timeout, took), self._clock()
            self.limit = max(1, min(self.limit, count // 2))
