"""How the NetworkPolicies stand for one pod."""

from collections import defaultdict
from collections.abc import Iterable

from kuryr_pool.management.leader import Leader
from kuryr_pool.management.results import PolicyView, Trouble
from kuryr_pool.management.snapshot import NodeSnapshot
from kuryr_pool.model.cluster import Pod
from kuryr_pool.policy.coverage import is_audited, why_unfiltered
from kuryr_pool.policy.policies import NetworkPolicy, in_force, selecting


def policies_of(leader: Leader, node: NodeSnapshot | None, pod: Pod) -> list[NetworkPolicy]:
    """Those that select it, as its node has them."""
    refused = node.refused_policies if node else {}
    found = selecting(leader.policies(pod.namespace), pod.labels)
    return [
        one.refused(f"its node cannot install it: {refused[one.key]}") if one.key in refused else one for one in found
    ]


def refused_policies(leader: Leader, nodes: Iterable[NodeSnapshot]) -> list[Trouble]:
    by_namespace = defaultdict(list)
    for policy in leader.policies():
        by_namespace[policy.namespace].append(policy)
    causes = {one.key: one.fault for policies in by_namespace.values() for one in in_force(policies) if one.fault}
    for node in (node for node in nodes if not node.gone):
        causes |= {key: f"{node.name} cannot install it: {cause}" for key, cause in node.refused_policies.items()}
    return [
        Trouble("PolicyRefused", f"NetworkPolicy {key} is refused, as {why}") for key, why in sorted(causes.items())
    ]


def why_not_enforced(leader: Leader, node: NodeSnapshot | None, pod: Pod) -> str | None:
    if is_audited(leader.namespace_cache.get(pod.namespace), leader.settings.network_policy.audit_namespaces):
        return "its namespace is in audit mode"
    return why_unfiltered(pod, node.features, node.direct_ports) if node and pod.addresses else None


def policy_views(leader: Leader, node: NodeSnapshot, pod: Pod) -> tuple[PolicyView, ...]:
    unenforced = why_not_enforced(leader, node, pod)
    return tuple(
        PolicyView(
            policy.name,
            tuple(direction.value for direction in policy.rules),
            f"not enforced, as {unenforced}" if unenforced else policy.fault and f"refused, as {policy.fault}",
        )
        for policy in policies_of(leader, node, pod)
    )
