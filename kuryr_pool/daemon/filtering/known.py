"""What the node knows of the policies, their peers and its own pods' labels. No I/O; the caller does the locking."""

import struct
from collections import defaultdict
from collections.abc import Collection, Mapping

from kuryr_pool.daemon.filtering.chains import Part, PodFilter, pod_filter
from kuryr_pool.model.cluster import Pod, Traits
from kuryr_pool.model.peer_set import PeerSet
from kuryr_pool.policy.policies import Direction, NetworkPolicy, selecting

_LINGER = 60.0  # for which an ended pod's filter stays, so that its successor finds it in place
_NOBODY: frozenset[bytes] = frozenset()

_SetId = tuple[str, int]  # a query's key, and an IP version


class Known:
    def __init__(self) -> None:
        self._policies: dict[str, dict[str, NetworkPolicy]] = {}  # by namespace and name
        self._refused: dict[str, str] = {}  # why the kernel would not take a policy, by its key
        self._audited: set[str] = set()
        self._traits: dict[str, Traits] = {}  # by the pod's key; a sandbox may outlast its pod
        self._ended: dict[str, float] = {}
        self._filters: dict[str, dict[Traits | None, PodFilter]] = {}  # by namespace
        self._peer_sets: dict[str, dict[str, Mapping[_SetId, set[bytes]]]] = {}  # by group and name
        self._elements: dict[str, dict[_SetId, frozenset[bytes]]] = {}  # by group

    @property
    def has_policies(self) -> bool:
        return bool(self._policies)

    @property
    def refused(self) -> Mapping[str, str]:
        return self._refused

    @property
    def audited(self) -> Collection[str]:
        return self._audited

    def policy_changed(self, policy: NetworkPolicy, *, exists: bool) -> None:
        policies = self._policies.setdefault(policy.namespace, {})
        policies[policy.name] = policy
        if not exists:
            del policies[policy.name]
        if not policies:
            del self._policies[policy.namespace]
        self._refused.pop(policy.key, None)
        self._filters.pop(policy.namespace, None)

    def was_refused(self, key: str, cause: str | None) -> None:
        """None withdraws the refusal."""
        namespace, _, name = key.partition("/")
        self._refused.pop(key, None)
        if cause and name in self._policies.get(namespace, ()):
            self._refused[key] = cause
        self._filters.pop(namespace, None)

    def mode_changed(self, namespace: str, *, audited: bool) -> None:
        (self._audited.add if audited else self._audited.discard)(namespace)
        self._filters.pop(namespace, None)

    def peer_set_changed(self, peer_set: PeerSet, *, exists: bool) -> None:
        keys: dict[_SetId, set[bytes]] = defaultdict(set)
        for query, address, port in peer_set.members:
            keys[query, address.version].add(address.packed + (struct.pack("!H2x", port) if port else b""))
        sets = self._peer_sets.setdefault(peer_set.group, {})
        sets[peer_set.name] = keys
        if not exists:
            del sets[peer_set.name]
        if not sets:
            del self._peer_sets[peer_set.group]
        self._elements.pop(peer_set.group, None)

    def pod_seen(self, pod: Pod) -> None:
        self._traits[pod.key] = pod.traits
        self._ended.pop(pod.key, None)

    def knows(self, pod_key: str) -> bool:
        return pod_key in self._traits

    def forget_ended(self, in_use: Collection[str], now: float) -> None:
        """`in_use` are the keys of the pods that are live or wired."""
        self._ended = {key: self._ended.get(key, now) for key in self._traits if key not in in_use}
        for key in [key for key, since in self._ended.items() if now - since >= _LINGER]:
            del self._traits[key], self._ended[key]
        wanted = {None, *self._traits.values()}
        for namespace, filters in list(self._filters.items()):
            self._filters[namespace] = {traits: one for traits, one in filters.items() if traits in wanted}
            if not self._filters[namespace]:
                del self._filters[namespace]

    def filters(self) -> list[tuple[str, PodFilter]]:
        """That of each pod that is here, is coming or has just left, with its namespace."""
        return [(traits.namespace, self._filter(traits.namespace, traits)) for traits in set(self._traits.values())]

    def filter_of(self, pod_key: str, namespace: str) -> PodFilter:
        return self._filter(namespace, self._traits.get(pod_key))

    def elements(self, part: Part) -> frozenset[bytes]:
        """The same object for as long as they are the same."""
        assert part.peers is not None
        query, version = part.peers
        if query.group not in self._peer_sets:
            return _NOBODY
        cached, set_id = self._elements.setdefault(query.group, {}), (query.key, version)
        if set_id not in cached:
            length = (4 if version == 4 else 16) + 4 * ("inet_service" in part.declaration)
            found = _NOBODY.union(*(one.get(set_id, ()) for one in self._peer_sets[query.group].values()))
            cached[set_id] = found.difference([key for key in found if len(key) != length])  # one would fail them all
        return cached[set_id]

    def _filter(self, namespace: str, traits: Traits | None) -> PodFilter:
        filters = self._filters.setdefault(namespace, {})
        if traits not in filters:
            policies = self._policies.get(namespace, {}).values()
            if traits:
                found = selecting(policies, traits.labels)
                found = [one.refused(why) if (why := self._refused.get(one.key)) else one for one in found]
            else:  # Its pod left the API while the daemon was down. Any policy may select it.
                found = [NetworkPolicy(namespace, "", "", "", (), dict.fromkeys(Direction, ()))] if policies else []
            filters[traits] = pod_filter(found, traits or Traits(namespace), audited=namespace in self._audited)
        return filters[traits]
