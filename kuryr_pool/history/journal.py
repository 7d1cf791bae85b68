"""The holdings that are in no page yet: present ones, and those that have just ended. It does no I/O.

Each write of a node's inventory carries the node's share, as a note, so a crash loses only what came after that write.
"""

import itertools
import math
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from kuryr_pool.model.holding import VERSION, Holding, Note, Period, merged

# Each pod saves up a part of a write, and writes that are made for the history's sake are paid from that.
_PODS_A_WRITE = 12
_MOST_SAVINGS = 6 * _PODS_A_WRITE
_PODS_A_BATCH = 50
_AWAITS_A_WRITE = 25_000  # longer than a busy node's inventory goes without one
# A burst is over when so many pods have ended, and no young one is left whose release would bring a write.
_BURST, _YOUNG = 5, 60_000
# While no page can be written:
_MOST_ENDED_ON_A_NODE, _MOST_ENDED, _MOST_HANDOVERS = 500, 20_000, 20


@dataclass(slots=True)
class _Node:
    held: dict[str, tuple[Holding, ...]] = field(default_factory=dict)  # by the pod's key
    ended: list[Holding] = field(default_factory=list)
    lost: Period | None = None
    changes: int = 0
    burst: int = 0  # the pods that have ended since the last one was over


class Draft(NamedTuple):
    """A note on its way into an inventory."""

    node: str
    note: Note
    changes: int


class Batch(NamedTuple):
    """What is on its way into a page."""

    holdings: list[Holding]
    gaps: list[Period]
    until: int  # all that ended earlier is here, or in a page
    complete_until: int


