"""The workers around the books, and the planning that gives them their keys."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from kuryr_pool.drivers.profiles import Profiles
from kuryr_pool.history.journal import Journal
from kuryr_pool.pools.audit import Auditor
from kuryr_pool.pools.dependencies import Dependencies
from kuryr_pool.pools.exposure import Exposure, Placements
from kuryr_pool.pools.handouts import HandoutCheck
from kuryr_pool.pools.mending import Mender
from kuryr_pool.pools.naming import Namer
from kuryr_pool.pools.publish import Publisher
from kuryr_pool.pools.readiness import ReadinessPoller
from kuryr_pool.pools.recycle import Recycler
from kuryr_pool.pools.refill import Refiller
from kuryr_pool.pools.retire import Retirer
from kuryr_pool.pools.room_reader import RoomReader
from kuryr_pool.pools.supply import Supply
from kuryr_pool.pools.survey import Survey
from kuryr_pool.pools.tidying import tidy
from kuryr_pool.pools.view import BookView
from kuryr_pool.runtime.queue import WorkQueue

_PLAN_DELAY = 0.05  # gathers a burst's changes into one plan, and keeps planning out of a pod's way


class Worker(Protocol):
    """It reads the state anew when a key's turn comes, so start-up, a missed event and a retry take one path."""

    @property
    def queue(self) -> WorkQueue[Any]: ...

    def plan(self, book: BookView) -> None:
        """Put on the queue what is due for this book, and when."""


class Workers:
    def __init__(
        self,
        deps: Dependencies,
        profiles: Profiles,
        others: Sequence[Worker],
        learn_subnets: Callable[[], None],
        prepare_gateways: Callable[[], None],
        journal: Journal,
        on_survey: Callable[[Survey], None],
        placements: Placements,
    ) -> None:
        self._ledger = deps.ledger
        self.room_reader = RoomReader(deps, profiles.default)
        supply = Supply(deps, self.room_reader.rooms)
        refiller = Refiller(deps, self.room_reader.rooms, supply, audit_soon=lambda: self.auditor.soon())
        self.refills = refiller.queue
        self.mender = mender = Mender(deps, supply)
        exposure = Exposure(deps, placements)
        self.auditor: Auditor = Auditor(
            deps, profiles, mender, exposure, refiller.room_was_made, learn_subnets, prepare_gateways, on_survey
        )
        self.publisher = Publisher(deps, journal)
        self._workers: list[Worker] = [
            *others,
            refiller,
            Retirer(deps, self.room_reader.rooms, on_deleted=refiller.room_was_made),
            self.auditor,
            HandoutCheck(deps, mender, exposure, self.auditor.next),
            Recycler(deps, exposure),
            ReadinessPoller(deps),
            Namer(deps),
            self.publisher,
            self.room_reader,
        ]
        self._plans: WorkQueue[str] = deps.queue("plan", self._plan)
        self.queues: list[WorkQueue[Any]] = [self._plans, *(worker.queue for worker in self._workers)]
        deps.ledger.subscribe_to_books(lambda node, at_once: self._plans.add(node, 0.0 if at_once else _PLAN_DELAY))

    def _plan(self, node: str) -> None:
        if not self._ledger.has(node):
            return
        with self._ledger.edit(node, replan=False) as book:
            due = tidy(book)
            for worker in self._workers:
                worker.plan(book)
            if due < math.inf:
                self._plans.add(node, due - book.now)
