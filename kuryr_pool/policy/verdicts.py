"""Whether the policies of one pod let a connection pass, and what would."""

from collections.abc import Collection
from dataclasses import dataclass
from ipaddress import ip_network

from kuryr_pool.model.cluster import Labels, Traits
from kuryr_pool.model.reading import Json
from kuryr_pool.policy.permits import Peer, permits
from kuryr_pool.policy.policies import Direction, NetworkPolicy, selecting
from kuryr_pool.policy.selectors import NAME_LABEL, digest

# These change when a pod is replaced, and a rule that named them would stop working.
_PASSING_LABELS = {
    *("pod-template-hash", "controller-revision-hash", "pod-template-generation"),
    *("controller-uid", "batch.kubernetes.io/controller-uid"),
}


@dataclass(frozen=True, slots=True)
class Verdict:
    isolated_by: tuple[NetworkPolicy, ...]
    allowed_by: tuple[NetworkPolicy, int] | None  # with the position of the rule

    @property
    def allowed(self) -> bool:
        return not self.isolated_by or self.allowed_by is not None


def judge(
    policies: Collection[NetworkPolicy], pod: Traits, direction: Direction, peer: Peer, protocol: str, port: int
) -> Verdict:
    """`policies` are all of the pod's namespace's."""
    isolating = tuple(policy for policy in selecting(policies, pod.labels) if direction in policy.rules)
    allowing = (
        (policy, permit.rule)
        for policy in isolating
        for permit in permits(policy, direction, pod)
        if permit.admits(peer, protocol, port)
    )
    return Verdict(isolating, next(allowing, None))


def smallest_policy(pod: Traits, direction: Direction, peer: Peer, protocol: str, port: int) -> Json:
    """One that allows this peer and port, for these pods and their replacements."""
    if peer.pod is None:
        address = next((own for own in peer.node if own.version == peer.address.version), peer.address)
        who: Json = {"ipBlock": {"cidr": str(ip_network(address))}}
    else:
        elsewhere = {"namespaceSelector": {"matchLabels": {NAME_LABEL: peer.pod.namespace}}}
        who = (elsewhere if peer.pod.namespace != pod.namespace else {}) | {"podSelector": _selector(peer.pod.labels)}
    rule = {"from" if direction is Direction.INGRESS else "to": [who], "ports": [{"protocol": protocol, "port": port}]}
    spec = {"podSelector": _selector(pod.labels), "policyTypes": [direction.title()], direction.value: [rule]}
    metadata = {"name": f"allow-{direction}-{port}-{digest(spec):.6}", "namespace": pod.namespace}
    return {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec}


def _selector(labels: Labels) -> Json:
    lasting = {key: value for key, value in sorted(labels) if key not in _PASSING_LABELS} or dict(labels)
    return {"matchLabels": lasting} if lasting else {}
