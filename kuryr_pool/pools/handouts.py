"""Check ports in Neutron soon after pods have got them: someone may have changed one while it was idle."""

import math

from kuryr_pool.neutron.limits import IDS_A_CALL, PAGE_SIZE
from kuryr_pool.neutron.ports import NeutronPort
from kuryr_pool.pools.dependencies import CLUSTER, Dependencies
from kuryr_pool.pools.exposure import Exposure
from kuryr_pool.pools.mending import Mender
from kuryr_pool.pools.view import BookView

_POD_STARTS_WITHIN = 3.0
_LEAST_GAP = 10.0


class HandoutCheck:
    """One list of ports and one of floating IPs serve all the pods of ten seconds."""

    def __init__(self, deps: Dependencies, mender: Mender, exposure: Exposure) -> None:
        self._deps = deps
        self._mender = mender
        self._exposure = exposure
        self._tried = -math.inf
        self.queue = deps.queue("handouts", self._check)

    def plan(self, book: BookView) -> None:
        if book.handouts and book.cluster.surveyed:
            self.queue.add(CLUSTER, max(_POD_STARTS_WITHIN, self._tried + _LEAST_GAP - book.now))

    def _check(self, _: str) -> None:
        ledger = self._deps.ledger
        began = ledger.clock()
        if began < self._tried + _LEAST_GAP:
            self.queue.add(CLUSTER, self._tried + _LEAST_GAP - began)
            return
        handed_out = {view.node: set(view.handouts) for view in ledger.read_all() if view.handouts}
        if port_ids := {port_id for port_ids in handed_out.values() for port_id in port_ids}:
            self._tried = began
            self._mender.mend_some(self._read(port_ids), began)
            self._exposure.check(port_ids)
        for node in filter(ledger.has, handed_out):
            with ledger.edit(node) as book:
                book.handouts_checked(handed_out[node])

    def _read(self, port_ids: set[str]) -> list[NeutronPort]:
        """By id, unless it takes fewer calls to list all that are ours."""
        ports = self._deps.cloud.ports
        if math.ceil(len(port_ids) / IDS_A_CALL) > math.ceil(self._deps.ledger.port_count / PAGE_SIZE):
            return [port for port in ports.ours() if port.id in port_ids]
        return list(ports.by_id(port_ids).values())