class Journal:
    def __init__(self, wall_clock: Callable[[], float]) -> None:
        self._wall_clock = wall_clock
        self._lock = threading.Lock()
        self._nodes: dict[str, _Node] = {}
        self._unnoted: dict[str, int] = {}  # by node, the time of its oldest change that is not stored
        self._hurried: dict[str, int] = {}  # by node, the changes for whose sake its inventory is to be written
        self._calm: set[str] = set()  # the nodes on which a burst is over
        self._savings = _MOST_SAVINGS  # in pods
        self._ended_count = 0
        self._pods_ended = 0  # since the last page was written
        self._last_page = 0
        self._began = self.now()
        self._handovers = [Period(0, self._began)]  # the gaps between leaders that are in no page, oldest first

    def now(self) -> int:
        return int(self._wall_clock() * 1000)

    # What the last leader left

    def restore(self, notes: Mapping[str, Note | None], key_of: Callable[[Holding], str | None]) -> list[Holding]:
        """Take in each inventory's note, and return the holdings that have ended unseen.

        `key_of` gives the key of a holding's pod, if that still has the port.
        """
        readable, unseen, now = [note for note in notes.values() if note], [], self.now()
        complete_until = min(now, max((note.complete_until for note in readable), default=0))
        # A note that was written before the pages had been read has a wider form of a gap than later ones.
        earlier = {gap.until: gap for gap in sorted(gap for note in readable for gap in note.handovers)}
        handovers = sorted([*earlier.values(), Period(complete_until, now)], key=lambda gap: gap.until)
        with self._lock:
            self._began, self._handovers = now, handovers
            self._last_page = max((note.last_page for note in readable), default=0)
        for name, note in notes.items():
            node, ended = _Node(lost=note.lost if note else Period(0, now)), []
            last_known = min(max(note.written, complete_until), now) if note else 0
            for holding in note.holdings if note else ():
                if holding.ended is not None:
                    node.ended.append(holding)
                elif key := key_of(holding):
                    node.held[key] = (*node.held.get(key, ()), holding)
                else:
                    ended.append(replace(holding, ended=max(now, holding.began), ended_after=last_known))
            node.ended += ended
            unseen += ended
            with self._lock:
                self._nodes[name] = node
                self._ended_count += len(node.ended)
                if ended:
                    self._changed(name, now)
                if note is None:  # or every later leader would take it for lost again
                    self._hurried[name] = node.changes
        return unseen

    def pages_read(self, until: int, complete_until: int, last_filed: Iterable[Holding]) -> None:
        """The pages have all that ended before `until`, and their writer missed nothing before `complete_until`."""
        identities = {holding.identity for holding in last_filed}
        with self._lock:
            self._drop(lambda holding: (holding.ended or 0) < until or holding.identity in identities)
            self._handovers = [
                Period(max(gap.since, min(complete_until, gap.until)), gap.until)
                for gap in self._handovers
                if gap.until >= until or gap.until == self._began
            ]
            for node in self._nodes.values():
                node.ended = [self._narrowed(holding, complete_until) for holding in node.ended]
                if node.lost and node.lost.until < min(until, self._began):
                    node.lost = None

    def _narrowed(self, holding: Holding, still_held_at: int) -> Holding:
        if holding.ended == self._began and holding.ended_after is not None and still_held_at <= self._began:
            return replace(holding, ended_after=max(holding.ended_after, still_held_at))
        return holding

    # Pods

    def held_by(self, node: str, pod: str) -> tuple[Holding, ...]:
        found = self._nodes.get(node)
        return found.held.get(pod, ()) if found else ()

    def took(self, name: str, pod: str, holdings: Iterable[Holding]) -> None:
        with self._lock:
            node = self._nodes.setdefault(name, _Node())
            if pod not in node.held:
                self._savings = min(self._savings + 1, _MOST_SAVINGS)
            self._calm.discard(name)
            for holding in holdings:
                node.held[pod] = (*node.held.get(pod, ()), holding)
                self._changed(name, holding.began_by or holding.began)

    def claimed(self, name: str, pod: str, port_id: str, claim: str) -> bool:
        """A running pod's port has become a claim's. Return whether that is news."""
        with self._lock:
            held = self.held_by(name, pod)
            named = tuple(replace(one, claim=claim) if one.port == port_id else one for one in held)
            if named != held:
                self._nodes[name].held[pod] = named
                self._changed(name, self.now())
            return named != held

    def released(self, name: str, pod: str, holdings: Iterable[Holding], others_wait: bool) -> list[Holding]:
        """Return them as they have ended."""
        with self._lock:
            node, now = self._nodes.setdefault(name, _Node()), self.now()
            held, given_up = node.held.pop(pod, ()), set(holdings)
            if kept := tuple(one for one in held if one not in given_up):
                node.held[pod] = kept
            ended = [replace(one, ended=max(now, one.began)) for one in held if one in given_up]
            node.ended += ended
            self._ended_count += len(ended)
            self._pods_ended += 1
            self._changed(name, now)
            young = (one for group in node.held.values() for one in group if one.began > now - _YOUNG)
            node.burst += 1
            if node.burst >= _BURST and not others_wait and not any(young):
                node.burst = 0
                self._calm.add(name)
            for _ in ended:
                if len(node.ended) > _MOST_ENDED_ON_A_NODE or self._ended_count > _MOST_ENDED:
                    self._lose_oldest(node, now)
        return ended

    def _lose_oldest(self, node: _Node, now: int) -> None:
        began = node.ended.pop(0).began
        self._ended_count -= 1
        node.lost = Period(min(began, node.lost.since) if node.lost else began, now)

    def _changed(self, name: str, when: int) -> None:
        self._nodes[name].changes += 1
        self._unnoted.setdefault(name, when)

    # Inventories

    def hurry(self) -> tuple[list[str], float]:
        """Spend the savings on nodes whose changes no write has carried for long.

        Return those nodes, and the seconds until there may be more.
        """
        with self._lock:
            now, chosen, next_look = self.now(), list[str](), math.inf
            for name, since in self._unnoted.items():
                if self._savings < _PODS_A_WRITE:
                    return chosen, math.inf
                wait = since + _AWAITS_A_WRITE - now
                if wait <= 0 and name not in self._hurried:
                    self._savings -= _PODS_A_WRITE
                    self._hurried[name] = self._nodes[name].changes
                    chosen.append(name)
                next_look = min(next_look, (wait if wait > 0 else _AWAITS_A_WRITE) + 1)
            return chosen, next_look / 1000

    def wants_a_write(self, name: str, stopping: bool) -> bool:
        return name in self._hurried or (stopping and name in self._unnoted)

    @property
    def is_noted(self) -> bool:
        return not self._unnoted

    def draft(self, name: str) -> Draft:
        with self._lock:
            node, now = self._nodes.get(name) or _Node(), self.now()
            oldest, latest = self._handovers[:-_MOST_HANDOVERS], self._handovers[-_MOST_HANDOVERS:]
            note = Note(
                version=VERSION,
                written=now,
                complete_until=self._noted_until(now, besides=name),
                last_page=self._last_page,
                holdings=[*node.ended, *itertools.chain.from_iterable(node.held.values())],
                lost=_spanning(filter(None, (node.lost, *oldest))),
                handovers=latest,
            )
            return Draft(name, note, node.changes)

    def noted(self, draft: Draft) -> None:
        with self._lock:
            if self._hurried.get(draft.node, math.inf) <= draft.changes:
                del self._hurried[draft.node]
            self._unnoted.pop(draft.node, None)
            if (node := self._nodes.get(draft.node)) and node.changes != draft.changes:
                self._unnoted[draft.node] = draft.note.written
            else:
                self._calm.discard(draft.node)

    def node_is_gone(self, name: str) -> None:
        """It has no inventory any more, so only a page can keep what is left of it."""
        with self._lock:
            self._hurried.pop(name, None)
            self._unnoted.pop(name, None)
            if (node := self._nodes.get(name)) and not (node.held or node.ended or node.lost):
                del self._nodes[name]

    def _noted_until(self, now: int, besides: str | None = None) -> int:
        return min((since for name, since in self._unnoted.items() if name != besides), default=now)

    # Pages

    @property
    def last_page(self) -> int:
        return self._last_page

    @property
    def has_a_batch(self) -> bool:
        """Whether a page is worth a write: there is much for it, or the end of a burst that no note has."""
        crowded = self._ended_count >= _MOST_ENDED_ON_A_NODE // 2 or len(self._handovers) >= _MOST_HANDOVERS
        return crowded or self._pods_ended >= _PODS_A_BATCH or (bool(self._calm) and self._savings >= _PODS_A_WRITE)

    def has_unfiled(self, name: str) -> bool:
        node = self._nodes.get(name)
        return bool(node and (node.ended or node.lost))

    def batch(self, most: int) -> Batch:
        """Return the holdings that ended first."""
        with self._lock:
            now, gaps = self.now(), self._gaps()
            ended = [holding for node in self._nodes.values() for holding in node.ended]
            complete_until = self._noted_until(now)
        ended.sort(key=lambda holding: holding.ended or 0)
        until = (ended[most - 1].ended or 0) if len(ended) > most else now
        return Batch(ended[:most], gaps, until, complete_until)

    def filed(self, batch: Batch, page: int) -> None:
        identities = {holding.identity for holding in batch.holdings}
        with self._lock:
            self._last_page, self._handovers = page, []
            self._savings = max(0, self._savings - _PODS_A_WRITE)
            self._drop(lambda holding: holding.identity in identities)
            self._pods_ended = self._ended_count
            self._calm = {name for name in self._calm if name in self._nodes and self._nodes[name].ended}
            for node in self._nodes.values():
                if node.lost and any(_spanning([gap, node.lost]) == gap for gap in batch.gaps):
                    node.lost = None

    def _drop(self, is_filed: Callable[[Holding], bool]) -> None:
        for node in self._nodes.values():
            if node.ended:
                node.ended = list(itertools.filterfalse(is_filed, node.ended))
        self._ended_count = sum(len(node.ended) for node in self._nodes.values())

    # Questions

    def contents(self) -> tuple[list[Holding], list[Period]]:
        """Return its holdings and its gaps."""
        with self._lock:
            groups = [group for node in self._nodes.values() for group in (tuple(node.ended), *node.held.values())]
            gaps = self._gaps()
        return list(itertools.chain.from_iterable(groups)), gaps

    def _gaps(self) -> list[Period]:
        return merged(filter(None, (*self._handovers, *(node.lost for node in self._nodes.values()))))


def _spanning(periods: Iterable[Period]) -> Period | None:
    joined = merged(periods)
    return Period(joined[0].since, joined[-1].until) if joined else None
