"""Remove all that the controller and the daemons made, in steps between which the command asks and evicts.

The command deletes the pods, with its user's rights: the controller has none to do so.
"""

import dataclasses
from collections.abc import Iterable, Iterator

from kuryr_pool.drivers.selection import choose
from kuryr_pool.kube import paths
from kuryr_pool.kube.writer import Unchanged
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.leftovers import Leftovers, find_leftovers, remove
from kuryr_pool.management.pools import check_may_delete
from kuryr_pool.management.protocol import OperationError, Steps, counted, pause_after, some_of
from kuryr_pool.management.results import HoldingPod, LostClaim, PurgeBegun, PurgeCancelled, PurgeFinished, PurgePlan
from kuryr_pool.management.snapshot import NodeSnapshot
from kuryr_pool.model.address_set import NAMES, is_newer
from kuryr_pool.model.claim import FINALIZER
from kuryr_pool.old_pods.leftovers import dead_routes


def plan(leader: Leader) -> PurgePlan:
    leftovers, nodes = _leftovers(leader), list(leader.nodes())
    with_daemon = tuple(sorted(node.name for node in nodes if _has_daemon(node)))
    claims = (one.claim for one in leader.claims() if one.port_id in leftovers.ports)
    lost = tuple(LostClaim(claim.key, claim.status.addresses) for claim in claims)
    return PurgePlan(leader.cloud.mark.cluster_id, leftovers.items(), with_daemon, _holders(leader, nodes), lost)


def begin(leader: Leader, cluster_id: str = "", evict: bool = False) -> Steps[PurgeBegun]:
    """Stop giving out ports and making them, for this leader and the next. Return the pods that still hold some."""
    if cluster_id != leader.cloud.mark.cluster_id.lower():
        raise OperationError(f"This is cluster {leader.cloud.mark.cluster_id}, not the one whose plan was shown")
    check_may_delete(leader)
    if (holders := _holders(leader, leader.nodes())) and not evict:
        raise OperationError(f"{counted(len(holders), 'pod')} took ports meanwhile: delete them, or use --evict")
    yield from _set_draining(leader, True)
    leader.audit_now()  # an orphan that is plugged goes only through its node's book
    return PurgeBegun(_holders(leader, leader.nodes()))


def finish(leader: Leader) -> Steps[PurgeFinished]:
    while True:
        if not leader.cluster().draining:
            raise OperationError("The purge was cancelled, or never begun")
        check_may_delete(leader)
        nodes = list(leader.nodes())
        if obstacle := _obstacle(leader, nodes):
            yield from pause_after(len(nodes), obstacle)
        elif (leftovers := _leftovers(leader)).items():
            for progress in remove(leader.cloud, leftovers):
                yield progress
                if not leader.cluster().draining or leader.settings.vif_pool.halt_deletes:
                    break
            yield "Checking that nothing is left"
        else:
            _delete_address_sets(leader)
            return PurgeFinished(tuple(_left_on_nodes(leader, nodes)))


def cancel(leader: Leader) -> Steps[PurgeCancelled]:
    was_draining = leader.cluster().draining
    if was_draining:
        yield from _set_draining(leader, False)
        if leader.claims():
            leader.take_in_marked_ports()  # which has their ports made again, before pods take the addresses
    return PurgeCancelled(was_draining)


def _set_draining(leader: Leader, draining: bool) -> Steps[None]:
    """One inventory that says so makes the next leader drain, so wait until all agree."""
    leader.set_draining(draining)
    nodes: Iterable[NodeSnapshot] = leader.nodes()
    while untold := [node.name for node in nodes if node.stored_draining not in (None, draining)]:
        if leader.cluster().draining != draining:
            raise OperationError("Someone else has begun or cancelled a purge meanwhile")
        yield from pause_after(len(untold), f"Writing the PortInventory of {some_of(sorted(untold))}")
        nodes = filter(None, map(leader.node, untold))


def _left_on_nodes(leader: Leader, nodes: list[NodeSnapshot]) -> Iterator[str]:
    if any(map(_has_daemon, nodes)):
        yield "IP forwarding and the other kernel settings stay until a reboot, as others may have come to rely on them"
        yield f"{leader.settings.cni_daemon.run_dir} stays, with the daemon's socket: remove it once that has stopped"
    for node in sorted(nodes, key=lambda node: node.name):
        yield from (f"on {node.name}, {what}" for what in node.left_alone)


def _delete_address_sets(leader: Leader) -> None:
    """Last of all, since pods are routed by them until they end."""
    for path in (paths.named(paths.ADDRESS_SETS, name) for name in NAMES):
        if (document := leader.kube.find(path)) and not is_newer(document):
            leader.writer.delete(path, Unchanged(version=document["metadata"]["resourceVersion"]))


def _holders(leader: Leader, nodes: Iterable[NodeSnapshot]) -> tuple[HoldingPod, ...]:
    pods = sorted(filter(None, (leader.pod_cache.get(key) for node in nodes for key in node.holders)), key=str)
    return tuple(HoldingPod(pod.namespace, pod.name, pod.uid, pod.node, bool(pod.config_hash)) for pod in pods)


def _has_daemon(node: NodeSnapshot) -> bool:
    return not node.gone and node.answered


def _obstacle(leader: Leader, nodes: list[NodeSnapshot]) -> str | None:
    if holders := [str(pod) for pod in _holders(leader, nodes)]:
        return f"Waiting for {counted(len(holders), 'pod')} to end: {some_of(holders)}"
    # Nothing would remove one after the uninstall, and its namespace could then never be deleted.
    if guarded := [one.claim.key for one in leader.claims() if FINALIZER in one.claim.finalizers]:
        return f"Taking the finalizer off {counted(len(guarded), 'claim')}: {some_of(guarded)}"
    ports, busy, unclean = 0, [], []
    for node in nodes:
        left = len(node.ports) + len(node.retired) + bool(node.gateway)
        ports += left + sum(pool.creating for pool in node.pools.values())
        busy += [node.name] if left else []
        unclean += [node.name] if _has_daemon(node) and not node.cleaned else []
    if ports:
        return f"Deleting {counted(ports, 'port')}; waiting for Neutron and the daemon on {some_of(sorted(busy))}"
    return f"Waiting for the daemon to clean {some_of(sorted(unclean))}" if unclean else None


def _leftovers(leader: Leader) -> Leftovers:
    cloud, router = leader.cloud, leader.settings.namespace_subnet.pod_router
    found = find_leftovers(cloud)
    if not (choose(leader.settings).subnets.per_namespace and leader.profiles.default.subnets):
        return found
    dead = dead_routes(router, leader.profiles.default.subnets, cloud, leader.kube)
    routes = {**found.routes, router: [*found.routes.get(router, ()), *dead]}
    return dataclasses.replace(found, routes=routes, free_next_hops={route.next_hop for route in dead})
