"""One copy in memory of a value that many objects have, as a workload's pods have their labels."""

import functools
from collections.abc import Hashable
from typing import TypeVar, cast

T = TypeVar("T", bound=Hashable)


def shared(value: T) -> T:
    """Return an equal value that is in memory already, if there is one."""
    return cast(T, _first_seen(value))


@functools.lru_cache(maxsize=16384, typed=True)
def _first_seen(value: Hashable) -> Hashable:
    return value
