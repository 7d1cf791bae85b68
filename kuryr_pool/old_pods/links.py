"""Tell an operator which pods still have the direct link."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from kuryr_pool.management.leader import Leader
from kuryr_pool.management.protocol import counted, some_of
from kuryr_pool.management.results import NOTE, OK, Diagnosis
from kuryr_pool.management.snapshot import NodeSnapshot
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.inventory import ROUTED_LINK

_CHECK = "links"
_MOST_NODES, _MOST_PODS = 50, 250
_RECREATE = "recreate them when it suits you, as with kubectl rollout restart or by draining the node"


def has_direct_link(node: NodeSnapshot, pod: Pod) -> bool:
    """Of a running pod, on a node that has answered. A pod that was not taken over from Kuryr names no port."""
    if not pod.vifs:
        return pod.wired_by_kuryr
    return ROUTED_LINK not in node.features or pod.port_ids[0] in node.direct_ports


def check_links(leader: Leader, nodes: Sequence[NodeSnapshot]) -> Iterator[Diagnosis]:
    running = defaultdict(list)
    for pod in leader.pod_cache.values():
        if pod.needs_ports and pod.addresses:
            running[pod.node].append(pod)
    findings = []
    if old := [node.name for node in nodes if node.answered and ROUTED_LINK not in node.features]:
        message = f"The daemon on {some_of(old)} is an earlier release's, and gives new pods the direct link"
        findings.append(Diagnosis(_CHECK, NOTE, message, "upgrade it; if the machine is gone, delete its Node"))
    if unknown := [node.name for node in nodes if not node.answered and (node.gateway or running[node.name])]:
        message = f"The links of the pods on {some_of(unknown)} are not known"
        findings.append(Diagnosis(_CHECK, NOTE, message, "run kuryr-daemon there, or delete the Node"))
    of_nodes = [finding for node in nodes if node.answered and (finding := _of_node(node, running[node.name]))]
    findings += of_nodes[:_MOST_NODES]
    if rest := of_nodes[_MOST_NODES:]:
        findings.append(Diagnosis(_CHECK, NOTE, f"So it is on {counted(len(rest), 'more node')}", _RECREATE))
    yield from findings or [Diagnosis(_CHECK, OK, "Every pod's main interface is routed")]


def _of_node(node: NodeSnapshot, pods: list[Pod]) -> Diagnosis | None:
    if names := sorted(str(pod) for pod in pods if has_direct_link(node, pod)):
        message = f"The direct link is still used by {counted(len(names), 'pod')} on {node.name}"
        return Diagnosis(_CHECK, NOTE, f"{message}: {some_of(names, _MOST_PODS)}", _RECREATE)
    if node.direct_ports:
        message = f"A sandbox of no running pod has the direct link on {node.name}"
        fix = "if that lasts, see the kubelet and kuryr-daemon there"
        return Diagnosis(_CHECK, NOTE, f"{message}: port {some_of(list(node.direct_ports))}", fix)
    return None
