"""How many ports one request may hold, so that Neutron answers it before anyone gives up on it."""

_MOST = 50
SLOW = 1.0  # a request that failed sooner than this did not time out


class Pace:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout  # ours, or a proxy's once we have met it
        self.limit = _MOST

    def answered(self, count: int, took: float) -> None:
        if took > self._timeout / 2:
            self.limit = max(1, min(self.limit, int(count * self._timeout / 2 / took)))
        elif took < self._timeout / 4 and count >= self.limit:
            self.limit = min(2 * self.limit, _MOST)

    def unanswered(self, count: int, took: float) -> None:
        if took >= SLOW:
            self._timeout = min(self._timeout, took)
            self.limit = max(1, min(self.limit, count // 2))
