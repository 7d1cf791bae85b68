"""A book's records, with the states that each may pass through."""

import secrets
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from kuryr_pool.model.claim import ClaimId
from kuryr_pool.model.port import PoolKey
from kuryr_pool.pools.index import PortIndex
from kuryr_pool.pools.record import Purpose, Record, State

# A pod's annotation outranks our books, so any port can become held.
_NEXT = {
    State.CREATING: {State.AVAILABLE, State.HELD, State.RECYCLABLE},
    State.AVAILABLE: {State.HELD, State.RECYCLABLE},
    State.HELD: {State.RECYCLABLE},
    State.RECYCLABLE: {State.CREATING, State.HELD},
}


class IllegalTransitionError(Exception):
    """A fault in the program."""


class RecordTable(Mapping[str, Record]):
    """By port id. Only the book has this; others see it as a Mapping."""

    def __init__(self, node: str, index: PortIndex) -> None:
        self._node = node
        self._index = index
        self._records: dict[str, Record] = {}
        self._in_state: dict[State, dict[str, None]] = {state: {} for state in State}  # pods' ports, longest first
        self._gateway_id: str | None = None
        self._claimed: dict[str, None] = {}

    def __getitem__(self, port_id: str) -> Record:
        return self._records[port_id]

    def __iter__(self) -> Iterator[str]:
        return iter(self._records)

    def __len__(self) -> int:
        return len(self._records)

    def __contains__(self, port_id: object) -> bool:
        return port_id in self._records

    @property
    def gateway(self) -> Record | None:
        return self._records[self._gateway_id] if self._gateway_id else None

    @property
    def claimed(self) -> list[Record]:
        return [self._records[port_id] for port_id in self._claimed]

    def in_state(self, *states: State, pool: PoolKey | None = None) -> list[Record]:
        found = [self._records[port_id] for state in states for port_id in self._in_state[state]]
        return found if pool is None else [record for record in found if record.is_of(pool)]

    def add(self, record: Record) -> None:
        if record.id in self._records or (record.purpose is Purpose.GATEWAY and self._gateway_id):
            raise IllegalTransitionError(f"port {record.id} cannot be added to the book of {self._node}")
        self._records[record.id] = record
        self._index.add(self._node, record.id, record.port)
        if record.purpose is Purpose.GATEWAY:
            self._gateway_id = record.id
        else:
            self._in_state[record.state][record.id] = None
        if record.claim:
            self.claim(record.id, record.claim)

    def claim(self, port_id: str, claim: ClaimId) -> None:
        self.change(port_id, purpose=Purpose.CLAIMED, claim=claim)
        self._claimed[port_id] = None
        self._index.add_key(claim, port_id)

    def remove(self, port_id: str) -> None:
        record = self._records.pop(port_id)
        self._index.remove(self._node, port_id, record.port)
        self._in_state[record.state].pop(port_id, None)
        if record.claim:
            del self._claimed[port_id]
            self._index.remove_key(record.claim, port_id)
        if port_id == self._gateway_id:
            self._gateway_id = None

    def change(self, port_id: str, **changes: Any) -> None:
        """Anything but its state, its claim, its MAC and its IP addresses."""
        self._records[port_id] = replace(self._records[port_id], **changes)

    def move(self, port_id: str, state: State, now: float, **changes: Any) -> None:
        record = self._records[port_id]
        if record.purpose is Purpose.GATEWAY or state not in _NEXT[record.state]:
            raise IllegalTransitionError(f"port {port_id} cannot go from {record.state.name} to {state.name}")
        del self._in_state[record.state][port_id]
        self._in_state[state][port_id] = None
        release = secrets.token_hex(6) if state is State.RECYCLABLE else None
        entered = {"state": state, "since": now, "rests_until": now, "release": release, "surplus": False}
        self.change(port_id, **(entered | changes))
