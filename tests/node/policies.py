"""Stands for a node's policy watches, and for the controller that resolves the peers."""

from ipaddress import ip_interface

from kuryr_pool.model.peer_set import Member, PeerSet, peer_set_name
from kuryr_pool.policy.parsing import parse_policy
from kuryr_pool.policy.permits import Peer, ports_of, queries
from kuryr_pool.policy.selectors import NAME_LABEL
from tests.support.policies import document


class Policies:
    def __init__(self, rig):
        self._rig = rig
        self._enforcer = None
        self._sets = {}
        self.by_key = {}
        self.namespace_labels = {}
        self.elsewhere = []  # Peers that are not this node's pods
        self.audited = set()
        self.followed = set()
        self.listed = self.doubted = self.slow_to_relist = False

    def connect(self, enforcer):
        self._enforcer, self._sets, self.listed = enforcer, {}, False
        for policy in self.by_key.values():
            enforcer.policy_changed(None, policy)
        for namespace in self.audited:
            enforcer.mode_changed(namespace, audited=True)
        self.resolve()

    def awaited(self, news=False):
        return None if self.listed and not (news and self.doubted) else "the test to show the policies"

    def doubt(self):
        self.doubted = self.slow_to_relist

    def follow(self, groups):
        self.followed = groups
        return True

    def pod_at(self, address):
        return next((f"{one.pod.namespace}/remote" for one in self.elsewhere if one.address == address), None)

    def apply(self, spec, name="policy", namespace="default"):
        policy = parse_policy(document(spec, name, namespace))
        old, self.by_key[policy.key] = self.by_key.get(policy.key), policy
        self.resolve()
        self._enforcer.policy_changed(old, policy)

    def delete(self, *keys):
        for key in keys or list(self.by_key):
            self._enforcer.policy_changed(self.by_key.pop(key), None)

    def audit(self, namespace, audited=True):
        (self.audited.add if audited else self.audited.discard)(namespace)
        self._enforcer.mode_changed(namespace, audited=audited)

    def labels_of(self, namespace):
        return frozenset({NAME_LABEL: namespace, **self.namespace_labels.get(namespace, {})}.items())

    def resolve(self):
        local = [
            Peer(ip_interface(text).ip, pod.traits, self.labels_of(pod.namespace))
            for pod in list(self._rig.pods.values())
            if self.by_key and pod.vifs and pod.needs_ports
            for text in pod.vifs[0].addresses
        ]
        members = {name: set() for name in self._sets}
        for query in frozenset().union(*map(queries, self.by_key.values())):
            found = (
                Member(query.key, one.address, port) for one in local + self.elsewhere for port in ports_of(query, one)
            )
            members.setdefault(peer_set_name(query.group, 0), set()).update(found)
        for name, found in members.items():
            old, self._sets[name] = self._sets.get(name), PeerSet(name, "1", frozenset(found))
            if old != self._sets[name] and self._enforcer:
                self._enforcer.peer_set_changed(old, self._sets[name])

    def settle(self):
        """Return once the kernel has all that the node has been told."""
        self._enforcer._reconcile("update")
