"""Wait as a server says when it answers 429. It has then done nothing, so even a write may be repeated."""

import random
import time
from collections.abc import Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime

_LONGEST_WAIT = 300.0  # so that one wrong header does not stop us for days
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 8.0


def retry_after(headers: Mapping[str, str]) -> float:
    """The seconds that Retry-After asks for, or 0. A date counts from the answer's own, since clocks differ."""
    text = headers.get("Retry-After", "").strip()
    if text.isdecimal():
        return min(float(text), _LONGEST_WAIT)
    if (until := _time_of(text)) is None:
        return 0.0
    return min(max(0.0, until - (_time_of(headers.get("Date", "")) or time.time())), _LONGEST_WAIT)


def _time_of(date: str) -> float | None:
    try:
        parsed = parsedate_to_datetime(date)
        return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None


class Patience:
    """What one request has left of its time to wait."""

    def __init__(self, seconds: float) -> None:
        self._left = seconds
        self._pause = _FIRST_PAUSE

    def wait(self, told: float) -> bool:
        """Return False, and at once, if that would take too long.

        Our own pause grows, since many limits count the requests that they turn away.
        """
        seconds = max(told, self._pause)
        if seconds > self._left:
            return False
        self._left -= seconds
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        time.sleep(seconds + random.uniform(0, _FIRST_PAUSE / 2))  # not all at the same instant
        return True
