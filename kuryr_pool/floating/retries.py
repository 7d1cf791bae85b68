"""When the pods and claims that Neutron's state holds up are tried again. It does no I/O."""

import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass

from kuryr_pool.runtime.queue import Clock

_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 30.0
_GAP = 0.5  # between the retries of all that are refused, so that many do not load Neutron


@dataclass
class _Refusal:
    asked: object
    awaited: str | None
    pause: float
    until: float


class Retries:
    """Holders are known by their UIDs, and stand in the order of their first refusal."""

    def __init__(self, clock: Clock, schedule: Callable[[str, float], None]) -> None:
        self._clock = clock
        self._schedule = schedule
        self._lock = threading.Lock()
        self._refused: dict[str, _Refusal] = {}

    def refused(self, uid: str, asked: object, awaited: str | None) -> None:
        """`awaited` is the floating IP, the project or the network in which a release would help."""
        with self._lock:
            last = self._refused.get(uid)
            pause = min(2 * last.pause, _LONGEST_PAUSE) if last else _FIRST_PAUSE
            wait = max(pause, _GAP * len(self._refused))
            self._refused[uid] = _Refusal(asked, awaited, pause, self._clock() + wait)
        self._schedule(uid, wait)

    def put_off(self, uid: str, asked: object) -> bool:
        """Whether it asks what it was refused too short a while ago. If so, its turn is still to come."""
        with self._lock:
            last = self._refused.get(uid)
            left = last.until - self._clock() if last and last.asked == asked else 0.0
        if left > 0:
            self._schedule(uid, left)
        return left > 0

    def forget(self, uid: str) -> None:
        with self._lock:
            self._refused.pop(uid, None)

    def hurry(self, uid: str) -> None:
        with self._lock:
            if last := self._refused.get(uid):
                last.until = self._clock()
        self._schedule(uid, 0.0)

    def freed(self, words: Collection[str]) -> None:
        """One floating IP serves one holder, so only the first in line is woken."""
        with self._lock:
            now = self._clock()
            first = next((uid for uid, one in self._refused.items() if one.awaited in words and one.until > now), None)
            if first is None:
                return
            self._refused[first].until = now
        self._schedule(first, 0.0)
