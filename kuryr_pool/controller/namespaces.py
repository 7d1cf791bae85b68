"""Make a network for each namespace, add subnets to one that is full, and remove it when the namespace is gone."""

import contextlib
import logging
from collections.abc import Callable, Collection
from typing import NamedTuple

from kuryr_pool.drivers.contracts import Context, NetworkKey
from kuryr_pool.drivers.selection import Choice
from kuryr_pool.drivers.teams import project_of
from kuryr_pool.kube import paths
from kuryr_pool.model.cluster import Namespace
from kuryr_pool.model.inventory import Inventory
from kuryr_pool.model.trouble import NotYetError, TroubleError
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.networks import NamespaceNetwork, SubnetPool, network_name
from kuryr_pool.neutron.ports import NeutronPort
from kuryr_pool.neutron.proofs import Unused, Vacant
from kuryr_pool.pools.dependencies import Dependencies
from kuryr_pool.startup.ranges import pod_router
from kuryr_pool.takeover.networks import kuryr_networks
from kuryr_pool.teams.directory import Team

LOG = logging.getLogger(__name__)

_SURVEY = ("", "")
_SURVEY_EVERY = 300.0
_DRAIN_CHECK, _IN_USE_CHECK = 3.0, 30.0

_Ref = tuple[str, str]  # a namespace's UID and name


class _Wish(NamedTuple):
    """The network that a namespace should have."""

    key: NetworkKey
    pools: tuple[str, ...]
    team: Team | None


