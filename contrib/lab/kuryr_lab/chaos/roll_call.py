"""The proof that idle ports are not lost inside the controller: each can still be given to a pod."""

from collections.abc import Iterator, Mapping, Sequence

from ..pods import Namespace, pod_spec
from .looking import Cluster
from .rules import Expected, Finding


def idle_ports(cluster: Cluster, expected: Expected, nodes: Sequence[str], subnet: str) -> dict[str, tuple[str, str]]:
    """For each idle port that a pod of the run could get, that pod's namespace and node."""
    held = {pod.port for pod in cluster.pods if pod.phase in ("Pending", "Running")}
    held |= {claim.port for claim in cluster.claims}
    namespaces = {groups: name for name, groups in expected.groups.items()}
    idle = {}
    for port_id in cluster.listed.keys() & cluster.ports.keys() - held:
        port, node = cluster.ports[port_id], cluster.listed[port_id].node
        namespace = namespaces.get(frozenset(port["security_groups"]))
        pooled = not port["name"].startswith("gateway:") and port["project_id"] == expected.project
        if namespace and pooled and node in nodes and [fixed["subnet_id"] for fixed in port["fixed_ips"]] == [subnet]:
            idle[port_id] = (namespace, node)
    return idle


def call(idle: Mapping[str, tuple[str, str]], namespaces: Sequence[Namespace]) -> None:
    """Start one pod for each. A pool gives its oldest ports first, so no refill can stand in for them."""
    by_name = {namespace.name: namespace for namespace in namespaces}
    for number, (namespace, node) in enumerate(idle.values()):
        by_name[namespace].create_pod(f"roll-call-{number}", pod_spec(node))


def absentees(idle: Mapping[str, tuple[str, str]], cluster: Cluster) -> Iterator[Finding]:
    for port_id in idle.keys() & cluster.ports.keys() - {pod.port for pod in cluster.pods}:
        yield Finding("lost", f"port {port_id} is listed for {idle[port_id][1]}, but is given to no pod")
