"""Wait as a server says when it answers 429. It has then done nothing, so even a write may be repeated."""

import logging
import random
import time
from collections.abc import Callable, Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import TypeVar

LOG = logging.getLogger(__name__)
T = TypeVar("T")

_LONGEST_WAIT = 300.0  # so that one wrong header does not stop us for days
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 8.0


class RequestError(Exception):
    """What Kubernetes's and OpenStack's failures share. With no status there was no answer."""

    status: int | None
    retry_after = 0.0

    @property
    def throttled(self) -> bool:
        return self.status == HTTPStatus.TOO_MANY_REQUESTS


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


def waiting_as_told(request: Callable[[], T], patience: float) -> T:
    """Repeat it after each 429, but raise at once if the waits would add up to more than `patience` seconds."""
    pause = _FIRST_PAUSE
    while True:
        try:
            return request()
        except RequestError as error:
            # Our own pause grows, since many limits count the requests that they turn away.
            seconds = max(error.retry_after, pause)
            if not error.throttled or seconds > patience:
                raise
            LOG.debug("Waiting %g s after %s", seconds, error)
        patience -= seconds
        pause = min(2 * pause, _LONGEST_PAUSE)
        time.sleep(seconds + random.uniform(0, _FIRST_PAUSE / 2))  # not all at the same instant