class NamespaceNetworks:
    """Networks are made under the namespace driver or for a NetworkProfile, and stay as long as their namespace."""

    def __init__(
        self,
        deps: Dependencies,
        choice: Choice,
        context: Context,
        subnets: dict[NetworkKey, tuple[str, ...]],
        troubles: dict[NetworkKey, TroubleError],
        on_news: Callable[[Namespace], None],
        on_other_subnets: Callable[[], None],
    ) -> None:
        """Keeps `subnets` and `troubles`, which the drivers read: what is made, or why nothing is."""
        self._deps = deps
        self._projects = choice.namespace_project(context)
        self._subnets = subnets
        self._troubles = troubles
        self._on_news = on_news
        self._on_other_subnets = on_other_subnets
        self._options = deps.settings.namespace_subnet
        self._enabled = choice.subnets.per_namespace
        self._teams = context.teams
        self._owners: dict[NetworkKey, str] = {}  # the project of each that is made
        self._pools: dict[str, set[str]] = {}  # by namespace UID, the subnet pools that it may have networks from
        self._full: dict[NetworkKey, Collection[str]] = {}  # a family that is to get a further subnet
        self._surveyed = False
        self.queue = deps.queue("namespace", self._reconcile, workers=2)
        deps.namespaces.subscribe(self._on_change)

    def survey(self) -> None:
        self.queue.add(_SURVEY)

    def remember(self, inventory: Inventory) -> None:
        """Take an earlier leader's word, so that its pools serve while Neutron is down."""
        for entry in inventory.spec.ports.values():
            subnet = entry.port.addresses[0].subnet
            if subnet.namespace_uid:
                # It may have grown since some node's inventory was written.
                key, listed = (subnet.namespace_uid, subnet.subnet_pool), entry.pool.profile.subnets
                self._subnets[key] = max(self._subnets.get(key, ()), listed, key=len)

    def draining_changed(self) -> None:
        if not self._deps.ledger.cluster.draining:
            self._subnets.clear()  # a purge may have deleted them
        self.survey()

    def adopt(self, namespace: Namespace, subnets: tuple[str, ...]) -> None:
        """A network of Kuryr's has just been given our mark."""
        if subnets and len(subnets) >= len(self._options.pools):
            self._ready(namespace, "", subnets)
        self.queue.retry_now((namespace.uid, namespace.name))

    def namespace_on(self, subnets: Collection[str]) -> Namespace | None:
        """Return the namespace whose network has just these."""
        uids = {uid for (uid, _), own in self._subnets.copy().items() if set(own) == set(subnets)}
        return next((one for one in self._deps.namespaces.values() if one.uid in uids), None) if uids else None

    def grow(self, namespace: Namespace, full: Collection[str]) -> None:
        """Give it a further subnet, unless their family has got one meanwhile."""
        if wish := self._wish(namespace):
            self._full[wish.key] = full
            self.queue.add((namespace.uid, namespace.name), urgent=True)

    def learn_subnets(self) -> None:
        """Make sure that the subnets of earlier leaders are known. Raises TroubleError."""
        if not self._surveyed and (self._enabled or self._wishes()):
            self._survey()

    def consider_all(self) -> None:
        for namespace in self._deps.namespaces.values():
            self._consider(namespace)

    def _consider(self, namespace: Namespace) -> None:
        if wish := self._wish(namespace) if self._surveyed else None:
            if wish.key not in self._subnets:
                self.queue.add((namespace.uid, namespace.name), urgent=True)
            self._compare_projects(namespace, wish)

    def _wish(self, namespace: Namespace) -> _Wish | None:
        try:
            team = self._teams.team_of(namespace)
        except (TroubleError, NotYetError):
            return None  # It is considered again when its profile is well.
        if team and (pool := team.ids.subnet_pool):
            return _Wish((namespace.uid, pool), (pool,), team)
        by_driver = self._enabled and not (team and team.ids.subnets)
        return _Wish((namespace.uid, ""), self._options.pools, team) if by_driver else None

    def _wishes(self) -> list[tuple[Namespace, _Wish]]:
        return [(one, wish) for one in self._deps.namespaces.values() if (wish := self._wish(one))]

    def _project(self, namespace: Namespace, team: Team | None) -> str:
        default = self._deps.settings.neutron_defaults.project
        return (team and project_of(team, namespace, default)) or self._projects.project(namespace)

    def _compare_projects(self, namespace: Namespace, wish: _Wish) -> None:
        """Neutron cannot give a network to another project."""
        with contextlib.suppress(TroubleError, NotYetError):
            owner, due = self._owners.get(wish.key), self._project(namespace, wish.team)
            if owner and owner != due:
                message = f"Its network stays in project {owner}, where it was made; to move it to {due}, make it anew"
                self._deps.events.warn(namespace, TroubleError("NetworkInOtherProject", message))

    def _on_change(self, old: Namespace | None, new: Namespace | None) -> None:
        gone = old and (new is None or new.uid != old.uid)
        if old and gone and (self._enabled or old.uid in self._pools or self._keys_of(old.uid)):
            self.queue.add((old.uid, old.name))
        if new:
            self._consider(new)

    def _keys_of(self, uid: str) -> list[NetworkKey]:
        return [key for key in {*self._subnets.copy(), *self._troubles.copy()} if key[0] == uid]

    def _reconcile(self, ref: _Ref) -> None:
        uid, name = ref
        namespace = self._deps.namespaces.get(name)
        if ref == _SURVEY:
            self._survey()
        elif namespace is None or namespace.uid != uid:
            self._remove(uid, name)
        elif (wish := self._wish(namespace)) and not (namespace.terminating or self._deps.ledger.cluster.draining):
            try:
                self._make(namespace, wish)
            except TroubleError as error:
                self._report(namespace, wish, error)
                raise

    def _survey(self) -> None:
        """Find the networks that are whole with a few calls, and queue the rest."""
        deps, wishes = self._deps, self._wishes()
        try:
            routed = self._routed(pod_router(deps.settings, deps.cloud)) if self._enabled or wishes else set()
            networks = deps.cloud.networks.ours(routed=routed)
        except TroubleError as error:
            for namespace, wish in wishes:
                if wish.key not in self._subnets:
                    self._report(namespace, wish, error)
            raise
        self._surveyed = True
        whole = set()
        for network in networks:
            self._pools.setdefault(network.namespace_uid, set()).add(network.subnet_pool)
            subnets, owner = set(network.subnets), deps.namespaces.get(network.namespace_name)
            families = 1 if network.subnet_pool else max(1, len(self._options.pools))
            # It may have grown since it was listed.
            lacking = subnets < set(self._subnets.get((network.namespace_uid, network.subnet_pool), ()))
            complete = len(set(network.subnets.values())) >= families and subnets <= routed and not lacking
            if complete and owner and owner.uid == network.namespace_uid:
                self._owners[owner.uid, network.subnet_pool] = network.project
                self._ready(owner, network.subnet_pool, tuple(subnets))
                if not network.doubles:
                    whole.add((owner.uid, network.subnet_pool))
            else:
                self.queue.add((network.namespace_uid, network.namespace_name))
        for namespace, wish in self._wishes():
            if wish.key not in whole:
                self.queue.add((namespace.uid, namespace.name))
        self.queue.add(_SURVEY, _SURVEY_EVERY)

    def _routed(self, router: str) -> set[str]:
        if not router:
            raise TroubleError("InvalidProfile", "The default pod subnet is on no router that its subnet could join")
        return self._deps.cloud.routers.joined_subnets(router)

    def _make(self, namespace: Namespace, wish: _Wish) -> None:
        """Each step looks before it acts, so this can be repeated from any point."""
        cloud, project = self._deps.cloud, self._project(namespace, wish.team)
        name = network_name(namespace, wish.key[1])
        self._pools.setdefault(namespace.uid, set()).add(wish.key[1])
        cloud.check_project(project)
        pools = cloud.networks.subnet_pools(wish.pools)
        routed = self._routed(router := pod_router(self._deps.settings, cloud))
        # In this order, a network that is being taken over shows in one list or the other.
        kuryrs = not wish.key[1] and kuryr_networks(self._deps.kube, cloud, [namespace])
        found = sorted(cloud.networks.ours(name, routed), key=lambda one: -len(one.subnets))
        if kuryrs and not found:
            raise TroubleError("AwaitingMigration", "Kuryr's has yet to be taken over; run kuryr-pool migrate")
        network = found[0] if found else cloud.networks.create(name, project)
        for double in found[1:]:  # of a create that landed late
            if not (double.subnets or self._deps.ledger.cluster.settings.halt_deletes):
                cloud.networks.delete(double.id, Vacant(cloud.ports.matching({"network_id": double.id})))
        on_doubles = {one: cloud.ports.matching({"fixed_ips": f"subnet_id={one}"}) for one in network.doubles}
        # One that has our ports is no double: someone took it off the router.
        used = {one: network.doubles[one] for one, ports in on_doubles.items() if any(map(cloud.ports.is_ours, ports))}
        subnets, full = {**network.subnets, **used}, self._full.get(wish.key, ())
        for pool in pools:
            if all(one in full for one, version in subnets.items() if version == pool.ip_version):
                spare = (one for one, version in network.doubles.items() if version == pool.ip_version)
                added = next((one for one in spare if one not in subnets), None)
                subnets[added or self._create_subnet(network, name, wish, pool)] = pool.ip_version
        for subnet in subnets.keys() - routed:
            cloud.routers.join(router, subnet)
        LOG.info("Namespace %s has network %s, with the subnets %s", namespace.name, network.id, ", ".join(subnets))
        self._owners[wish.key] = network.project
        self._full.pop(wish.key, None)
        self._ready(namespace, wish.key[1], tuple(subnets))
        for subnet in () if self._deps.ledger.cluster.settings.halt_deletes else on_doubles.keys() - subnets.keys():
            cloud.networks.delete_subnet(subnet, Vacant(on_doubles[subnet]))

    def _create_subnet(self, network: NamespaceNetwork, name: str, wish: _Wish, pool: SubnetPool) -> str:
        length = wish.team.prefix_length if wish.team else None
        try:
            return self._deps.cloud.networks.create_subnet(network.id, name, network.project, pool, length)
        except NeutronError as error:
            if not error.outage:  # By the time that there is a range, the network may have room again.
                self._full.pop(wish.key, None)
            raise

    def _ready(self, namespace: Namespace, subnet_pool: str, subnets: tuple[str, ...]) -> None:
        before = self._subnets.get((namespace.uid, subnet_pool), subnets)
        if changed := set(before) != set(subnets):
            self._deps.cloud.subnets.learn(subnets)
        self._subnets[namespace.uid, subnet_pool] = subnets
        if changed:
            self._on_other_subnets()
        self._troubles.pop((namespace.uid, subnet_pool), None)
        self._on_news(namespace)

    def _report(self, namespace: Namespace, wish: _Wish, error: TroubleError) -> None:
        lack = "gets no further subnet" if wish.key in self._subnets else "has no network"
        trouble = TroubleError(error.reason, f"Namespace {namespace.name} {lack}: {error}")
        self._deps.events.warn(namespace, trouble)
        self._troubles[wish.key] = trouble
        self._on_news(namespace)

    def _remove(self, uid: str, name: str) -> None:
        deps = self._deps
        # A cache's word is not enough for a deletion.
        stored = deps.kube.find(paths.named(paths.NAMESPACES, name))
        if stored and stored["metadata"]["uid"] == uid:
            raise NotYetError(f"the watch has yet to show namespace {name}")
        for key in self._keys_of(uid):
            self._pools.setdefault(uid, set()).add(key[1])
            for known in (self._subnets, self._troubles, self._owners, self._full):
                known.pop(key, None)
        names = [network_name(Namespace(name, uid), pool) for pool in sorted(self._pools.get(uid, [""]))]
        for network in [network for one in names for network in deps.cloud.networks.ours(one)]:
            self._close_pools(network)
            router = pod_router(deps.settings, deps.cloud)
            ports = deps.cloud.ports.matching({"network_id": network.id})
            with deps.ledger.reserve(port.id for port in ports) as unbooked:
                strangers = [port for port in ports if port.id in unbooked and not _unused_of_ours(deps, port)]
            if objection := Vacant(strangers, router).objection():
                message = f"Network {network.id} of the deleted namespace {name} is left as it is. {objection}"
                deps.events.warn(Namespace(name, uid), TroubleError("NetworkInUse", message))
                self.queue.add((uid, name), _IN_USE_CHECK)
                return
            proof = Vacant(ports, router)
            if deps.ledger.cluster.settings.halt_deletes or proof.objection():
                self.queue.add((uid, name), _DRAIN_CHECK)
                return
            for subnet in (*network.subnets, *network.doubles) if router else ():
                deps.cloud.routers.leave(router, subnet, proof)
            deps.cloud.networks.delete(network.id, proof)
            deps.cloud.subnets.forget([*network.subnets, *network.doubles])
            LOG.info("Deleted network %s of namespace %s", network.id, name)
        self._pools.pop(uid, None)

    def _close_pools(self, network: NamespaceNetwork) -> None:
        subnets = {*network.subnets, *network.doubles}
        ledger = self._deps.ledger
        for key in [
            key for view in ledger.read_all() for key in view.pools if subnets.intersection(key.profile.subnets)
        ]:
            with ledger.edit(key.node) as book:
                book.close(key)


def _unused_of_ours(deps: Dependencies, port: NeutronPort) -> bool:
    """The audit deletes such an orphan."""
    return not Unused(deps.cloud.mark, [port]).objection()
