"""Return released ports to their pools, in batches, once they have rested and their nodes have let go."""

import logging
import math
from collections.abc import Callable, Collection

from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.ports import NeutronPort
from kuryr_pool.pools import inspection
from kuryr_pool.pools.book import Book
from kuryr_pool.pools.dependencies import CLUSTER, Dependencies
from kuryr_pool.pools.proofs import ConfirmedFree
from kuryr_pool.pools.record import Record, State
from kuryr_pool.pools.tidying import room

LOG = logging.getLogger(__name__)

_LEAST_GAP = 1.0  # between batches, however many nodes have ports to return
_RETRY_ONE_PORT = 15.0


class Recycler:
    def __init__(self, deps: Dependencies, last_check: Callable[[], float]) -> None:
        """`last_check` tells when floating IPs were last read for another reason."""
        self._deps = deps
        self._last_check = last_check
        self._last_batch = -math.inf
        self.queue = deps.queue("recycle", self._recycle)

    def plan(self, book: Book) -> None:
        if (due := self._due(book)) < math.inf:
            self.queue.add(CLUSTER, due - book.now)

    def _due(self, book: Book) -> float:
        confirmed = _confirmed(book)
        if not confirmed:
            return math.inf
        due = wave_ends(book, [record.rests_until for record in confirmed])
        due = min([due, *(record.rests_until for record in confirmed if book.wanted(record.pool))])
        return max(due, self._last_batch + _LEAST_GAP)

    def _recycle(self, _: str) -> None:
        deps = self._deps
        batch: list[tuple[Record, str | None]] = []
        wait = math.inf
        for book in deps.ledger.books():
            wait = min(wait, self._due(book) - book.now)
            batch += [(record, record.release) for record in _confirmed(book) if record.rests_until <= book.now]
        if wait > 0:
            if wait < math.inf:
                self.queue.add(CLUSTER, wait)
            return
        ports = deps.cloud.ports.by_id([record.port.id for record, _ in batch])
        exposed = self._exposed([record for record, _ in batch])
        # A port that needs no update must not wait behind those that do.
        for record, release in sorted(batch, key=lambda entry: entry[0].name != deps.pooled_name):
            try:
                port = ports.get(record.port.id) or deps.cloud.ports.find(record.port.id)
                self._return(record, release, port, record.port.id in exposed)
            except NeutronError as error:
                if error.outage:
                    raise
                # The queue's back-off would hold up every other port too.
                LOG.warning("Cannot recycle port %s: %s", record.port.id, error)
                with deps.ledger.open(record.pool.node) as book:
                    record.rests_until = book.now + _RETRY_ONE_PORT
        # Only now: a retry that merely waited out the gap would pass for a success, and end the back-off.
        self._last_batch = deps.ledger.clock()
        self.queue.add(CLUSTER, _LEAST_GAP)  # for the ports that are still resting

    def _exposed(self, records: Collection[Record]) -> set[str]:
        """It takes two answers, since a port's release, to say that it has no floating IP."""
        floating_ips, checked = self._deps.cloud.floating_ips, self._last_check()
        exposed = floating_ips.exposed_among([record.port.id for record in records])
        doubted = {record.port.id for record in records if record.exposed or record.since >= checked}
        return exposed or floating_ips.exposed_among(doubted)

    def _return(self, record: Record, release: str | None, port: NeutronPort | None, exposed: bool) -> None:
        deps, node = self._deps, record.pool.node
        with deps.ledger.open(node) as book:
            if not _still_waiting(book, record, release):
                return
            if port is None or deps.cloud.ports.is_anothers(port):
                book.lose(record.port.id)
                return
            if exposed or inspection.beyond_repair(port, record):
                record.fault = "it has a floating IP" if exposed else "its addresses were changed"
                LOG.info("Replacing port %s: %s", port.id, record.fault)
                return
            if port.id in book.status.open_connections:
                LOG.info("Replacing port %s: its last pod left connections open", port.id)
                book.discard(record)
                return
            if room(book, book.pool(record.pool)) <= 0 and not book.policy.settings.halt_deletes:
                book.discard(record)
                return
        fault = None
        if repairs := inspection.repairs(port, record.pool.profile, deps.pooled_name):
            try:
                deps.cloud.ports.update(port.id, repairs, ConfirmedFree(deps, node, port))
            except NeutronError as error:
                if not error.refused_for_good:
                    raise
                fault = str(error)
        with deps.ledger.open(node) as book:
            if _still_waiting(book, record, release):
                record.fault, record.name, record.owner, record.exposed = fault, deps.pooled_name, None, False
                if not fault:
                    record.move(State.CREATING, book.now)


def wave_ends(book: Book, rested: list[float]) -> float:
    """While no pod waits, ports wait for the rest of their wave, so that it takes one call. But not for ever."""
    return min(max(rested), min(rested) + book.policy.settings.ports_pool_update_frequency)


def _confirmed(book: Book) -> list[Record]:
    return [one for one in book.in_state(State.RECYCLABLE) if book.is_free(one) and not one.doomed and not book.gone]


def _still_waiting(book: Book, record: Record, release: str | None) -> bool:
    return book.records.get(record.port.id) is record and record.release == release and not record.doomed
