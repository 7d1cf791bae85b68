"""Mend the booked ports that someone deleted or changed behind our back."""

import contextlib
import dataclasses
import logging
from collections.abc import Collection, Iterator

from kuryr_pool.model.port import Port, Trunk, VlanPlug
from kuryr_pool.model.proof import UnprovenError
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.floating_ips import FloatingIp
from kuryr_pool.neutron.ports import NeutronPort
from kuryr_pool.neutron.proofs import Predates
from kuryr_pool.pools import inspection
from kuryr_pool.pools.book import Book
from kuryr_pool.pools.dependencies import Dependencies
from kuryr_pool.pools.proofs import Recorded
from kuryr_pool.pools.record import Record, State
from kuryr_pool.pools.survey import Survey

LOG = logging.getLogger(__name__)


class Mender:
    """Its methods raise TroubleError if Neutron stops answering."""

    def __init__(self, deps: Dependencies) -> None:
        self._deps = deps
        self._altered_since: dict[str, float] = {}  # held ports whose filters are not their pool's
        self.doubted: set[str] = set()  # ports in use that the last audit did not find

    def mend(self, survey: Survey, impatient: bool = False) -> None:
        self._altered_since = {one: when for one, when in list(self._altered_since.items()) if one in survey.booked}
        doubted, self.doubted = self.doubted, set()
        for port_id, node in survey.booked.items():
            with _each_on_its_own(port_id):
                if port_id not in survey.ports:
                    self._missing(node, port_id, certain=impatient or port_id in doubted)
                elif self._in_place(survey, node, port_id):
                    self._compare(node, survey.ports[port_id], survey.began, impatient)
        self._check_claims(survey)

    def mend_changed(self, ports: Collection[NeutronPort], read_at: float) -> None:
        nodes = self._nodes_of({port.id for port in ports})
        for port in ports:
            if port.id in nodes:
                with _each_on_its_own(port.id):
                    self._compare(nodes[port.id], port, read_at, impatient=False)

    def mend_floating_ips(self, floating_ips: Collection[FloatingIp]) -> None:
        nodes = self._nodes_of({one.port_id for one in floating_ips if one.port_id})
        for floating_ip in floating_ips:
            if (port_id := floating_ip.port_id) and port_id in nodes:
                with _each_on_its_own(port_id):
                    self._exposed(nodes[port_id], port_id, floating_ip)

    def _nodes_of(self, port_ids: set[str]) -> dict[str, str]:
        books = self._deps.ledger.books() if port_ids else ()
        return {port_id: book.node for book in books for port_id in book.records.keys() & port_ids}

    def _exposed(self, node: str, port_id: str, floating_ip: FloatingIp) -> None:
        """An idle port leaves its pool. A pod keeps only a floating IP that it was given itself."""
        deps = self._deps
        with deps.ledger.open(node) as book:
            if (record := book.records.get(port_id)) is None:
                return
            record.exposed = True
            book.recall(record)
            pods = [pod for pod in map(deps.pods.get, record.holders) if pod]
            # A static pod is older than its mirror.
            starts = [pod.created - 1 for pod in pods if not pod.config_hash]
            starts += [] if record.handed_out is None else [deps.wall_clock() - (book.now - record.handed_out)]
        proof = Predates(floating_ip, max(starts, default=0.0))
        if pods and not proof.objection():
            message = (
                f"Port {port_id} had floating IP {floating_ip.address} before the pod had the port; it is taken off"
            )
            for pod in pods:
                deps.events.warn(pod, TroubleError("FloatingIPRemoved", message))
            deps.cloud.floating_ips.disassociate(floating_ip, proof)

    def _missing(self, node: str, port_id: str, certain: bool) -> None:
        cloud = self._deps.cloud
        port = cloud.ports.find(port_id)
        if port is None or cloud.ports.is_anothers(port):
            with self._deps.ledger.open(node) as book:
                idle = port_id in book.records and not book.records[port_id].holders
                # A Neutron that is starting can deny a port that it has. An idle one would just be taken in again.
                if port is None and not (idle or certain):
                    self.doubted.add(port_id)
                elif port_id not in book.lost:
                    LOG.warning("Port %s of node %s was deleted or taken by someone else", port_id, node)
                    book.lose(port_id)
        elif not cloud.ports.is_ours(port):
            LOG.warning("Port %s of node %s has lost its mark; putting it back", port_id, node)
            cloud.ports.update(
                port_id, {"description": cloud.mark.description}, Recorded(self._deps, node, port_id, port)
            )

    def _in_place(self, survey: Survey, node: str, port_id: str) -> bool:
        deps = self._deps
        with deps.ledger.open(node, replan=False) as book:
            port, driver, trunk = _booked(book, port_id)
        if port is None or driver not in deps.vifs:
            return False
        if survey.is_in_place(port, node):
            return True
        LOG.warning("Port %s is no longer on node %s; putting it back", port_id, node)
        try:
            restored = deps.vifs[driver].restore(
                node, trunk, port, Recorded(deps, node, port_id, survey.ports[port_id])
            )
        except NeutronError as error:
            if not error.refused_for_good:
                raise
            restored = False
        if not restored:
            with deps.ledger.open(node) as book:
                if isinstance(port.plug, VlanPlug) or port_id not in book.records:
                    # Off its trunk it carries no traffic, and the node that could confirm that may be gone.
                    book.retire(port_id)
                else:
                    book.condemn(book.records[port_id], f"Neutron cannot bind it to {node}")
        return False

    def _compare(self, node: str, port: NeutronPort, read_at: float, impatient: bool) -> None:
        deps = self._deps
        with deps.ledger.open(node, replan=False) as book:
            record = book.records.get(port.id)
        if record is None:
            return
        spoilt = inspection.beyond_repair(port, record)
        # The subnet's routes or MTU may have changed.
        current = record.port if spoilt else deps.cloud.subnets.describe(port, record.port.plug)
        with deps.ledger.open(node, replan=False) as book:
            record.port = dataclasses.replace(record.port, addresses=current.addresses)
            record.name = port.name
            if record.state is not State.HELD:
                if spoilt or inspection.repairs(port, record.pool.profile, deps.pooled_name):
                    book.recall(record)
            elif spoilt and not record.fault:
                book.condemn(record, "its addresses were changed")
        if record.state is State.HELD:
            self._restore_filters(record, port, at_once=record.unchecked or impatient)
            record.unchecked &= record.since >= read_at
        deps.cloud.ports.tag(port)

    def _restore_filters(self, record: Record, port: NeutronPort, at_once: bool) -> None:
        """An operator may be trying something on a running pod: say so first, and undo it one audit later."""
        deps, now = self._deps, self._deps.ledger.clock()
        repairs = inspection.security_repairs(port, record.pool.profile)
        if not repairs:
            self._altered_since.pop(port.id, None)
            return
        message = f"Port {port.id} was changed in Neutron ({', '.join(repairs)}); the change will be undone"
        for pod in filter(None, map(deps.pods.get, tuple(record.holders))):
            deps.events.warn(pod, TroubleError("PortChanged", message))
        if at_once or now - self._altered_since.setdefault(port.id, now) >= deps.ledger.policy.settings.audit_interval:
            deps.cloud.ports.update(port.id, repairs, Recorded(deps, record.pool.node, port.id, port))

    def _check_claims(self, survey: Survey) -> None:
        """A pod may name a port that no inventory lists."""
        deps = self._deps
        unknown = [
            (book.node, port_id)
            for book in deps.ledger.books()
            for key, port_ids in book.bookings.items()
            # In a take-over, a pod is annotated before its ports are marked.
            if not ((pod := deps.pods.get(key)) and pod.wired_by_kuryr)
            for port_id in port_ids
            if port_id not in book.records and port_id not in book.lost
        ]
        for node, port_id in unknown:
            _, placement = survey.placements.get(port_id, (None, None))
            port = survey.ports.get(port_id) or deps.cloud.ports.find(port_id)
            elsewhere = placement is not None and placement.node != node
            if port is None or elsewhere or not deps.cloud.ports.is_ours(port) or port.is_gateway:
                with deps.ledger.open(node) as book:
                    if not book.knows(port_id):
                        book.lose(port_id)


@contextlib.contextmanager
def _each_on_its_own(port_id: str) -> Iterator[None]:
    """One port that cannot be mended holds up no other."""
    try:
        yield
    except (NeutronError, UnprovenError) as error:
        if isinstance(error, NeutronError) and error.outage:
            raise
        LOG.warning("Cannot mend port %s: %s", port_id, error)


def _booked(book: Book, port_id: str) -> tuple[Port | None, str, Trunk | None]:
    if record := book.records.get(port_id):
        return None if record.fault else record.port, record.pool.driver, book.trunk
    is_gateway = book.gateway is not None and book.gateway.port.id == port_id
    return book.gateway.port if book.gateway and is_gateway else None, book.driver or "", book.trunk
