"""What a leader watches."""

from typing import Any

from kuryr_pool.config.settings import Settings
from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient
from kuryr_pool.kube.informer import Index, Informer
from kuryr_pool.model.address_set import parse_address_set
from kuryr_pool.model.attachments import AttachmentDefinition
from kuryr_pool.model.claim import parse_claim
from kuryr_pool.model.cluster import Namespace, Node, Pod
from kuryr_pool.model.inventory_format import parse_inventory
from kuryr_pool.model.peer_set import parse_peer_set
from kuryr_pool.policy.parsing import parse_policy
from kuryr_pool.pools.dependencies import BY_CLAIM, BY_ID, BY_NAMESPACE
from kuryr_pool.teams.profile import parse_network_profile

# A pod that stops matching arrives as deleted, which is just what its ports need.
_LIVE_PODS = {"fieldSelector": "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"}


class Watches:
    def __init__(self, kube: KubeClient, all_settings: Settings, with_definitions: bool) -> None:
        settings = all_settings.kubernetes
        indexes: dict[str, Index[Any]] = {BY_NAMESPACE: lambda one: [one.namespace]}
        of_pods = indexes | {BY_CLAIM: lambda pod: filter(None, [pod.claim])}
        of_claims = indexes | {BY_ID: lambda claim: filter(None, [claim.id, claim.uid, claim.status.port_id])}
        self.pods = Informer(kube, settings, paths.PODS, Pod.from_json, query=_LIVE_PODS, indexes=of_pods)
        self.nodes = Informer(kube, settings, paths.NODES, Node.from_json)
        self.namespaces = Informer(kube, settings, paths.NAMESPACES, Namespace.from_json)
        self.inventories = Informer(kube, settings, paths.INVENTORIES, parse_inventory)
        # One that is not started stays empty.
        self.definitions = Informer(
            kube, settings, paths.NETWORK_ATTACHMENTS, AttachmentDefinition.from_json, optional=True
        )
        self.address_sets = Informer(kube, settings, paths.ADDRESS_SETS, parse_address_set, optional=True)
        self.policies = Informer(kube, settings, paths.NETWORK_POLICIES, parse_policy, indexes=indexes)
        self.peer_sets = Informer(kube, settings, paths.PEER_SETS, parse_peer_set, optional=True)
        # Not optional: one wrong 404 would give every team the default.
        self.network_profiles = Informer(kube, settings, paths.NETWORK_PROFILES, parse_network_profile)
        self.claims = Informer(kube, settings, paths.PORT_CLAIMS, parse_claim, indexes=of_claims)
        # No pod is served until these have been listed.
        self.needed: list[Informer[Any]] = [self.pods, self.nodes, self.namespaces, self.inventories, self.peer_sets]
        self.needed += [self.network_profiles, self.claims]
        self.needed += [self.policies] if all_settings.network_policy.enabled else []
        self.needed += [self.definitions] if with_definitions else []
        self.all = [*self.needed, self.address_sets]
