"""The checks as the leader makes them: with its credentials, and with what it knows of the pools."""

from collections.abc import Iterator

from kuryr_pool.management.doctor import needs
from kuryr_pool.management.doctor.cloud import CloudChecks
from kuryr_pool.management.doctor.cluster import NETWORK_POLICY, check_cluster
from kuryr_pool.management.doctor.failures import failure, guarded
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.protocol import Steps, counted
from kuryr_pool.management.results import ERROR, OK, WARNING, Diagnosis, DoctorReport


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
    yield from guarded("services", _services(leader))
    yield from check_cluster(settings, leader.kube, nodes)
    yield NETWORK_POLICY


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


def _services(leader: Leader) -> Iterator[Diagnosis]:
    if not leader.settings.services.enabled:
        return
    yield from ()
