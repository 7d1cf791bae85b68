"""Keep a floating IP that was meant for nobody, or for an earlier pod, from the pod that has its port."""

import math
from collections import deque
from collections.abc import Collection
from typing import Protocol

from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.floating_ips import FloatingIp
from kuryr_pool.neutron.limits import IDS_A_CALL, PAGE_SIZE
from kuryr_pool.neutron.proofs import Predates
from kuryr_pool.pools.dependencies import Dependencies
from kuryr_pool.pools.mending import each_on_its_own

_ANSWERS = 2  # it takes so many, since a port's release, to say that nothing leads to it


class Placements(Protocol):
    """The floating IPs that pods and claims have asked for."""

    def listed(self, floating_ips: Collection[FloatingIp]) -> None:
        """Hear all that Neutron shows."""

    def is_placed(self, floating_ip: FloatingIp, port_id: str) -> bool: ...


class Exposure:
    """Its methods tell the books what they find, and raise TroubleError if Neutron stops answering.

    Only the whole list shows port forwardings, but an administrator's may be long.
    """

    def __init__(self, deps: Dependencies, placements: Placements) -> None:
        self._deps = deps
        self._placements = placements
        self._pages = 1  # of the whole list
        self._can_forward = False
        self._all_read: deque[float] = deque(maxlen=_ANSWERS)  # when it last was

    def check_all(self) -> None:
        began, floating_ips = self._deps.ledger.clock(), self._deps.cloud.floating_ips.all()
        self._pages = max(1, math.ceil(len(floating_ips) / PAGE_SIZE))
        self._can_forward = any(one.forwardings is not None for one in floating_ips)
        self._placements.listed(floating_ips)
        self._mend(floating_ips)
        self._all_read.append(began)

    def check(self, port_ids: Collection[str]) -> None:
        """In as few calls as can be."""
        if self._pages <= math.ceil(len(port_ids) / IDS_A_CALL):
            self.check_all()
        else:
            self._mend(self._deps.cloud.floating_ips.on(port_ids))

    def check_released(self, port_ids: Collection[str], last_release: float) -> None:
        """While pods are starting, their checks have given the answers already."""
        for _ in range(_ANSWERS - sum(when > last_release for when in tuple(self._all_read))):
            if self._can_forward:
                self.check_all()
            else:
                self.check(port_ids)

    def _mend(self, floating_ips: Collection[FloatingIp]) -> None:
        for floating_ip in floating_ips:
            for port_id in floating_ip.port_ids:
                if node := self._deps.ledger.node_of(port_id):
                    with each_on_its_own(port_id):
                        self._disconnect_if_stale(node, port_id, floating_ip)

    def _disconnect_if_stale(self, node: str, port_id: str, floating_ip: FloatingIp) -> None:
        """An idle port is replaced. A pod keeps only what it was given itself."""
        deps = self._deps
        with deps.ledger.edit(node) as book:
            record = book.records.get(port_id)
            # A claim keeps what it was given from pod to pod, but not what its port brought from the pool.
            if record is None or (record.claim and record.handed_out is None):
                return
            just_handed_out = port_id in book.handouts and not record.exposed
            book.exposed(port_id)
            pods = [pod for pod in map(deps.pods.get, record.holders) if pod]
            # A pod's stamp is cut to whole seconds, and a static pod is older than its mirror.
            starts = [pod.created - 1 for pod in pods if not pod.config_hash]
            starts += [] if record.handed_out is None else [deps.wall_time(record.handed_out)]
        if self._placements.is_placed(floating_ip, port_id):
            return
        proof = Predates(floating_ip, max(starts, default=0.0))
        stale, subject = not proof.objection(), f"Floating IP {floating_ip.address}"
        if stale:
            trouble = TroubleError("FloatingIPRemoved", f"{subject} led to port {port_id} before the pod had it")
        elif just_handed_out and floating_ip.port_id != port_id:
            # Its stamp moves with any of its forwardings.
            trouble = TroubleError("ForwardingLeftAlone", f"{subject} forwards to port {port_id}, perhaps for no pod")
        else:
            return
        for pod in pods:
            deps.events.warn(pod, trouble)
        if pods and stale:
            deps.cloud.floating_ips.disconnect(floating_ip, port_id, proof)
