"""Which address is in which PeerSet: as it should be, and as it may still be stored."""

import itertools
from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple, TypeVar

from kuryr_pool.model.addresses import IpAddress
from kuryr_pool.model.peer_set import MOST_MEMBERS, Member, PeerSet, peer_set_name

K = TypeVar("K")


class Entry(NamedTuple):
    group: str
    member: Member


class Membership:
    """An entry stays in the set that it first went into, so a change rewrites one set. The caller does the locking."""

    def __init__(self) -> None:
        self._of_holder: dict[Hashable, frozenset[Entry]] = {}
        self._holders: Counter[Entry] = Counter()  # two pods may show one address for a moment
        self._places: dict[Entry, str] = {}
        self._members: dict[str, set[Member]] = {}  # by the set's name, like the next two
        self._leaving: dict[str, set[IpAddress]] = {}
        self._being_removed: dict[str, set[IpAddress]] = {}
        self._full: dict[str, int] = {}  # by group: how many of its first sets are known to be full
        self._uses: Counter[IpAddress] = Counter()
        self.sizes: Counter[str] = Counter()  # of the answers, by their query's key

    def restore(self, stored: PeerSet) -> None:
        """Keep its entries in place for the holders to come. Then call `hold(stored.name, frozenset())`."""
        entries = frozenset(Entry(stored.group, member) for member in stored.members)
        for entry in entries:
            self._places.setdefault(entry, stored.name)
        self.hold(stored.name, entries)
        self._leaving[stored.name] = {member.address for member in stored.members}

    def hold(self, holder: Hashable, entries: frozenset[Entry]) -> tuple[set[str], set[str]]:
        """Make these the holder's entries. Return the names of the sets that gain, and of those that lose."""
        before = self._of_holder.pop(holder, frozenset())
        if entries:
            self._of_holder[holder] = entries
        lost = {name for entry in before - entries if (name := self._remove(entry))}
        return {name for entry in sorted(entries - before, key=_order) if (name := self._add(entry))}, lost

    def lists(self, address: IpAddress) -> bool:
        """Whether a set should have it, or a stored one still may."""
        on_the_way = itertools.chain(self._leaving.values(), self._being_removed.values())
        return address in self._uses or any(address in addresses for addresses in on_the_way)

    def write_began(self, name: str) -> frozenset[Member]:
        """Return what is to be stored."""
        if leaving := self._leaving.pop(name, None):
            self._being_removed.setdefault(name, set()).update(leaving)
        return frozenset(self._members.get(name, ()))

    def was_stored(self, name: str, members: frozenset[Member]) -> set[IpAddress]:
        """The set has these members since `write_began`. Return the addresses that have now left it for certain."""
        removed, present = self._being_removed.pop(name, set()), {member.address for member in members}
        if unwanted := present & removed - {member.address for member in self._members.get(name, ())}:
            self._being_removed[name] = unwanted
        return removed - present

    def _add(self, entry: Entry) -> str | None:
        self._holders[entry] += 1
        if self._holders[entry] > 1:
            return None
        name = self._places.get(entry) or self._first_with_room(entry.group)
        self._places[entry] = name
        self._members.setdefault(name, set()).add(entry.member)
        self._uses[entry.member.address] += 1
        self.sizes[entry.member.query] += 1
        return name

    def _first_with_room(self, group: str) -> str:
        number = self._full.pop(group, 0)
        while len(self._members.get(name := peer_set_name(group, number), ())) >= MOST_MEMBERS:
            number += 1
        if number:
            self._full[group] = number
        return name

    def _remove(self, entry: Entry) -> str | None:
        if _count_down(self._holders, entry):
            return None
        name = self._places.pop(entry)
        self._members[name].remove(entry.member)
        self._full.pop(entry.group, None)
        if not self._members[name]:
            del self._members[name]
        _count_down(self._uses, entry.member.address)
        _count_down(self.sizes, entry.member.query)
        self._leaving.setdefault(name, set()).add(entry.member.address)
        return name


def _order(entry: Entry) -> tuple[str, str, bytes, int]:
    return entry.group, entry.member.query, entry.member.address.packed, entry.member.port


def _count_down(counts: Counter[K], key: K) -> int:
    counts[key] -= 1
    return counts[key] or counts.pop(key)
