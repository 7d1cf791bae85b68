"""The checks as the leader makes them: with its credentials, and with what it knows of the pools."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kuryr_pool.management import troubles
from kuryr_pool.management.doctor import address_sets, admitted, needs, placement, policies, stored
from kuryr_pool.management.doctor.cloud import CloudChecks, without_cloud
from kuryr_pool.management.doctor.cluster import check_admission, check_daemons
from kuryr_pool.management.doctor.failures import failure, guarded
from kuryr_pool.management.errands import from_cloud
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.protocol import Steps, counted, some_of
from kuryr_pool.management.results import ERROR, NOTE, OK, WARNING, Diagnosis, DoctorReport, Standing
from kuryr_pool.management.snapshot import NodeSnapshot
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.old_pods.links import check_links

_CLOUD_ANSWERS_WITHIN = 15.0


def doctor(leader: Leader) -> Steps[DoctorReport]:
    yield "Checking the cloud and the cluster"
    try:
        aliases: set[str] | NeutronError = yield from from_cloud(
            leader, leader.cloud.catalogue.extensions, _CLOUD_ANSWERS_WITHIN
        )
    except NeutronError as error:
        aliases = error
    nodes = sorted((node for node in leader.nodes() if not node.gone), key=lambda node: node.name)
    health = leader.daemon_health([node.name for node in nodes if node.answered], fresh=True)
    standing = troubles.everywhere(leader, nodes, health)

    def of(scope: str) -> list[Diagnosis]:
        return [failure(scope, one) for one in standing if one.scope == scope]

    found = [*_controller(leader, of(troubles.CONTROLLER)), *_cloud(leader, nodes, aliases, of(troubles.PODS))]
    if count := len(leader.cluster().network_profiles):
        found += of(troubles.PROFILES) or [
            Diagnosis(troubles.PROFILES, OK, f"{counted(count, 'NetworkProfile')}, all ready")
        ]
    if count := sum(1 for one in leader.floating_ips() if one.project):
        found += of(troubles.FLOATING_IPS) or [
            Diagnosis(troubles.FLOATING_IPS, OK, f"{counted(count, 'floating IP')} asked for, none in trouble")
        ]
    found += _claims(leader, [one for one in standing if one.scope == troubles.CLAIMS])
    pools = sum(len(node.pools) for node in nodes)
    found += of(troubles.POOLS) or [Diagnosis(troubles.POOLS, OK, f"{counted(pools, 'pool')}, none in trouble")]
    if not leader.cluster().draining:
        found += _gateways(leader, nodes)
        known = sorted(leader.node_cache.values(), key=lambda node: node.name)
        found += guarded(address_sets.CHECK, address_sets.check_address_sets(leader.kube, known))
    found += check_links(leader, nodes)
    found += check_daemons([node.name for node in nodes], health, of(troubles.DAEMONS))
    found += guarded(stored.CHECK, stored.check_known(leader, nodes))
    found += check_admission(leader.kube)
    found += guarded(troubles.POLICIES, policies.check_policies(leader, nodes, of(troubles.POLICIES)))
    return DoctorReport(tuple(found))


def _controller(leader: Leader, failures: list[Diagnosis]) -> Iterator[Diagnosis]:
    check, cluster_id = troubles.CONTROLLER, leader.cloud.mark.cluster_id
    yield from failures or [Diagnosis(check, OK, f"One leads cluster {cluster_id}, and none of its work keeps failing")]
    if leader.cluster().draining:
        yield Diagnosis(check, ERROR, "A purge has begun, so pods get no ports", "kuryr-pool purge --cancel")
    if leader.settings.vif_pool.halt_deletes:
        fix = "once the cloud is well, turn off [vif_pool] halt_deletes and send SIGHUP"
        yield Diagnosis(check, WARNING, "halt_deletes is on, so surplus ports pile up", fix)


def _claims(leader: Leader, standing: list[Standing]) -> Iterator[Diagnosis]:
    """What a tenant can bring about is no error of the cluster's."""
    for one in standing:
        finding = failure(troubles.CLAIMS, one)
        yield replace(finding, level=WARNING) if one.reason.startswith(troubles.OF_ONE_CLAIM) else finding
    if not standing and (count := len(leader.claims())):
        yield Diagnosis(troubles.CLAIMS, OK, f"{counted(count, 'PortClaim')}, none in trouble")


def _cloud(
    leader: Leader, nodes: Sequence[NodeSnapshot], aliases: set[str] | NeutronError, of_pods: list[Diagnosis]
) -> Iterator[Diagnosis]:
    more = {
        placement.ROUTING: placement.check_routing(leader, nodes),
        placement.AGENTS: placement.check_agents(leader, nodes),
        admitted.CHECK: admitted.check_admitted(leader, nodes),
        troubles.PODS: placement.check_held_ports(leader, nodes, of_pods),
    }
    yield from of_pods
    if isinstance(aliases, NeutronError):
        yield from without_cloud(aliases, more)
        return
    served = [node for node in nodes if troubles.is_served(node)] or nodes
    known = list(filter(None, (leader.node_cache.get(node.name) for node in served)))
    yield from CloudChecks(leader.settings, leader.cloud, known, needs.of_nodes(leader.settings, served)).run(aliases)
    for check, findings in more.items():
        yield from guarded(check, findings)


def _gateways(leader: Leader, nodes: Sequence[NodeSnapshot]) -> Iterator[Diagnosis]:
    if not leader.settings.services.enabled:
        message = "There are no gateway ports, so a node reaches only its own pods, unless you route it to the others"
        yield Diagnosis("services", NOTE, message, "for NodePorts and host-network clients, set [services] enabled")
    elif without := [node.name for node in nodes if node.driver and node.answered and node.gateway is None]:
        message = f"There is no gateway port on {some_of(without)}, so NodePorts there reach no other node's pods"
        yield Diagnosis("services", WARNING, message, "unless it has just joined, see the Node's Events")
    else:
        yield Diagnosis("services", OK, "Each node that has a daemon has its gateway port to the other nodes' pods")
