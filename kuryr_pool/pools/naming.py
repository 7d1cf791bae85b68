"""Name held ports after their pods or claims. It is the least urgent work, and a short-lived pod causes none."""

import math
from collections.abc import Iterator

from kuryr_pool.model.cluster import Pod
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.pools.dependencies import BY_ID, Dependencies
from kuryr_pool.pools.proofs import Recorded
from kuryr_pool.pools.record import Record, State
from kuryr_pool.pools.view import BookView

_LONGEST_NAME = 255
_POD_STARTS_WITHIN = 3.0
_BETWEEN_RENAMES = 1.0  # in the whole cluster


def held_name(pod: Pod, interface: str) -> str:
    """NAMESPACE/POD/INTERFACE. A namespace has no colon, so this never begins as a gateway's name does."""
    room = _LONGEST_NAME - len(pod.namespace) - len(interface) - 2
    # Generated names differ at their end.
    name = pod.name if len(pod.name) <= room else f"{pod.name[: room - 21]}~{pod.name[-20:]}"
    return f"{pod.namespace}/{name}/{interface}"


class Namer:
    def __init__(self, deps: Dependencies) -> None:
        self._deps = deps
        self._turns: dict[str, float] = {}  # by node, when it may rename a port that an earlier release named
        self._last_turn = -math.inf
        self.queue = deps.queue("name", self._name_one, deps.share_of_calls(1 / 8))

    def plan(self, book: BookView) -> None:
        if due := [when for when, _, _ in self._unnamed(book)]:
            self.queue.add(book.node, min(due) - book.now)

    def _unnamed(self, book: BookView) -> Iterator[tuple[float, Record, str]]:
        deps = self._deps
        for record in book.claimed if book.cluster.surveyed else ():
            for claim in deps.claims.by(BY_ID, record.claim):
                if record.name != claim.port_name and claim.status.port_id == record.id:
                    yield record.since + _POD_STARTS_WITHIN, record, claim.port_name
        if deps.settings.kubernetes.port_debug and book.cluster.surveyed and not book.refills:
            for record in (one for one in book.in_state(State.HELD) if not one.claim):
                pod = deps.pods.get(min(record.holders))
                interface = next((vif.name for vif in pod.vifs if vif.port_id == record.id), None) if pod else None
                if pod and interface and record.name != (name := held_name(pod, interface)):
                    due = record.since + book.cluster.settings.ports_pool_update_frequency
                    yield max(due, self._turn(book, due)) if record.name == pod.name else due, record, name

    def _turn(self, book: BookView, earliest: float) -> float:
        """After an upgrade every held port has its pod's bare name, so the nodes take turns to rename them."""
        if book.node not in self._turns:
            self._last_turn = max(self._last_turn + _BETWEEN_RENAMES, earliest, book.now)
            self._turns[book.node] = self._last_turn
        return self._turns[book.node]

    def _name_one(self, node: str) -> None:
        with self._deps.ledger.read(node) as view:
            due = [(record, name) for when, record, name in self._unnamed(view) if when <= view.now]
            if not due:
                self.plan(view)
        if not due:
            return
        record, name = due[0]
        try:
            self._deps.cloud.ports.update(record.port.id, {"name": name}, Recorded(self._deps, node, record.port.id))
        except NeutronError as error:
            if not error.refused_for_good:
                raise
        with self._deps.ledger.edit(node) as book:
            book.named(record.id, name)
            if self._turns.get(node, math.inf) <= book.now:
                del self._turns[node]
