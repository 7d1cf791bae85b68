"""Keep a watch shorter than the silence that a load balancer allows.

To resume after each cut is not enough. It takes a new TLS connection, and the server sends its bookmark only just
before a watch ends, so a quiet kind's version would expire and cost a list. Short watches cost requests, though,
and so only a watch that is being cut gets them.
"""

import math
import time
from collections.abc import Callable

_LEAST_LIMIT = 3.0  # what ends sooner has failed
_ALIKE = 1.0
_MARGIN = 0.85
_REMEMBER = 3600.0  # the limit may have been raised


class IdleLimit:
    """For one kind's watches, one after the other."""

    def __init__(self, longest: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._longest = self._short = self._asked = longest
        self._clock = clock
        self._short_until = self._last_silence = -math.inf
        self._began = self._heard = clock()

    def begin(self) -> int:
        """Return the seconds after which the server is to end the next watch."""
        self._began = self._heard = self._clock()
        self._asked = self._short if self._began < self._short_until else self._longest
        return self._asked

    def heard(self) -> None:
        self._heard = self._clock()

    def ended(self) -> bool:
        """Return whether the watch was cut: before its time, and after a silence."""
        now = self._clock()
        silence = now - self._heard
        if silence < _LEAST_LIMIT or now - self._began >= self._asked:
            self._last_silence = -math.inf
            return False
        # A server that restarts cuts every node's watches too, but not twice after the same time.
        if abs(silence - self._last_silence) < _ALIKE:
            self._short, self._short_until = int(_MARGIN * silence), now + _REMEMBER
        self._last_silence = silence
        return True
