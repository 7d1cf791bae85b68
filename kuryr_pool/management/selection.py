"""Which nodes and pools an operator means."""

import dataclasses
from dataclasses import dataclass

from kuryr_pool.management.leader import Leader
from kuryr_pool.management.protocol import OperationError, some_of
from kuryr_pool.management.results import DIRECT
from kuryr_pool.model.port import PoolKey, Profile


@dataclass(frozen=True)
class PoolFilter:
    """What is left empty matches everything."""

    nodes: tuple[str, ...] = ()
    project: str = ""
    security_groups: tuple[str, ...] = ()
    subnets: tuple[str, ...] = ()
    direct: bool | None = None

    def narrow(self, profile: Profile) -> Profile:
        return Profile(
            self.project or profile.project,
            self.security_groups or profile.security_groups,
            self.subnets or profile.subnets,
        )

    def matches(self, key: PoolKey) -> bool:
        on_node = not self.nodes or key.node in self.nodes
        return on_node and self.direct in (None, key.direct) and self.narrow(key.profile) == key.profile


def select(
    leader: Leader,
    nodes: tuple[str, ...] = (),
    namespace: str = "",
    project: str = "",
    security_groups: tuple[str, ...] = (),
    subnets: tuple[str, ...] = (),
    link: str = "",
) -> PoolFilter:
    """A namespace stands for the project, groups and subnets that are due to its pods."""
    names = tuple(dict.fromkeys(_node_name(leader, word) for word in nodes))
    selection = PoolFilter(names, project, security_groups, subnets, link == DIRECT if link else None)
    if not namespace:
        return selection
    found = leader.namespace_cache.get(namespace)
    if found is None:
        raise OperationError(f"There is no namespace {namespace}")
    profile = selection.narrow(leader.profiles.verified_main_profile(found))
    return dataclasses.replace(selection, **dataclasses.asdict(profile))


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
