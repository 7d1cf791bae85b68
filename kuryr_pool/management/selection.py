"""Which nodes and pools an operator means."""

from dataclasses import dataclass

from kuryr_pool.config.declaring import is_id
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.protocol import OperationError, some_of
from kuryr_pool.management.results import DIRECT
from kuryr_pool.management.snapshot import NodeSnapshot
from kuryr_pool.model.cluster import Namespace
from kuryr_pool.model.port import PoolKey, Profile
from kuryr_pool.model.trouble import NotYetError, TroubleError
from kuryr_pool.neutron.catalogue import PROJECTS

_SHORT_ID = 8


@dataclass(frozen=True)
class PoolFilter:
    """What is left empty matches everything."""

    nodes: tuple[str, ...] = ()
    project: str = ""
    security_groups: tuple[str, ...] = ()
    subnets: tuple[str, ...] = ()
    direct: bool | None = None
    namespace: Namespace | None = None

    def narrow(self, profile: Profile) -> Profile:
        """One of its subnets stands for all."""
        return Profile(
            self.project or profile.project,
            self.security_groups or profile.security_groups,
            profile.subnets if set(self.subnets) <= set(profile.subnets) else self.subnets,
        )

    def fits(self, profile: Profile | None) -> bool:
        """One that is not known fits only if nothing is asked of it."""
        return (
            self.narrow(profile) == profile if profile else not (self.project or self.security_groups or self.subnets)
        )

    def snapshots(self, leader: Leader) -> list[NodeSnapshot]:
        return list(filter(None, map(leader.node, self.nodes)) if self.nodes else leader.nodes())

    def pools(self, leader: Leader) -> list[tuple[NodeSnapshot, PoolKey]]:
        nodes = self.snapshots(leader)
        found = [(node, key) for node in nodes for key in node.pools if self._matches(key)]
        if self.namespace:
            due = _due_to(leader, self.namespace)
            used = {key for node in nodes for key in _used_by(leader, node, self.namespace)}
            found = [(node, key) for node, key in found if key in used or key.profile == due]
        return sorted(found, key=lambda pair: pair[1])

    def _matches(self, key: PoolKey) -> bool:
        return self.direct in (None, key.direct) and self.fits(key.profile)


def select(
    leader: Leader,
    nodes: tuple[str, ...] = (),
    namespace: str = "",
    project: str = "",
    security_groups: tuple[str, ...] = (),
    subnets: tuple[str, ...] = (),
    link: str = "",
) -> PoolFilter:
    names = tuple(dict.fromkeys(_node_name(leader, word) for word in nodes))
    groups = tuple(_id_of(leader, "security-groups", word) for word in security_groups)
    subnets = tuple(_id_of(leader, "subnets", word) for word in subnets)
    found = leader.namespace_cache.get(namespace)
    if namespace and found is None:
        raise OperationError(f"There is no namespace {namespace}")
    return PoolFilter(
        names, _id_of(leader, PROJECTS, project), groups, subnets, link == DIRECT if link else None, found
    )


def is_in(leader: Leader, pod_key: str, namespace: Namespace) -> bool:
    return leader.pod_name(pod_key).startswith(f"{namespace.name}/")


def _used_by(leader: Leader, node: NodeSnapshot, namespace: Namespace) -> set[PoolKey]:
    """The pools whose ports its pods hold or wait for, whatever is due to them by now."""
    pooled = (one for one in node.ports.values() if not one.claim)
    held = {one.pool for one in pooled if any(is_in(leader, key, namespace) for key in one.holders)}
    return held.union(*(pools for key, pools in node.waiting.items() if is_in(leader, key, namespace)))


def _due_to(leader: Leader, namespace: Namespace) -> Profile | None:
    """To its next pod's main interface. If that pod would be refused, those that run still have their pools."""
    try:
        return leader.profiles.verified_main_profile(namespace)
    except (TroubleError, NotYetError):
        return None


def _id_of(leader: Leader, collection: str, word: str) -> str:
    """The tables show a name, or else the start of an id. Of namesakes, the one that is in use is meant."""
    if not word or is_id(word):
        return word
    in_use = {one for one, kind in leader.collections().items() if kind == collection}
    catalogue = leader.cloud.catalogue
    found = [one for one in in_use if one == word or (len(word) >= _SHORT_ID and one.startswith(word))]
    found = found or (catalogue.projects_named(word) if collection == PROJECTS else catalogue.named(collection, word))
    found = sorted(in_use.intersection(found) or found)
    if len(found) != 1:
        raise OperationError(f"{word!r:.80} must name one of the {collection}, but names {some_of(found) or 'none'}")
    return found[0]


def _node_name(leader: Leader, word: str) -> str:
    if leader.node_cache.get(word) or leader.node(word):
        return word
    nodes = leader.node_cache.values()
    owners = sorted(node.name for node in nodes if word in map(str, node.addresses))
    if len(owners) > 1:
        raise OperationError(f"The nodes {some_of(owners)} all have the address {word}: give a node's name")
    if not owners:
        known = some_of(sorted(node.name for node in nodes)) or "none"
        raise OperationError(f"No node has the name or address {word}; the nodes are {known}")
    return owners[0]
