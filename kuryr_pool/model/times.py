"""Times as people write and read them, and as milliseconds since the epoch."""

import re
from datetime import UTC, datetime, timedelta

from kuryr_pool.model.holding import Period
from kuryr_pool.model.reading import FormatError

_EPOCH, _MILLISECOND = datetime.fromtimestamp(0, UTC), timedelta(milliseconds=1)
_UNITS = {"D": 86_400_000, "H": 3_600_000, "M": 60_000, "S": 1000}
_AGE_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)([DHMS])")
_RFC_3339 = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[-+][0-9]{2}:[0-9]{2})?")


def duration_in(text: str) -> int | None:
    """Read a length of time such as 1h30m, if it is one."""
    word = "".join(text.split()).upper()
    if not word or _AGE_PART.sub("", word):
        return None
    return round(sum(float(count) * _UNITS[unit] for count, unit in _AGE_PART.findall(word)))


def parse_time(text: str, now: int) -> Period:
    """Read RFC 3339, or an age such as 1h30m. Raises FormatError.

    A time with no fraction stands for its whole second, since logs and Kubernetes cut the fraction off.
    """
    word = text.strip().upper()
    if (age := duration_in(word)) is not None:
        return Period(max(0, now - age), max(0, now - age))
    if not (match := _RFC_3339.fullmatch(word)):
        raise FormatError(f"{text!r:.60} is not a time such as 2026-03-01T14:05:00Z, nor an age such as 90m or 2d")
    fraction, zone = match.groups()
    if not zone:
        raise FormatError(f"{text!r:.60} has no time zone: add Z for UTC, or an offset such as +02:00")
    try:
        then = max(0, (datetime.fromisoformat(word) - _EPOCH) // _MILLISECOND)
    except ValueError as error:
        raise FormatError(f"{text!r:.60} is not a time: {error}") from None
    return Period(then, then if fraction else then + 999)


def time_text(milliseconds: int) -> str:
    return (_EPOCH + milliseconds * _MILLISECOND).isoformat(timespec="milliseconds").replace("+00:00", "Z")
