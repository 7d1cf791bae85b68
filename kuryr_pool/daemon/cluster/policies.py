"""The node's watches for NetworkPolicy: every policy, but only those PeerSets that its own pods need."""

from collections.abc import Callable, Set
from typing import Any

from kuryr_pool.config.settings import Settings
from kuryr_pool.daemon.filtering.enforcer import Enforcer
from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient, Query
from kuryr_pool.kube.informer import Informer
from kuryr_pool.model.addresses import IpAddress
from kuryr_pool.model.cluster import Namespace, Pod
from kuryr_pool.model.peer_set import GROUP_LABEL, parse_peer_set
from kuryr_pool.policy.coverage import is_audited
from kuryr_pool.policy.parsing import parse_policy

_MOST_GROUPS = 200  # in one selector, since proxies limit a URL's length. Past that, the node watches all.


class PolicyWatches:
    def __init__(self, client: KubeClient, settings: Settings, pods: Informer[Pod]) -> None:
        self._client = client
        self._pods = pods
        self._may_audit = settings.network_policy.audit_namespaces
        self._selected = peer_selector(frozenset())
        kubernetes = settings.kubernetes
        self._policies = Informer(client, kubernetes, paths.NETWORK_POLICIES, parse_policy)
        self._peers = Informer(client, kubernetes, paths.PEER_SETS, parse_peer_set, query=self._selected, optional=True)
        self._namespaces = Informer(client, kubernetes, paths.NAMESPACES, Namespace.from_json)
        self.informers: list[Informer[Any]] = [self._policies, self._peers]
        self.informers += [self._namespaces] if self._may_audit else []

    def feed(self, enforcer: Enforcer) -> None:
        self._policies.subscribe(enforcer.policy_changed)
        self._peers.subscribe(enforcer.peer_set_changed)
        self._namespaces.subscribe(lambda old, new: self._on_namespace(enforcer.mode_changed, old, new))

    def awaited(self, *, news: bool = False) -> str | None:
        # While it hears of pods and not of policies, a new pod's may be the very one that it has missed.
        if not self._policies.synced.is_set() or ((news or self._pods.in_touch) and not self._policies.in_touch):
            return "the Kubernetes API to show the NetworkPolicies"
        if self._may_audit and not self._namespaces.synced.is_set():
            return "the Kubernetes API to show the namespaces"
        return None if self._pods.synced.is_set() else "the Kubernetes API to show the pods"

    def doubt(self) -> None:
        self._policies.relist()

    def follow(self, groups: Set[str]) -> bool:
        if (wanted := peer_selector(groups)) != self._selected:
            self._selected = wanted
            self._peers.select(wanted)
        return not groups or self._peers.listed == wanted

    def pod_at(self, address: IpAddress) -> str | None:
        selector = f"status.podIP={address},status.phase=Running,spec.hostNetwork=false"
        listed = self._client.request("GET", paths.PODS, query={"fieldSelector": selector, "resourceVersion": "0"})
        return next((str(Pod.from_json(pod)) for pod in listed["items"] or ()), None)

    def _on_namespace(self, mode_changed: Callable[..., None], old: Namespace | None, new: Namespace | None) -> None:
        audited = is_audited(new, self._may_audit)
        if (namespace := new or old) and audited != is_audited(old, self._may_audit):
            mode_changed(namespace.name, audited=audited)


def peer_selector(groups: Set[str]) -> Query:
    if len(groups) > _MOST_GROUPS:
        return {}
    return {"labelSelector": f"{GROUP_LABEL} in ({','.join(sorted(groups)) or 'none'})"}
