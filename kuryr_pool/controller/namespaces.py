"""Make a network for each namespace, and remove it when the namespace is gone."""

import logging
from collections.abc import Callable

from kuryr_pool.drivers.contracts import Context
from kuryr_pool.drivers.selection import Choice
from kuryr_pool.kube import paths
from kuryr_pool.model.cluster import Namespace
from kuryr_pool.model.inventory import Inventory
from kuryr_pool.model.trouble import NotYetError, TroubleError
from kuryr_pool.neutron.networks import NamespaceNetwork, network_name
from kuryr_pool.neutron.ports import NeutronPort
from kuryr_pool.neutron.proofs import Unused, Vacant
from kuryr_pool.pools.dependencies import Dependencies
from kuryr_pool.takeover.networks import kuryr_networks

LOG = logging.getLogger(__name__)

_SURVEY = ("", "")
_SURVEY_EVERY = 300.0
_DRAIN_CHECK, _IN_USE_CHECK = 3.0, 30.0

_Ref = tuple[str, str]  # a namespace's UID and name


class NamespaceNetworks:
    """Networks are made only under the namespace driver, but removed under any."""

    def __init__(
        self,
        deps: Dependencies,
        choice: Choice,
        context: Context,
        subnets: dict[str, tuple[str, ...]],
        troubles: dict[str, TroubleError],
        on_news: Callable[[Namespace], None],
    ) -> None:
        """Keeps `subnets` and `troubles`, which the driver reads: by namespace UID, what is made, or why nothing is."""
        self._deps = deps
        self._projects = choice.namespace_project(context)
        self._subnets = subnets
        self._troubles = troubles
        self._on_news = on_news
        self._options = deps.settings.namespace_subnet
        self._enabled = choice.subnets.per_namespace
        self._surveyed = False
        self.queue = deps.queue("namespace", self._reconcile, workers=2)
        deps.namespaces.subscribe(self._on_change)

    def survey(self) -> None:
        self.queue.add(_SURVEY)

    def remember(self, inventory: Inventory) -> None:
        """Take an earlier leader's word, so that its pools serve while Neutron is down."""
        for entry in inventory.spec.ports.values():
            if uid := entry.port.addresses[0].subnet.namespace_uid:
                self._subnets[uid] = entry.pool.profile.subnets

    def draining_changed(self) -> None:
        if not self._deps.ledger.cluster.draining:
            self._subnets.clear()  # a purge may have deleted them
        self.survey()

    def adopt(self, namespace: Namespace, subnets: tuple[str, ...]) -> None:
        """A network of Kuryr's has just been given our mark."""
        if subnets and len(subnets) >= len(self._options.pools):
            self._ready(namespace, subnets)
        self.queue.retry_now((namespace.uid, namespace.name))

    def learn_subnets(self) -> None:
        """Make sure that the subnets of earlier leaders are known. Raises TroubleError."""
        if self._enabled and not self._surveyed:
            self._survey()

    def _on_change(self, old: Namespace | None, new: Namespace | None) -> None:
        if old and (new is None or new.uid != old.uid) and (self._enabled or old.uid in self._subnets):
            self.queue.add((old.uid, old.name))
        if new and self._enabled and self._surveyed and new.uid not in self._subnets:
            self.queue.add((new.uid, new.name), urgent=True)

    def _reconcile(self, ref: _Ref) -> None:
        uid, name = ref
        namespace = self._deps.namespaces.get(name)
        if ref == _SURVEY:
            self._survey()
        elif namespace is None or namespace.uid != uid:
            self._remove(uid, name)
        elif self._enabled and not (namespace.terminating or self._deps.ledger.cluster.draining):
            try:
                self._make(namespace)
            except TroubleError as error:
                self._report(namespace, error)
                raise

    def _survey(self) -> None:
        """Find the networks that are whole with a few calls, and queue the rest."""
        deps = self._deps
        try:
            routed = deps.cloud.routers.joined_subnets(self._options.pod_router) if self._enabled else set()
            networks = deps.cloud.networks.ours(routed=routed)
        except TroubleError as error:
            for namespace in deps.namespaces.values() if self._enabled else ():
                if namespace.uid not in self._subnets:
                    self._report(namespace, error)
            raise
        self._surveyed = True
        whole = set()
        for network in networks:
            subnets, owner = set(network.subnets.values()), deps.namespaces.get(network.namespace_name)
            complete = bool(subnets) and len(subnets) >= len(self._options.pools) and subnets <= routed
            if complete and owner and owner.uid == network.namespace_uid:
                self._ready(owner, tuple(subnets))
                if not network.doubles:
                    whole.add(owner.uid)
            else:
                self.queue.add((network.namespace_uid, network.namespace_name))
        for namespace in deps.namespaces.values() if self._enabled else ():
            if namespace.uid not in whole:
                self.queue.add((namespace.uid, namespace.name))
        self.queue.add(_SURVEY, _SURVEY_EVERY)

    def _make(self, namespace: Namespace) -> None:
        """Each step looks before it acts, so this can be repeated from any point."""
        cloud, project = self._deps.cloud, self._projects.project(namespace)
        cloud.check_project(project)
        pools = cloud.networks.subnet_pools(self._options.pools)
        routed = cloud.routers.joined_subnets(self._options.pod_router)
        # In this order, a network that is being taken over shows in one list or the other.
        kuryrs = kuryr_networks(self._deps.kube, cloud, [namespace])
        found = sorted(cloud.networks.ours(network_name(namespace), routed), key=lambda one: -len(one.subnets))
        if kuryrs and not found:
            raise TroubleError("AwaitingMigration", "Kuryr's has yet to be taken over; run kuryr-pool migrate")
        network = found[0] if found else cloud.networks.create(namespace, project)
        for double in found[1:]:  # of a create that landed late
            if not (double.subnets or self._deps.ledger.cluster.settings.halt_deletes):
                cloud.networks.delete(double.id, Vacant(cloud.ports.matching({"network_id": double.id})))
        subnets = dict(network.subnets)
        for pool in pools:
            if pool.ip_version not in subnets:
                subnets[pool.ip_version] = cloud.networks.create_subnet(network.id, namespace, project, pool)
        for subnet in set(subnets.values()) - routed:
            cloud.routers.join(self._options.pod_router, subnet)
        LOG.info("Namespace %s has network %s", namespace.name, network.id)
        self._ready(namespace, tuple(subnets.values()))
        for subnet in () if self._deps.ledger.cluster.settings.halt_deletes else set(network.doubles) - routed:
            cloud.networks.delete_subnet(subnet, Vacant(cloud.ports.matching({"fixed_ips": f"subnet_id={subnet}"})))

    def _ready(self, namespace: Namespace, subnets: tuple[str, ...]) -> None:
        self._subnets[namespace.uid] = subnets
        self._troubles.pop(namespace.uid, None)
        self._on_news(namespace)

    def _report(self, namespace: Namespace, error: TroubleError) -> None:
        trouble = TroubleError(error.reason, f"Namespace {namespace.name} has no network: {error}")
        self._deps.events.warn(namespace, trouble)
        self._troubles[namespace.uid] = trouble
        self._on_news(namespace)

    def _remove(self, uid: str, name: str) -> None:
        deps = self._deps
        # A cache's word is not enough for a deletion.
        stored = deps.kube.find(paths.named(paths.NAMESPACES, name))
        if stored and stored["metadata"]["uid"] == uid:
            raise NotYetError(f"the watch has yet to show namespace {name}")
        self._subnets.pop(uid, None)
        self._troubles.pop(uid, None)
        for network in deps.cloud.networks.ours(network_name(Namespace(name, uid))):
            self._close_pools(network)
            router = self._options.pod_router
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
            for subnet in (*network.subnets.values(), *network.doubles) if router else ():
                deps.cloud.routers.leave(router, subnet, proof)
            deps.cloud.networks.delete(network.id, proof)
            deps.cloud.subnets.forget(network.subnets.values())
            LOG.info("Deleted network %s of namespace %s", network.id, name)

    def _close_pools(self, network: NamespaceNetwork) -> None:
        subnets = set(network.subnets.values())
        ledger = self._deps.ledger
        for key in [
            key for view in ledger.read_all() for key in view.pools if subnets.intersection(key.profile.subnets)
        ]:
            with ledger.edit(key.node) as book:
                book.close(key)


def _unused_of_ours(deps: Dependencies, port: NeutronPort) -> bool:
    """The audit deletes such an orphan."""
    return not Unused(deps.cloud.mark, [port]).objection()
