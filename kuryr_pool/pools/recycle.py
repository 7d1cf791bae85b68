"""Return released ports to their pools, in batches, once they have rested and their nodes have let go."""

import logging
import math

from kuryr_pool.model.proof import UnprovenError
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.ports import NeutronPort
from kuryr_pool.pools.dependencies import CLUSTER, Dependencies
from kuryr_pool.pools.desired import desired_when_new, has_other_addresses
from kuryr_pool.pools.exposure import Exposure
from kuryr_pool.pools.proofs import ConfirmedFree
from kuryr_pool.pools.record import Record, State
from kuryr_pool.pools.shortfall import wave_ends
from kuryr_pool.pools.tidying import room
from kuryr_pool.pools.view import BookView

LOG = logging.getLogger(__name__)

_LEAST_GAP = 1.0  # between batches, however many nodes have ports to return
_RETRY_ONE_PORT = 15.0


class Recycler:
    def __init__(self, deps: Dependencies, exposure: Exposure) -> None:
        self._deps = deps
        self._exposure = exposure
        self._last_batch = -math.inf
        self.queue = deps.queue("recycle", self._recycle)

    def plan(self, book: BookView) -> None:
        if (due := self._due(book)) < math.inf:
            self.queue.add(CLUSTER, due - book.now)

    def _due(self, book: BookView) -> float:
        confirmed = _confirmed(book)
        if not confirmed:
            return math.inf
        due = wave_ends(book, [record.rests_until for record in confirmed])
        due = min([due, *(record.rests_until for record in confirmed if book.wanted(record.pool))])
        return max(due, self._last_batch + _LEAST_GAP)

    def _recycle(self, _: str) -> None:
        deps = self._deps
        batch: list[Record] = []
        wait = math.inf
        for view in deps.ledger.read_all():
            wait = min(wait, self._due(view) - view.now)
            batch += [record for record in _confirmed(view) if record.rests_until <= view.now]
        if wait > 0:
            if wait < math.inf:
                self.queue.add(CLUSTER, wait)
            return
        ports = deps.cloud.ports.by_id([record.id for record in batch])
        if batch:
            self._exposure.check_released([record.id for record in batch], max(record.since for record in batch))
        # A port that needs no update must not wait behind those that do.
        for record in sorted(batch, key=lambda record: record.name != deps.pooled_name):
            try:
                self._return(record, ports.get(record.id) or deps.cloud.ports.find(record.id))
            except (NeutronError, UnprovenError) as error:
                if isinstance(error, NeutronError) and error.outage:
                    raise
                # The queue's back-off would hold up every other port too.
                LOG.warning("Cannot recycle port %s: %s", record.id, error)
                with deps.ledger.edit(record.pool.node) as book:
                    book.recycling_failed(record.id, _RETRY_ONE_PORT)
        # Only now: a retry that merely waited out the gap would pass for a success, and end the back-off.
        self._last_batch = deps.ledger.clock()
        self.queue.add(CLUSTER, _LEAST_GAP)  # for the ports that are still resting

    def _return(self, listed: Record, port: NeutronPort | None) -> None:
        deps, node = self._deps, listed.pool.node
        with deps.ledger.edit(node) as book:
            record = book.records.get(listed.id)
            if record is None or record.release != listed.release or record.surplus or record.claim:
                return
            if port is None or deps.cloud.ports.is_anothers(port):
                book.lost(record.id)
                return
            flaws = {
                "a floating IP leads to it": record.exposed,
                "its addresses were changed": has_other_addresses(port, record.port),
                "its last pod left connections open": record.id in book.status.open_connections,
            }
            flaw = next((flaw for flaw, shown in flaws.items() if shown), None)
            if flaw or (room(book, book.pool(record.pool)) <= 0 and not book.cluster.settings.halt_deletes):
                LOG.info("Not recycling port %s: %s", port.id, flaw or "its pool is full")
                book.discard(record.id)
                return
            repairs = desired_when_new(book, record.pool, record.purpose, deps.pooled_name).repairs(port)
        try:
            if repairs:
                deps.cloud.ports.update(port.id, repairs, ConfirmedFree(deps, node, port))
        except NeutronError as error:
            if not error.refused_for_good:
                raise
            LOG.warning("Not recycling port %s: %s", port.id, error)
            with deps.ledger.edit(node) as book:
                book.discard(port.id)
            return
        with deps.ledger.edit(node) as book:
            book.recycled(port.id, listed.release, deps.pooled_name)


def _confirmed(book: BookView) -> list[Record]:
    records = () if book.machine.gone else book.in_state(State.RECYCLABLE)
    return [record for record in records if book.is_free(record) and not (record.surplus or record.claim)]
