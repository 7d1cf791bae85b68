"""Ask the cloud without making the operator wait for one that hangs."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from typing import TypeVar

import msgspec

from kuryr_pool.management.leader import Leader
from kuryr_pool.management.protocol import Steps
from kuryr_pool.management.results import Named
from kuryr_pool.model.names import ID
from kuryr_pool.neutron.errors import NeutronError, NoAnswerError

T = TypeVar("T")
N = TypeVar("N", bound=Named)
_NAMES_WITHIN, _NAMES_HOLD = 2.0, 60.0
_MOST_NAMES = 30


def from_cloud(leader: Leader, question: Callable[[], T], patience: float) -> Steps[T]:
    """Raises what the question does, or NeutronError."""
    answer, deadline = leader.errand(question), leader.clock() + patience
    try:
        while not answer.done():
            if leader.clock() > deadline:
                raise NoAnswerError(f"Neutron or Keystone has not answered in {patience:g} s")
            yield ""
        return answer.result()
    finally:
        answer.cancel()


def named(leader: Leader, result: N) -> Steps[N]:
    """Add the names that can be had in time."""
    mentioned = set(ID.findall(msgspec.json.encode(result).decode()))
    collections = {one: kind for one, kind in leader.collections().items() if one in mentioned}
    due = leader.names.due(collections, _NAMES_HOLD)
    if len(due) > _MOST_NAMES:  # A project's takes a call of its own. The rest are read in the background.
        due = dict(itertools.islice(leader.names.due(collections, math.inf).items(), _MOST_NAMES))
    if due:
        with contextlib.suppress(NeutronError):
            yield from from_cloud(leader, functools.partial(leader.names.read, due), _NAMES_WITHIN)
    names = leader.names.of(collections)
    return dataclasses.replace(result, names=names) if names else result
