"""What is wrong now. status, doctor and explain all take it from here, and each trouble is derived from its cause."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from kuryr_pool.management.daemons import DaemonState, Health
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.policies import refused_policies
from kuryr_pool.management.protocol import counted, some_of
from kuryr_pool.management.results import Standing, Trouble
from kuryr_pool.management.snapshot import ClusterSnapshot, NodeSnapshot, PortSnapshot
from kuryr_pool.model.claim import CLAIM_PREFIX
from kuryr_pool.neutron.ports import NeutronPort

CONTROLLER, POOLS, DAEMONS, PODS, POLICIES = "controller", "pools", "daemons", "pods", "network policy"
PROFILES, FLOATING_IPS = "profiles", "floating IPs"
CLAIMS = "claims"
# The reasons that are one claim's affair. Where a node is behind one, that has a trouble of its own.
OF_ONE_CLAIM = ("Claim", "InvalidClaim", "AddressNot", "AddressTaken", "NeutronRefused")
_MOST_OF_A_REASON = 5
_COMES_UP_WITHIN = 10.0


def everywhere(leader: Leader, nodes: Sequence[NodeSnapshot], health: Mapping[str, Health]) -> list[Standing]:
    cluster = leader.cluster()
    found = list(of_controller(cluster))
    found += _of_refusals_and_claims(leader, cluster)
    found += [about(why, PROFILES, name) for name, why in cluster.network_profiles.items() if why]
    for node in nodes:
        found += of_node(cluster, node, health.get(node.name))
        found += [about(pool.trouble, POOLS) for pool in node.pools.values() if pool.trouble]
        for key in node.holders | (node.waiting.keys() & cluster.cut_off.keys()):
            found += [about(why, PODS, leader.pod_name(key)) for why in of_pod(cluster, node, key)]
    # A pod that is refused a port for it is among the refusals.
    unmet = (one for one in leader.floating_ips() if one.project)
    found += [about(one.trouble, FLOATING_IPS, one.holder) for one in unmet if one.trouble]
    found += [about(why, POLICIES) for why in refused_policies(leader, nodes)]
    return gathered(one for one in found if one.reason != "Draining")


def _of_refusals_and_claims(leader: Leader, cluster: ClusterSnapshot) -> Iterator[Standing]:
    for key, why in cluster.refusals.items():
        if why:
            pod = leader.pod_cache.get(key)
            of_claim = why.reason == "InvalidClaim" or (pod and pod.claim and why.reason.startswith(OF_ONE_CLAIM))
            yield about(why, CLAIMS if of_claim else POOLS, leader.pod_name(key))
    yield from (about(one.trouble, CLAIMS, f"{CLAIM_PREFIX}{one.claim}") for one in leader.claims() if one.trouble)


def of_controller(cluster: ClusterSnapshot) -> Iterator[Standing]:
    """An outage fails many workers, each with a request of its own. The first speaks for all."""
    told = {cluster.trouble.reason} if cluster.trouble else set()
    yield from [about(cluster.trouble, POOLS)] if cluster.trouble else []
    for part, trouble in cluster.failures:
        if trouble.reason not in told:
            told.add(trouble.reason)
            yield about(trouble, CONTROLLER, part)


def of_node(cluster: ClusterSnapshot, node: NodeSnapshot, health: Health | None) -> Iterator[Standing]:
    """A node without a daemon may be another plugin's, so its silence is no trouble until a pod waits."""
    if node.gone:
        return
    # With a label that is refused it gets no inventory, and so its daemon cannot answer.
    yield from [about(node.trouble, POOLS)] if node.trouble else []
    if not is_served(node):
        return
    yield from [about(node.silence, DAEMONS)] if node.silence else []
    yield from of_daemon(node.name, health, node.reported, cluster.draining)
    if node.left_alone:
        yield about(Trouble("LeftAloneOnNode", some_of(list(node.left_alone))), DAEMONS, node.name)


def of_daemon(node: str, health: Health | None, reported: Collection[Trouble], draining: bool) -> Iterator[Standing]:
    if health and health.state is DaemonState.DOWN:
        yield about(Trouble("NodeNotAnswering", f"kuryr-daemon {health.cause}"), DAEMONS, node)
        return  # What it last reported may have ended.
    yield from (about(trouble, DAEMONS, node) for trouble in reported)
    unready = health and health.state is DaemonState.UNREADY and not draining
    if health and unready and all(health.cause != trouble.message for trouble in reported):
        yield about(Trouble("DaemonNotReady", f"kuryr-daemon is not ready: {health.cause}"), DAEMONS, node)


def of_pod(cluster: ClusterSnapshot, node: NodeSnapshot, key: str) -> list[Trouble]:
    """Those of a pod that has been given its ports."""
    on_node = sorted(cluster.altered.keys() & node.ports.keys())
    altered = [cluster.altered[one] for one in on_node if key in node.ports[one].holders]
    return [*filter(None, [cluster.cut_off.get(key) or node.complaints.get(key)]), *altered]


def of_port(leader: Leader, held: PortSnapshot, seen: NeutronPort | None) -> Trouble | None:
    """Compare a running pod's port with what Neutron has just shown."""
    subject = f"Port {held.port.id}"
    if seen is None or leader.cloud.ports.is_anothers(seen):
        return Trouble("PortLost", f"{subject} is gone from Neutron; delete the pod to give it a working one")
    fields = leader.differences(held.pool.node, seen)
    if fields is None:
        return Trouble("PortNotReady", f"{subject} does not work: its addresses were changed; delete the pod")
    if fields:
        return Trouble(
            "PortChanged", f"{subject} was changed in Neutron ({', '.join(fields)}); the change will be undone"
        )
    if not seen.active and held.seconds_in_state > _COMES_UP_WITHIN:
        return Trouble("PortNotReady", f"{subject} is not ACTIVE in Neutron: see to the switch on {held.pool.node}")
    return None


def is_served(node: NodeSnapshot) -> bool:
    return bool(node.answered or node.starting or node.ports or node.status_fault)


def unchecked_daemons(health: Mapping[str, Health]) -> list[str]:
    by_cause: dict[str, list[str]] = {}
    for node, found in sorted(health.items()):
        if found.state is DaemonState.UNCHECKED:
            by_cause.setdefault(found.cause, []).append(node)
    return [f"The daemon on {some_of(nodes)}, as {cause}" for cause, nodes in by_cause.items()]


def gathered(troubles: Iterable[Standing]) -> list[Standing]:
    """Put together those that differ only in their subjects, and show but a few of each reason."""
    by_reason: dict[tuple[str, str], dict[str, list[str]]] = {}
    for one in troubles:
        by_reason.setdefault((one.scope, one.reason), {}).setdefault(one.message, []).extend(one.subjects)
    found = []
    for (scope, reason), messages in by_reason.items():
        some = [Standing(reason, message, scope, tuple(sorted(set(names)))) for message, names in messages.items()]
        found += some[:_MOST_OF_A_REASON]
        if rest := some[_MOST_OF_A_REASON:]:
            subjects = tuple(name for one in rest for name in one.subjects)
            found.append(Standing(reason, f"so it is in {counted(len(rest), 'more case')}", scope, subjects))
    return found


def about(trouble: Trouble, scope: str, *subjects: str) -> Standing:
    return Standing(trouble.reason, trouble.message, scope, subjects)
