"""Whether every NetworkPolicy holds as it is written."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from kuryr_pool.kube import paths
from kuryr_pool.management import troubles
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.protocol import counted, some_of
from kuryr_pool.management.results import ERROR, NOTE, OK, WARNING, Diagnosis
from kuryr_pool.management.snapshot import NodeSnapshot
from kuryr_pool.model.inventory import NETWORK_POLICY
from kuryr_pool.policy.coverage import is_audited, mode_fault, why_unfiltered
from kuryr_pool.policy.policies import NetworkPolicy, selecting

CHECK = troubles.POLICIES
_MOST = 20


def check_policies(leader: Leader, every_node: Sequence[NodeSnapshot], refused: list[Diagnosis]) -> Iterator[Diagnosis]:
    """Raises KubeError."""
    if not leader.settings.network_policy.enabled:
        fix = "unless something else enforces it, set [network_policy] enabled"
        yield Diagnosis(CHECK, NOTE, "NetworkPolicy is not enforced by kuryr-pool", fix)
        return
    policies = leader.policies()
    by_namespace = defaultdict(list)
    for policy in policies:
        by_namespace[policy.namespace].append(policy)
    nodes = {node.name: node for node in every_node if node.answered}
    findings = [*refused, *_pods(leader, by_namespace, nodes), *_namespaces(leader)]
    if leader.kube.find(f"{paths.PEER_SETS}?limit=1") is None:
        fix = "upgrade the chart, or kubectl apply -f contrib/manifests/crds.yaml -f contrib/manifests/rbac.yaml"
        findings.append(Diagnosis(CHECK, ERROR, "The CRD of PeerSets is not installed, so no selector admits", fix))
    if open_nodes := sorted(name for name, node in nodes.items() if NETWORK_POLICY not in node.features):
        message = f"The daemon on {some_of(open_nodes)} does not filter, so no pod that a policy selects starts there"
        findings.append(Diagnosis(CHECK, WARNING, message, "upgrade it, or see its options and its log"))
    count = f"{len(policies)} {'policy is' if len(policies) == 1 else 'policies are'}"
    yield from findings or [Diagnosis(CHECK, OK, f"{count} enforced, on {counted(len(nodes), 'node')}")]


def _pods(
    leader: Leader, by_namespace: dict[str, list[NetworkPolicy]], nodes: dict[str, NodeSnapshot]
) -> Iterator[Diagnosis]:
    unfiltered, closed, may_audit = defaultdict(list), [], leader.settings.network_policy.audit_namespaces
    for pod in leader.pod_cache.values():
        node = nodes.get(pod.node or "")
        if not (pod.needs_ports and pod.addresses and pod.namespace in by_namespace):
            continue
        cause = why_unfiltered(pod, node.features if node else (), node.direct_ports if node else ())
        enforced = not is_audited(leader.namespace_cache.get(pod.namespace), may_audit)
        if cause and enforced and selecting(by_namespace[pod.namespace], pod.labels):
            unfiltered[cause].append(str(pod))
        if node and not set(pod.port_ids).isdisjoint(node.closed_ports):
            closed.append(str(pod))
    for cause, names in sorted(unfiltered.items())[:_MOST]:
        why, _, fix = cause.rpartition(": ")
        yield Diagnosis(CHECK, ERROR, f"No node enforces the policies of {some_of(sorted(names), 50)}, as {why}", fix)
    if closed:
        message = f"An extra interface of {some_of(sorted(closed))} is taken away, as it would be a way around a policy"
        yield Diagnosis(CHECK, WARNING, message, "put it on a subnet that is not for pods")


def _namespaces(leader: Leader) -> Iterator[Diagnosis]:
    listed = leader.settings.network_policy.audit_namespaces
    namespaces = sorted(leader.namespace_cache.values(), key=lambda namespace: namespace.name)
    if audited := [one.name for one in namespaces if is_audited(one, listed)]:
        message = f"Audit mode is on in {some_of(audited)}, so policies drop nothing there"
        yield Diagnosis(CHECK, NOTE, message, "once the daemons log no would-be drops, remove the annotation")
    faults = [(one.name, fault) for one in namespaces if (fault := mode_fault(one, listed))]
    for name, fault in faults[:_MOST]:
        yield Diagnosis(CHECK, WARNING, f"The policies of namespace {name} are enforced: {fault}", "correct either")
