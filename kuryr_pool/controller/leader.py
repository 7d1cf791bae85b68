"""A Term as management sees it: see `management.leader.Leader`. This only translates."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import Future
from typing import TypeVar

from kuryr_pool.config.settings import Settings
from kuryr_pool.controller.annotating import annotate
from kuryr_pool.controller.floating_ips import all_floating_ips, floating_ip_of
from kuryr_pool.controller.term import Term
from kuryr_pool.controller.usage import take_usage
from kuryr_pool.floating.placing import ServesNobodyElse
from kuryr_pool.floating.wishes import written_on
from kuryr_pool.kube.client import KubeError
from kuryr_pool.management.daemons import Health, with_kubelets_word
from kuryr_pool.management.leader import Cache
from kuryr_pool.management.results import Trouble, UnadoptedPort
from kuryr_pool.management.snapshot import (
    ClaimSnapshot,
    ClusterSnapshot,
    FloatingIpSnapshot,
    NeutronSnapshot,
    NodeSnapshot,
    PooledState,
    PoolSnapshot,
    PortSnapshot,
)
from kuryr_pool.management.usage.snapshot import UsageSnapshot
from kuryr_pool.model.addresses import addresses_among
from kuryr_pool.model.annotation import VIFS_ANNOTATION, Vif, dump_vifs
from kuryr_pool.model.claim import ClaimId
from kuryr_pool.model.cluster import Namespace, Node, Pod
from kuryr_pool.model.port import PoolKey
from kuryr_pool.model.trouble import NotYetError, TroubleError
from kuryr_pool.neutron.floating_ips import FloatingIp
from kuryr_pool.neutron.ports import NeutronPort
from kuryr_pool.policy.policies import NetworkPolicy
from kuryr_pool.pools.dependencies import BY_ID, BY_NAMESPACE, CLUSTER
from kuryr_pool.pools.desired import desired_for, has_other_addresses
from kuryr_pool.pools.orphans import GRACE
from kuryr_pool.pools.pool import Pool
from kuryr_pool.pools.record import IDLE, Purpose, Record, State
from kuryr_pool.pools.survey import take_survey
from kuryr_pool.pools.view import BookView

T = TypeVar("T")


class TermLeader:
    def __init__(self, term: Term) -> None:
        deps = term.deps
        self._term, self._ledger = term, term.ledger
        self.kube, self.writer, self.cloud, self.profiles = deps.kube, deps.writer, deps.cloud, term.profiles
        self.names = term.names
        self.history = term.history.search
        self.pod_cache: Cache[Pod] = deps.pods
        self.node_cache: Cache[Node] = deps.known_nodes
        self.namespace_cache: Cache[Namespace] = deps.namespaces

    # Questions

    @property
    def serving(self) -> bool:
        return self._term.serving

    @property
    def settings(self) -> Settings:
        return dataclasses.replace(self._term.deps.settings, vif_pool=self._ledger.cluster.settings)

    def clock(self) -> float:
        return self._ledger.clock()

    def cluster(self) -> ClusterSnapshot:
        term, cluster = self._term, self._ledger.cluster
        unadopted = dict(term.auditor.adopter.left_alone)
        return ClusterSnapshot(
            draining=cluster.draining,
            id_confirmed=bool(cluster.cluster_id),
            trouble=_trouble(self._ledger.cluster.trouble),
            failures=tuple((part, trouble) for part, error in term.failures() if (trouble := _failure(error))),
            refusals={key: _trouble(error) for (_, key), error in term.pods.refused.copy().items()},
            cut_off={key: _said(error) for (_, key), error in term.pods.cut_off.copy().items()},
            altered={port_id: _said(error) for port_id, (_, error) in term.mender.altered.copy().items()},
            network_profiles={name: _trouble(why) for name, why in term.profile_statuses.troubles().items()},
            gateway_groups=cluster.gateways.profile.security_groups if cluster.gateways else (),
            unreadable_inventories=term.inventories.unreadable,
            audit_began=term.auditor.began,
            orphan_grace=GRACE,
            unadopted=tuple(UnadoptedPort(port_id, *why) for port_id, why in unadopted.items()),
        )

    def node(self, name: str) -> NodeSnapshot | None:
        with self._read(name) as book:
            return _node(book) if book else None

    def nodes(self) -> Iterator[NodeSnapshot]:
        return iter([_node(book) for book in self._ledger.read_all()])

    def usage(self) -> UsageSnapshot:
        pooled = take_usage(self._ledger, self._term.room_reader.rooms, self.profiles.default, self._term.began)
        return dataclasses.replace(pooled, claimed=self._term.claim_reader.ports())

    def refresh_room(self) -> Callable[[], bool]:
        return self._term.room_reader.refresh()

    def find_ports(self, word: str) -> list[tuple[str, str]]:
        return self._ledger.find(next(iter(addresses_among([word])), word))

    def find_ports_left_by(self, pod_name: str) -> list[tuple[str, str]]:
        keys = {key for key, departed in list(self._term.pods.departed.items()) if departed == pod_name}
        books = self._ledger.read_all() if keys else ()
        return [(book.node, one.port.id) for book in books for one in book.records.values() if one.last_holder in keys]

    def claims(self) -> list[ClaimSnapshot]:
        return self._term.claim_reader.all()

    def claim(self, key: str | ClaimId) -> ClaimSnapshot | None:
        cache = self._term.deps.claims
        found = cache.get(key) if isinstance(key, str) else next(iter(cache.by(BY_ID, key)), None)
        return self._term.claim_reader.snapshot(found) if found else None

    def pod_name(self, key: str) -> str:
        return str(self.pod_cache.get(key) or self._term.pods.departed.get(key, key))

    def policies(self, namespace: str | None = None) -> list[NetworkPolicy]:
        cache, refused = self._term.deps.policies, self._term.peers.refused
        found = cache.values() if namespace is None else cache.by(BY_NAMESPACE, namespace)
        return [one.without_selectors(refused[one]) if one in refused else one for one in found]

    def other_groups(self, pod: Pod) -> Trouble | None:
        with contextlib.suppress(NotYetError):
            return _trouble(self._term.group_changes.trouble(pod))
        return None

    def refusal(self, pod: Pod) -> Exception | None:
        return self._term.pods.refused.get((pod.node or "", pod.key))

    def daemon_health(self, nodes: Collection[str], fresh: bool = False) -> Mapping[str, Health]:
        deps = self._term.deps
        found = self._term.daemons.ask(list(filter(None, map(deps.nodes.get, nodes))), fresh)
        return with_kubelets_word(found, deps.pods.by(BY_NAMESPACE, deps.settings.kubernetes.lease_namespace))

    def daemon_report(self, node: Node) -> dict[str, str]:
        with self._ledger.read(node.name) as book:
            signing_key = book.exchange.signing_key
        return self._term.daemons.report(node, signing_key)

    def errand(self, question: Callable[[], T]) -> Future[T]:
        return self._term.errands.call(question)

    def collections(self) -> dict[str, str]:
        return self._term.name_reader.collections()

    def survey_neutron(self) -> NeutronSnapshot:
        survey = take_survey(self._term.deps)
        booked = [(book.node, record.port) for book in self._ledger.read_all() for record in book.records.values()]
        return NeutronSnapshot(
            ports=survey.ports,
            nodes={port_id: placement.node for port_id, (_, placement) in survey.placements.items()},
            booked=frozenset(survey.booked),
            retired=survey.retired,
            misplaced=frozenset(port.id for node, port in booked if not survey.is_in_place(port, node)),
            unplaceable=any(survey.cannot_tell(port) for _, port in booked),
        )

    def differences(self, node: str, port: NeutronPort) -> tuple[str, ...] | None:
        with self._ledger.read(node) as book:
            record = book.records.get(port.id)
            desired = desired_for(book, record, self._term.deps.pooled_name) if record else None
        if record and record.purpose is not Purpose.GATEWAY and has_other_addresses(port, record.port):
            return None
        return tuple(desired.repairs(port)) if desired else ()

    def floating_ips(self) -> list[FloatingIpSnapshot]:
        return all_floating_ips(self._term.floating_ips)

    def floating_ip_of(self, pod: Pod) -> FloatingIpSnapshot | None:
        return floating_ip_of(self._term.floating_ips, pod)

    def floating_ip_projects(self) -> set[str]:
        found = self._term.teams.last_resolved().values()
        allowing = (one for one in found if one.allowed_external_networks or one.allowed_floating_ips)
        return {one.project or self.profiles.default.project for one in allowing}

    def is_left_over(self, floating_ip: FloatingIp) -> bool:
        subject = self._term.floating_ips.holders.find(floating_ip.holder.uid) if floating_ip.holder else None
        return subject is None or written_on(subject) is None

    def use_elsewhere(self, floating_ip: FloatingIp) -> str | None:
        holders, holder = self._term.floating_ips.holders, floating_ip.holder
        return ServesNobodyElse(holders, holder.uid, floating_ip).objection() if holder else None

    @contextlib.contextmanager
    def _read(self, node: str) -> Iterator[BookView | None]:
        with self._ledger.read(node) if self._ledger.has(node) else contextlib.nullcontext() as book:
            yield book

    # Commands

    def order_ports(self, pool: PoolKey, count: int) -> None:
        with self._ledger.edit(pool.node) as book:
            book.ordered(pool, count)

    def cancel_order(self, pool: PoolKey, count: int) -> None:
        with self._ledger.edit(pool.node) as book:
            book.order_cancelled(pool, count)

    def close_pool(self, pool: PoolKey) -> None:
        with self._ledger.edit(pool.node) as book:
            book.close(pool)

    def discard_idle_ports(self, pool: PoolKey) -> set[str]:
        if not self._ledger.has(pool.node):
            return set()
        with self._ledger.edit(pool.node) as book:
            closed = pool in book.pools and not book.pools[pool].open and not book.wanted(pool)
            idle = {record.id for record in book.in_state(*IDLE, State.RECYCLABLE, pool=pool) if closed}
            for port_id in idle:
                book.discard(port_id)
        return idle

    def set_draining(self, draining: bool) -> None:
        self._term.set_draining(draining)

    def audit_now(self) -> None:
        self._term.auditor.now()
        self._term.networks.survey()
        self._term.address_sets.refresh()

    def audit_soon(self) -> None:
        self._term.auditor.next()

    def take_in_marked_ports(self) -> None:
        self._term.auditor.queue.retry_now(CLUSTER)

    @contextlib.contextmanager
    def taking_for_dead(self, hosts: Collection[str]) -> Iterator[None]:
        self._ledger.update(dead_hosts=self._ledger.cluster.dead_hosts.union(hosts))
        try:
            yield
        finally:
            self._ledger.update(dead_hosts=self._ledger.cluster.dead_hosts.difference(hosts))

    def annotate(self, pod: Pod, vifs: tuple[Vif, ...]) -> None:
        annotate(self.writer, pod, {VIFS_ANNOTATION: dump_vifs(pod.uid, vifs)})

    def keep_ports(self, pod: Pod) -> bool:
        with self._ledger.edit(pod.node or "") as book:
            # Under the lock, so that the pod's release cannot come just before its booking.
            return self.pod_cache.get(pod.key) is not None and book.pod_names(pod.key, pod.port_ids)

    def adopt_network(self, namespace: Namespace, subnets: tuple[str, ...]) -> None:
        self._term.networks.adopt(namespace, subnets)


def _said(error: TroubleError) -> Trouble:
    return Trouble(error.reason, str(error))


def _trouble(error: Exception | None) -> Trouble | None:
    return _said(error) if isinstance(error, TroubleError) else None


def _failure(error: Exception) -> Trouble | None:
    if isinstance(error, TroubleError | NotYetError):
        return _trouble(error)
    if isinstance(error, KubeError):
        return _said(error.as_trouble())
    return _said(TroubleError("ControllerFault", f"It keeps failing with {error!r}; its log has the details"))


def _node(book: BookView) -> NodeSnapshot:
    return NodeSnapshot(
        name=book.node,
        driver=book.machine.driver,
        pooled=book.machine.pooled,
        gone=book.machine.gone,
        trunk_id=book.machine.trunk.id if book.machine.trunk else None,
        gateway=book.gateway.port if book.gateway else None,
        pools={key: _pool(book, pool) for key, pool in book.pools.items()},
        ports={record.id: _port(book, record) for record in book.in_state(*State)},
        retired=frozenset(book.retired),
        holders=frozenset(book.bookings),
        waiting={pod: wish.from_pools for pod, wish in book.waiting.items()},
        starting=book.starting,
        complaints={pod: _said(why) for pod, ids in book.bookings.items() if (why := book.complaint(pod, ids))},
        trouble=_trouble(book.trouble),
        stored_draining=book.stored.spec.draining if book.stored else None,
        answered=book.exchange.answered,
        silence=_trouble(book.silence),
        status_fault=book.stored.status_fault if book.stored else None,
        cleaned=book.status.cleaned,
        left_alone=book.status.left_alone,
        features=book.status.features,
        direct_ports=book.status.direct_ports,
        refused_policies=book.status.refused_policies,
        closed_ports=book.status.closed_ports,
        reported=tuple(itertools.starmap(Trouble, book.status.troubles.items())),
        release=book.status.release,
    )


def _pool(book: BookView, pool: Pool) -> PoolSnapshot:
    sizes = book.sizes(pool)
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


def _port(book: BookView, record: Record) -> PortSnapshot:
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
        has_rights=book.has_rights(record),
        claim=record.claim,
    )
