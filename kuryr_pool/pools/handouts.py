"""Check in Neutron, between audits, the ports that cannot wait for one: those that pods have just got, and gateways."""

import math
from collections import deque
from collections.abc import Callable

from kuryr_pool.neutron.limits import IDS_A_CALL, PAGE_SIZE
from kuryr_pool.neutron.ports import NeutronPort
from kuryr_pool.pools.dependencies import CLUSTER, Dependencies
from kuryr_pool.pools.exposure import Exposure
from kuryr_pool.pools.mending import Mender
from kuryr_pool.pools.view import BookView

_POD_STARTS_WITHIN = 3.0
_LEAST_GAP = 10.0
_IDLE_GAP = 20.0  # for the gateways alone
_GATEWAYS_A_TURN = IDS_A_CALL // 2


class HandoutCheck:
    """One list of ports and one of floating IPs serve all the pods of ten seconds. The gateways take turns in it."""

    def __init__(self, deps: Dependencies, mender: Mender, exposure: Exposure, audit: Callable[[], None]) -> None:
        self._deps = deps
        self._mender = mender
        self._exposure = exposure
        self._audit = audit
        self._tried = -math.inf
        self._next_gateways: deque[str] = deque()
        self._down: set[str] = set()  # the gateways that were not ACTIVE, or not there, at their last turn
        self.queue = deps.queue("handouts", self._check)

    def plan(self, book: BookView) -> None:
        if book.handouts and book.cluster.surveyed:
            self.queue.add(CLUSTER, max(_POD_STARTS_WITHIN, self._tried + _LEAST_GAP - book.now))
        elif book.gateway and book.cluster.surveyed:
            self.queue.add(CLUSTER, _IDLE_GAP)

    def _check(self, _: str) -> None:
        ledger = self._deps.ledger
        began = ledger.clock()
        if began < self._tried + _LEAST_GAP:
            self.queue.add(CLUSTER, self._tried + _LEAST_GAP - began)
            return
        handed_out = {view.node: set(view.handouts) for view in ledger.read_all() if view.handouts}
        port_ids, gateways = {port_id for port_ids in handed_out.values() for port_id in port_ids}, self._gateways()
        if port_ids or gateways:
            ports = self._read(port_ids | gateways)
            self._tried = began  # Only now: a retry that waited out the gap would pass for a success.
            self._mender.mend_some(ports, began)
            self._note_gateways(gateways, ports)
            self.queue.add(CLUSTER, _IDLE_GAP)
        if port_ids:
            self._exposure.check(port_ids)
        for node in filter(ledger.has, handed_out):
            with ledger.edit(node) as book:
                book.handouts_checked(handed_out[node])

    def _gateways(self) -> set[str]:
        if not self._next_gateways:
            self._next_gateways.extend(book.gateway.id for book in self._deps.ledger.read_all() if book.gateway)
            self._down.intersection_update(self._next_gateways)
        return {self._next_gateways.popleft() for _ in range(min(_GATEWAYS_A_TURN, len(self._next_gateways)))}

    def _note_gateways(self, asked: set[str], ports: list[NeutronPort]) -> None:
        """Only an audit can tell why one is gone or DOWN. A machine that stays off causes one, and no more."""
        down = asked.difference(port.id for port in ports if port.active)
        suspects, self._down = down - self._down, (self._down - asked) | down
        if any(map(self._deps.ledger.node_of, suspects)):
            self._audit()

    def _read(self, port_ids: set[str]) -> list[NeutronPort]:
        """By id, unless it takes fewer calls to list all that are ours."""
        ports = self._deps.cloud.ports
        if math.ceil(len(port_ids) / IDS_A_CALL) > math.ceil(self._deps.ledger.port_count / PAGE_SIZE):
            return [port for port in ports.ours() if port.id in port_ids]
        return list(ports.by_id(port_ids).values())
