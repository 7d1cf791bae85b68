"""Resolve NetworkPolicies' selectors, once each, into the addresses of pods and of nodes' gateways."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from kuryr_pool.controller.peer_sets import Cause, PeerSets
from kuryr_pool.kube.informer import Informer
from kuryr_pool.model.addresses import IpAddress
from kuryr_pool.model.cluster import Namespace, Node, Pod
from kuryr_pool.model.peer_set import Member, PeerSet
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.policy.demand import Demand
from kuryr_pool.policy.membership import Entry
from kuryr_pool.policy.permits import Peer, ports_of
from kuryr_pool.policy.policies import NetworkPolicy
from kuryr_pool.policy.selectors import NodeQuery, PodQuery, Query
from kuryr_pool.pools.dependencies import BY_NAMESPACE, Dependencies
from kuryr_pool.pools.view import BookView

_POLICIES, _UNUSED, _NAMESPACE, _NODE, _ADDRESS = "policies", "unused", "namespace", "node", "address"
_POD, _PORTS = "pod", "pod's ports"
_WEIGH_EVERY = 10_000  # answers
_WEIGH_AFTER = 1.0  # It goes through all queries, so changes share it.
_NODES_HEAR_WITHIN = 2.0


class Peers:
    """One thread does all that is not a write."""

    def __init__(self, deps: Dependencies, stored: Informer[PeerSet]) -> None:
        self._deps = deps
        self.sets = PeerSets(deps, stored, self._left)
        self._demand = Demand()
        self._resolved = 0  # answers, since the namespaces' were last weighed
        self._pod_queries: dict[str | None, set[PodQuery]] = {}  # by the one namespace in which they look, if any
        self._node_queries: set[NodeQuery] = set()
        self._gateways: dict[str, object] = {}  # by node, as last planned
        self._left_at: dict[IpAddress, float] = {}
        self.queue = deps.queue("peers", self._reconcile)
        deps.policies.subscribe(self._on_policy)
        deps.pods.subscribe(self._on_pod)
        deps.namespaces.subscribe(self._on_namespace)
        deps.nodes.subscribe(self._on_node)

    @property
    def refused(self) -> Mapping[NetworkPolicy, str]:
        """The policies whose selectors are not answered, and why."""
        return self._demand.refused

    def recover(self) -> None:
        """Call once the books are rebuilt, and before any worker runs."""
        ledger = self._deps.ledger
        for address in sorted(self.sets.restore(), key=lambda address: address.packed):
            for node, port_id in ledger.find(address):
                with ledger.edit(node) as book:
                    book.became_peer(port_id)
        self._follow_policies({policy.namespace for policy in self._deps.policies.values()})
        self.sets.end_restore()

    def ports_changed(self, pod_key: str) -> None:
        if self._demand or not self.sets.is_empty:
            self.queue.add((_PORTS, pod_key))

    def plan(self, book: BookView) -> None:
        # A further subnet can show an address of the Node to be a subport's.
        addresses = (book.gateway.port.addresses, len(book.subnets)) if book.gateway else None
        if addresses != self._gateways.get(book.node):
            self._gateways[book.node] = addresses
            self.queue.add((_NODE, book.node))

    def _on_policy(self, old: NetworkPolicy | None, new: NetworkPolicy | None) -> None:
        if policy := new or old:
            self.queue.add((_POLICIES, policy.namespace))

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if self._demand and old and new and (old.traits, old.addresses) != (new.traits, new.addresses):
            self.queue.add((_POD, new.key))

    def _on_namespace(self, old: Namespace | None, new: Namespace | None) -> None:
        if self._demand and new and (old is None or old.labels != new.labels):
            self.queue.add((_NAMESPACE, new.name))

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if (node := new or old) and (old and old.addresses) != (new and new.addresses):
            self.queue.add((_NODE, node.name))

    def _left(self, address: IpAddress) -> None:
        self._left_at[address] = self._deps.ledger.clock()
        self.queue.add((_ADDRESS, address), _NODES_HEAR_WITHIN)

    def _reconcile(self, key: tuple[str, Any]) -> None:
        kind, subject = key
        if kind == _POLICIES:
            self._follow_policies([subject])
        elif kind == _UNUSED:
            self._drop_unused()
        elif kind == _NAMESPACE:
            for pod in self._deps.pods.by(BY_NAMESPACE, subject):
                self._resolve_pod(pod.key)
        elif kind in (_POD, _PORTS):
            self._resolve_pod(subject, Cause.CHANGE if kind == _POD else Cause.POD_STARTS)
        elif kind == _NODE:
            self._resolve_node(subject)
        else:
            self._free(subject)

    def _follow_policies(self, namespaces: Iterable[str]) -> None:
        deps = self._deps
        now, policies = deps.ledger.clock(), deps.policies
        new = [
            query for name in namespaces for query in self._demand.follow(name, policies.by(BY_NAMESPACE, name), now)
        ]
        for query in new:
            self._among(query).add(query)
        self._resolve_for(new)
        self.queue.add((_UNUSED, None), _WEIGH_AFTER)

    def _drop_unused(self) -> None:
        deps, now = self._deps, self._deps.ledger.clock()
        self._resolved = 0
        for policy in self._demand.refuse_excess(self.sets.sizes(), len(deps.pods.values())):
            deps.events.warn(policy, TroubleError("PolicyRefused", f"It is refused, as {self.refused[policy]}"))
        ended = self._demand.ended(now)
        for query in ended:
            self._among(query).remove(query)
        self._pod_queries = {namespace: found for namespace, found in self._pod_queries.items() if found}
        for pod in self._concerned(ended):
            self._resolve_pod(pod.key)
        self._resolve_nodes(ended)
        if (end := self._demand.next_end) is not None:
            self.queue.add((_UNUSED, None), end - now)

    def _among(self, query: Query) -> set[Any]:
        return (
            self._pod_queries.setdefault(query.namespace, set()) if isinstance(query, PodQuery) else self._node_queries
        )

    def _resolve_for(self, new: list[Query]) -> None:
        for pod in self._concerned(new):
            self._resolve_pod(pod.key)
            if self._resolved > _WEIGH_EVERY:
                self._drop_unused()
        self._resolve_nodes(new)

    def _concerned(self, changed: list[Query]) -> Iterator[Pod]:
        named = {query.namespace for query in changed if isinstance(query, PodQuery)}
        wide = [query for query in changed if isinstance(query, PodQuery) and query.namespace is None]
        cache = self._deps.pods
        for pod in cache.values() if wide else [pod for name in named for pod in cache.by(BY_NAMESPACE, name)]:
            if pod.namespace in named or next(self._answers(pod, wide), None):
                yield pod

    def _resolve_nodes(self, changed: list[Query]) -> None:
        for node in self._deps.nodes.values() if any(isinstance(query, NodeQuery) for query in changed) else ():
            self._resolve_node(node.name)

    def _answers(self, pod: Pod, asked: Iterable[PodQuery]) -> Iterator[tuple[PodQuery, int]]:
        """Without its namespace's labels, a selector with NotIn might admit a pod that it should not."""
        namespace, traits = self._deps.namespaces.get(pod.namespace), pod.traits
        if namespace and pod.needs_ports:
            yield from ((query, port) for query in asked for port in query.ports_on(traits, namespace.labels))

    def _resolve_pod(self, key: str, cause: Cause = Cause.CHANGE) -> None:
        pod, asked = self._deps.pods.get(key), self._pod_queries
        answers = list(self._answers(pod, [*asked.get(pod.namespace, ()), *asked.get(None, ())])) if pod else []
        addresses = self._addresses(pod) if pod and answers else ()
        entries = (Entry(query.group, Member(query.key, one, port)) for query, port in answers for one in addresses)
        self.sets.hold((_POD, key), frozenset(entries), cause if pod else Cause.POD_ENDED)
        self._resolved += len(answers)
        if self._resolved > _WEIGH_EVERY:
            self.queue.add((_UNUSED, None))

    def _addresses(self, pod: Pod) -> tuple[IpAddress, ...]:
        """Those of its port. Its status shows them only once it has started, and it may need the network for that."""
        with self._deps.ledger.edit(str(pod.node), replan=False) as book:
            if record := book.main_port_of(pod.key):
                book.became_peer(record.id)
                return tuple(address.ip for address in record.port.addresses)
        # Kuryr's pods are in no book before the take-over. Whoever edits a pod can forge the marks, but not the status.
        unbooked = (one for one in pod.addresses if not self._deps.ledger.find(one))
        return tuple(unbooked) if pod.wired_by_kuryr else ()

    def _resolve_node(self, name: str) -> None:
        node = self._deps.known_nodes.get(name)
        with self._deps.ledger.read(name) as book:
            addresses = [address.ip for address in book.gateway.port.addresses] if node and book.gateway else []
        if node is None:
            self._gateways.pop(name, None)
        peers = [Peer(address, node=node.own_addresses) for address in addresses if node]
        found = ((query, peer.address) for query in self._node_queries for peer in peers if ports_of(query, peer))
        self.sets.hold((_NODE, name), frozenset(Entry(query.group, Member(query.key, one)) for query, one in found))

    def _free(self, address: IpAddress) -> None:
        ledger = self._deps.ledger
        if (wait := self._left_at.get(address, 0.0) + _NODES_HEAR_WITHIN - ledger.clock()) > 0:
            self.queue.add((_ADDRESS, address), wait)
            return
        self._left_at.pop(address, None)
        for node, port_id in ledger.find(address):
            with ledger.edit(node) as book:
                record = book.records.get(port_id)
                if record and not any(self._may_be_listed(one.ip) for one in record.port.addresses):
                    book.ceased_to_be_peer(port_id)

    def _may_be_listed(self, address: IpAddress) -> bool:
        return address in self._left_at or self.sets.lists(address)
