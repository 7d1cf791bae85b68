"""Check ports in Neutron soon after pods have got them: someone may have changed one while it was idle."""

import math
from collections.abc import Collection

from kuryr_pool.neutron.floating_ips import FloatingIp
from kuryr_pool.neutron.ports import NeutronPort
from kuryr_pool.pools.book import Book
from kuryr_pool.pools.dependencies import CLUSTER, Dependencies
from kuryr_pool.pools.mending import Mender
from kuryr_pool.pools.record import State

_POD_STARTS_WITHIN = 3.0
_LEAST_GAP = 10.0


class HandoutCheck:
    """It asks only what has changed, so two calls cover all ports, the idle ones too."""

    def __init__(self, deps: Dependencies, mender: Mender) -> None:
        self._deps = deps
        self._mender = mender
        # The newest stamps that we have acted on. They are Neutron's, so our own clock does not matter.
        self._newest_port = self._newest_floating_ip = 0.0
        self._tried = -math.inf
        self.last_check = -math.inf  # when the last one began that ended well
        self.queue = deps.queue("handouts", self._check)

    def plan(self, book: Book) -> None:
        if book.handouts_unchecked and self._deps.ledger.surveyed:
            self.queue.add(CLUSTER, max(_POD_STARTS_WITHIN, self._tried + _LEAST_GAP - book.now))

    def audited(self, ports: Collection[NeutronPort], floating_ips: Collection[FloatingIp]) -> None:
        self._newest_port = max([self._newest_port, *(port.updated for port in ports)])
        self._newest_floating_ip = max([self._newest_floating_ip, *(one.updated for one in floating_ips)])

    def _check(self, _: str) -> None:
        ledger, cloud = self._deps.ledger, self._deps.cloud
        began = ledger.clock()
        if not any([book.handouts_unchecked for book in ledger.books()]):  # noqa: C419 - the loop must not end early
            return
        if began < self._tried + _LEAST_GAP:
            self.queue.add(CLUSTER, self._tried + _LEAST_GAP - began)
            return
        self._tried = began
        ports = cloud.ports.ours_changed(self._newest_port)
        self._mender.mend_changed(ports, began)
        floating_ips = cloud.floating_ips.changed(self._newest_floating_ip)
        self._mender.mend_floating_ips(floating_ips)
        self.audited(ports, floating_ips)
        self.last_check = began
        changed = {port.id for port in ports}
        for book in ledger.books():
            if book.handouts_unchecked:
                held = book.in_state(State.HELD)
                book.handouts_unchecked = any(record.since >= began for record in held)
                # A true answer has the newest port at least. After any other, the audit must show no patience.
                for record in held if ports else ():
                    record.unchecked &= record.since >= began or record.port.id in changed
                self.plan(book)
