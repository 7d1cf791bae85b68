"""Which nodes and pools an operator means."""

import dataclasses
from dataclasses import dataclass

from kuryr_pool.config.declaring import is_id
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.protocol import OperationError, some_of
from kuryr_pool.management.results import DIRECT
from kuryr_pool.model.port import PoolKey, Profile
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
    groups = tuple(_id_of(leader, "security-groups", word) for word in security_groups)
    subnets = tuple(_id_of(leader, "subnets", word) for word in subnets)
    selection = PoolFilter(names, _id_of(leader, PROJECTS, project), groups, subnets, link == DIRECT if link else None)
    if not namespace:
        return selection
    found = leader.namespace_cache.get(namespace)
    if found is None:
        raise OperationError(f"There is no namespace {namespace}")
    profile = selection.narrow(leader.profiles.verified_main_profile(found))
    return dataclasses.replace(selection, **dataclasses.asdict(profile))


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
