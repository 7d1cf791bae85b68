"""Keep the names of the projects, subnets and groups that are in use, for Events and for the command."""

from kuryr_pool.drivers.profiles import default_profile
from kuryr_pool.neutron.catalogue import PROJECTS
from kuryr_pool.neutron.names import Names
from kuryr_pool.pools.dependencies import CLUSTER, Dependencies

_FIRST_AFTER, _EVERY = 120.0, 600.0


class NameReader:
    def __init__(self, deps: Dependencies, names: Names) -> None:
        self._deps = deps
        self._names = names
        self.queue = deps.queue("names", self._read, first_pause=15.0)

    def begin(self) -> None:
        self.queue.add(CLUSTER, _FIRST_AFTER)

    def collections(self) -> dict[str, str]:
        """Return the collection of each id that a message may have."""
        settings, profiles = self._deps.settings, {default_profile(self._deps.settings)}
        found: dict[str, str] = {}
        for book in self._deps.ledger.read_all():
            profiles.update(key.profile for key in book.pools)
            found |= {book.machine.trunk.id: "trunks"} if book.machine.trunk else {}
        if template := self._deps.ledger.cluster.gateways:
            profiles.add(template.profile)
        for profile in profiles:
            found |= {profile.project: PROJECTS} | dict.fromkeys(profile.subnets, "subnets")
            found |= dict.fromkeys(profile.security_groups, "security-groups")
        found |= dict.fromkeys(settings.pod_vif_nested.worker_nodes_subnets, "subnets")
        return found | dict.fromkeys(filter(None, [settings.namespace_subnet.pod_router]), "routers")

    def _read(self, _: str) -> None:
        collections = self.collections()
        self._names.forget_all_but(collections)
        self._names.read(self._names.due(collections))
        self.queue.add(CLUSTER, _EVERY)
