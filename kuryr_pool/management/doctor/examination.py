"""The checks as the leader makes them: with its credentials, and with what it knows of the pools."""

from collections.abc import Iterator

from kuryr_pool.management.doctor import address_sets, admitted, needs, policies
from kuryr_pool.management.doctor.cloud import CloudChecks
from kuryr_pool.management.doctor.cluster import check_cluster
from kuryr_pool.management.doctor.failures import failure, guarded
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.protocol import Steps, counted, some_of
from kuryr_pool.management.results import ERROR, NOTE, OK, WARNING, Diagnosis, DoctorReport
from kuryr_pool.old_pods.links import check_links


def doctor(leader: Leader) -> Steps[DoctorReport]:
    yield "Checking the cloud and the cluster"
    return DoctorReport(tuple(_examine(leader)))


def _examine(leader: Leader) -> Iterator[Diagnosis]:
    settings = leader.settings
    nodes = sorted(leader.node_cache.values(), key=lambda node: node.name)
    yield Diagnosis("controller", OK, f"One leads cluster {leader.cloud.mark.cluster_id}")
    if leader.cluster().draining:
        yield Diagnosis("controller", ERROR, "A purge has begun, so pods get no ports", "kuryr-pool purge --cancel")
    if settings.vif_pool.halt_deletes:
        fix = "once the cloud is well, turn off [vif_pool] halt_deletes and send SIGHUP"
        yield Diagnosis("controller", WARNING, "halt_deletes is on, so surplus ports pile up", fix)
    yield from CloudChecks(settings, leader.cloud, nodes, needs.of_nodes(settings, leader.nodes())).run()
    yield from _pools(leader)
    if not leader.cluster().draining:
        yield from _gateways(leader)
        yield from guarded(address_sets.CHECK, address_sets.check_address_sets(leader.kube, nodes))
    yield from guarded(admitted.CHECK, admitted.check_admitted(leader))
    yield from check_links(leader)
    yield from check_cluster(settings, leader.kube, nodes)
    yield from guarded(policies.CHECK, policies.check_policies(leader))


def _pools(leader: Leader) -> Iterator[Diagnosis]:
    cluster = leader.cluster()
    troubles, pools = [cluster.trouble, *cluster.refusals], 0
    for node in leader.nodes():
        # A pool that needs nothing is not refilled, so its last trouble may be long past.
        troubles += [node.trouble, *(pool.trouble for pool in node.pools.values() if needs.of_pool(node, pool))]
        pools += len(node.pools)
    by_reason = {one.reason: one for one in troubles if one and one.reason != "Draining"}
    for trouble in by_reason.values():
        yield failure("pools", trouble)
    if not by_reason:
        yield Diagnosis("pools", OK, f"{counted(pools, 'pool')}, none in trouble")


def _gateways(leader: Leader) -> Iterator[Diagnosis]:
    if not leader.settings.services.enabled:
        message = "There are no gateway ports, so a node reaches only its own pods, unless you route it to the others"
        yield Diagnosis("services", NOTE, message, "for NodePorts and host-network clients, set [services] enabled")
        return
    nodes = [node for node in leader.nodes() if node.driver and node.answered]
    if without := sorted(node.name for node in nodes if node.gateway is None):
        message = f"There is no gateway port on {some_of(without)}, so NodePorts there reach no other node's pods"
        yield Diagnosis("services", WARNING, message, "unless it has just joined, see the Node's Events")
    else:
        yield Diagnosis("services", OK, "Each node that has a daemon has its gateway port to the other nodes' pods")
