"""A Term as management sees it: see `management.leader.Leader`. This only translates."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator

from kuryr_pool.config.settings import Settings
from kuryr_pool.controller.pods import annotate
from kuryr_pool.controller.term import Term
from kuryr_pool.management.leader import Cache
from kuryr_pool.management.results import Trouble, UnadoptedPort
from kuryr_pool.management.snapshot import (
    ClusterSnapshot,
    NeutronSnapshot,
    NodeSnapshot,
    PooledState,
    PoolSnapshot,
    PortSnapshot,
)
from kuryr_pool.model.annotation import VIFS_ANNOTATION, Vif, dump_vifs
from kuryr_pool.model.cluster import Namespace, Node, Pod
from kuryr_pool.model.port import PoolKey, Port
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.ports import NeutronPort
from kuryr_pool.pools import inspection
from kuryr_pool.pools.book import Book
from kuryr_pool.pools.dependencies import CLUSTER
from kuryr_pool.pools.orphans import GRACE
from kuryr_pool.pools.pool import Pool
from kuryr_pool.pools.record import Record, State
from kuryr_pool.pools.survey import take_survey


class TermLeader:
    def __init__(self, term: Term) -> None:
        deps = term.deps
        self._term, self._ledger = term, term.ledger
        self.kube, self.writer, self.cloud, self.profiles = deps.kube, deps.writer, deps.cloud, term.profiles
        self.pod_cache: Cache[Pod] = deps.pods
        self.node_cache: Cache[Node] = deps.nodes
        self.namespace_cache: Cache[Namespace] = deps.namespaces

    # Questions

    @property
    def serving(self) -> bool:
        return self._term.serving

    @property
    def settings(self) -> Settings:
        return dataclasses.replace(self._term.deps.settings, vif_pool=self._ledger.policy.settings)

    def clock(self) -> float:
        return self._ledger.clock()

    def cluster(self) -> ClusterSnapshot:
        term, policy = self._term, self._ledger.policy
        unadopted = dict(term.auditor.adopter.left_alone)
        return ClusterSnapshot(
            draining=policy.draining,
            id_confirmed=bool(policy.cluster_id),
            trouble=_trouble(self._ledger.trouble),
            refusals=tuple(map(_trouble, list(term.pods.refused.values()))),
            audit_began=term.auditor.began,
            orphan_grace=GRACE,
            unadopted=tuple(UnadoptedPort(port_id, *why) for port_id, why in unadopted.items()),
        )

    def node(self, name: str) -> NodeSnapshot | None:
        with self._read(name) as book:
            return _node(book) if book else None

    def nodes(self) -> Iterator[NodeSnapshot]:
        return iter([_node(book) for book in self._ledger.books()])

    def find_ports(self, word: str) -> list[tuple[str, str]]:
        return [
            (book.node, port.id)
            for book in self._ledger.books()
            for port in _ports(book)
            if word in (port.id, port.mac, *(str(address.ip) for address in port.addresses))
        ]

    def find_ports_left_by(self, pod_name: str) -> list[tuple[str, str]]:
        keys = {key for key, departed in list(self._term.pods.departed.items()) if departed == pod_name}
        books = self._ledger.books() if keys else ()
        return [(book.node, one.port.id) for book in books for one in book.records.values() if one.last_holder in keys]

    def pod_name(self, key: str) -> str:
        return str(self.pod_cache.get(key) or self._term.pods.departed.get(key, key))

    def refusal(self, pod: Pod) -> Exception | None:
        return self._term.pods.refused.get((pod.node or "", pod.key))

    def complaint(self, pod: Pod) -> Trouble | None:
        with self._read(pod.node or "") as book:
            return _trouble(book.complaint(pod.key, pod.port_ids)) if book else None

    def survey_neutron(self) -> NeutronSnapshot:
        survey = take_survey(self._term.deps)
        booked = [(book.node, port) for book in self._ledger.books() for port in _ports(book)]
        return NeutronSnapshot(
            ports=survey.ports,
            nodes={port_id: placement.node for port_id, (_, placement) in survey.placements.items()},
            booked=frozenset(survey.booked),
            retired=survey.retired,
            misplaced=frozenset(port.id for node, port in booked if not survey.is_in_place(port, node)),
        )

    def differences(self, node: str, port: NeutronPort) -> tuple[str, ...] | None:
        with self._read(node) as book:
            record = book.records.get(port.id) if book else None
            if record is None:
                return self._term.gateways.differences(book, port) if book else ()
            if inspection.beyond_repair(port, record):
                return None
            if record.state is State.HELD:
                return tuple(inspection.security_repairs(port, record.pool.profile))
            return tuple(inspection.repairs(port, record.pool.profile, self._term.deps.pooled_name))

    @contextlib.contextmanager
    def _read(self, node: str) -> Iterator[Book | None]:
        with self._ledger.open(node, replan=False) if self._ledger.has(node) else contextlib.nullcontext() as book:
            yield book

    # Commands

    def order_ports(self, pool: PoolKey, count: int) -> None:
        with self._ledger.open(pool.node) as book:
            book.order(pool, count)

    def cancel_order(self, pool: PoolKey, count: int) -> None:
        with self._ledger.open(pool.node) as book:
            if found := book.pools.get(pool):
                found.ordered = max(0, found.ordered - count)
                if not (found.ordered or book.wanted(pool)):
                    found.trouble = None  # with no refill to come, nothing else would clear it

    def close_pool(self, pool: PoolKey) -> None:
        with self._ledger.open(pool.node) as book:
            book.close(pool)

    def discard_idle_ports(self, pool: PoolKey) -> set[str]:
        with self._read(pool.node) as book:
            if not book or pool not in book.pools or book.pools[pool].open or book.wanted(pool):
                return set()
            idle = book.in_state(State.CREATING, State.AVAILABLE, State.RECYCLABLE, pool=pool)
            for record in (one for one in idle if not one.surplus):
                book.discard(record)
                self._ledger.replan(pool.node)
            return {record.port.id for record in idle}

    def set_draining(self, draining: bool) -> None:
        self._term.set_draining(draining)

    def audit_now(self) -> None:
        self._term.auditor.now()
        self._term.networks.survey()

    def take_in_marked_ports(self) -> None:
        self._term.auditor.queue.retry_now(CLUSTER)

    @contextlib.contextmanager
    def taking_for_dead(self, hosts: Collection[str]) -> Iterator[None]:
        self._ledger.dead_hosts |= set(hosts)
        try:
            yield
        finally:
            self._ledger.dead_hosts -= set(hosts)

    def annotate(self, pod: Pod, vifs: tuple[Vif, ...]) -> None:
        annotate(self.writer, pod, {VIFS_ANNOTATION: dump_vifs(pod.uid, vifs)})

    def keep_ports(self, pod: Pod) -> bool:
        with self._ledger.open(pod.node or "") as book:
            # Under the lock, so that the pod's release cannot come just before its booking.
            return self.pod_cache.get(pod.key) is not None and book.keep(pod.key, pod.port_ids)

    def adopt_network(self, namespace: Namespace, subnets: tuple[str, ...]) -> None:
        self._term.networks.adopt(namespace, subnets)


def _trouble(error: Exception | None) -> Trouble | None:
    return Trouble(error.reason, str(error)) if isinstance(error, TroubleError) else None


def _ports(book: Book) -> list[Port]:
    return [record.port for record in book.records.values()] + ([book.gateway.port] if book.gateway else [])


def _node(book: Book) -> NodeSnapshot:
    return NodeSnapshot(
        name=book.node,
        driver=book.driver,
        pooled=book.pooled,
        gone=book.gone,
        trunk_id=book.trunk.id if book.trunk else None,
        gateway=book.gateway.port if book.gateway else None,
        pools={key: _pool(book, pool) for key, pool in book.pools.items()},
        ports={port_id: _port(book, record) for port_id, record in book.records.items()},
        retired=frozenset(book.retired),
        holders=frozenset(book.bookings),
        waiting={pod: wish.pools for pod, wish in book.waiting.items()},
        trouble=_trouble(book.trouble),
        stored_draining=book.stored.spec.draining if book.stored else None,
        answered=book.answered,
        silence=_trouble(book.silence),
        cleaned=book.status.cleaned,
        left_alone=book.status.left_alone,
    )


def _pool(book: Book, pool: Pool) -> PoolSnapshot:
    sizes = pool.sizes(book.policy.settings, book.pooled, book.now)
    return PoolSnapshot(
        key=pool.key,
        open=pool.open,
        prefilled=pool.prefilled,
        ordered=pool.ordered,
        creating=pool.creating,
        wanted=book.wanted(pool.key),
        minimum=sizes.minimum,
        maximum=sizes.maximum,
        trouble=_trouble(pool.trouble),
    )


def _port(book: Book, record: Record) -> PortSnapshot:
    return PortSnapshot(
        port=record.port,
        pool=record.pool,
        state=PooledState(record.state.value),
        seconds_in_state=book.now - record.since,
        holders=frozenset(record.holders),
        last_holder=record.last_holder,
        fault=record.fault,
        surplus=record.surplus,
        rests_for=record.rests_until - book.now,
        confirmed_free=book.is_free(record),
    )
