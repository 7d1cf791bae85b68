"""Say which port a pod has or what it waits for, and who has, or last had, an address."""

import contextlib
import ipaddress
import re

from kuryr_pool.kube import paths
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.policies import policy_views
from kuryr_pool.management.protocol import OperationError
from kuryr_pool.management.results import DIRECT, ROUTED, Explanation, Trouble
from kuryr_pool.management.snapshot import NodeSnapshot, PooledState, PortSnapshot
from kuryr_pool.management.views import gateway_view, pool_view, port_view
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.port import VlanPlug
from kuryr_pool.model.reading import FormatError, mac_address, neutron_id
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.old_pods.links import has_direct_link

_POD = re.compile(r"(?:([a-z0-9][-a-z0-9]*)/)?([a-z0-9][-a-z0-9.]*)")


def explain(leader: Leader, subject: str = "") -> Explanation:
    """`subject` is [NAMESPACE/]POD, or a port's IP address, MAC or id."""
    if wanted := _port_filter(subject):
        return _explain_port(leader, *wanted)
    if not (match := _POD.fullmatch(subject)):
        raise OperationError(f"{subject!r:.80} is not NAMESPACE/POD, an IP address, a MAC address or a port's id")
    return _explain_pod(leader, match[1] or "default", match[2])


def _port_filter(subject: str) -> tuple[str, dict[str, str]] | None:
    """Return the subject as a port would show it, and how to ask Neutron for it."""
    with contextlib.suppress(ValueError):
        address = str(ipaddress.ip_interface(subject).ip)
        return address, {"fixed_ips": f"ip_address={address}"}
    for field, check in (("mac_address", mac_address), ("id", neutron_id)):
        with contextlib.suppress(FormatError):
            return check(subject), {field: subject}
    return None


# Pods


def _explain_pod(leader: Leader, namespace: str, name: str) -> Explanation:
    subject = f"{namespace}/{name}"
    document = leader.kube.find(paths.pod(namespace, name))
    if document is None:
        for node_name, port_id in leader.find_ports_left_by(subject):
            if (node := leader.node(node_name)) and port_id in node.ports:
                return _of_pooled(leader, node, node.ports[port_id], subject, "The pod is gone. This port was its.")
        raise OperationError(f"There is no pod {subject}")
    pod = Pod.from_json(document)
    if not (pod.node and pod.needs_ports):
        return Explanation(subject, _why_no_port(pod), pod.node)
    node = leader.node(pod.node)
    if node is None:
        return Explanation(subject, f"It is waiting for the controller to learn of node {pod.node}.", pod.node)
    ports = [node.ports[one] for one in pod.port_ids if one in node.ports]
    awaited = node.waiting.get(pod.key)
    keys = [key for key in dict.fromkeys(awaited or [one.pool for one in ports]) if key in node.pools]
    refusal = leader.refusal(pod)
    troubles = [Trouble(refusal.reason, str(refusal)) if isinstance(refusal, TroubleError) else None]
    troubles += [leader.complaint(pod), node.trouble]
    if awaited:
        troubles += [leader.cluster().trouble, node.silence, *(node.pools[key].trouble for key in keys)]
    return Explanation(
        subject,
        f"It cannot be given a port yet: {refusal}." if refusal else _stage(leader, node, pod, ports),
        pod.node,
        troubles=tuple(filter(None, troubles)),
        ports=tuple(port_view(leader, one) for one in ports),
        pools=tuple(pool_view(leader, node, key) for key in keys),
        link=_link(node, pod),
        policies=policy_views(leader, node, pod),
    )


def _link(node: NodeSnapshot, pod: Pod) -> str | None:
    if not (pod.addresses and node.answered and (pod.vifs or pod.wired_by_kuryr)):
        return None
    return DIRECT if has_direct_link(node, pod) else ROUTED


def _why_no_port(pod: Pod) -> str:
    if pod.host_network:
        return "It is on the host's network, and needs no port."
    if pod.finished:
        return "It has finished, and has given its port back."
    return "It is waiting for the scheduler. A pod gets its port once it has a node."


def _stage(leader: Leader, node: NodeSnapshot, pod: Pod, ports: list[PortSnapshot]) -> str:
    """Name the first step on a pod's way to its network that has yet to be taken."""
    if awaited := node.waiting.get(pod.key):
        pools = [node.pools[key] for key in awaited if key in node.pools]
        if not node.answered:
            return f"It is waiting for kuryr-daemon, which has never answered on {node.name}."
        if node.silence or any(pool.trouble for pool in pools):
            return "It is waiting for a port: its pool is empty, and cannot be refilled."
        if any(node.ports_of(key, PooledState.CREATING) for key in awaited):
            return "It is waiting for a port: its pool's new ports are not ready yet."
        return "It is waiting for a port: its pool is empty, and Neutron is to make more."
    if not pod.vifs:
        if pod.wired_by_kuryr:
            return "Kuryr wired it, and its port has not been taken over: see kuryr-pool migrate."
        return "It is waiting for the controller to annotate it; the controller's log says if that fails."
    if len(ports) < len(pod.vifs):
        return "Its annotation names a port that is in none of its node's pools."
    if pod.addresses:
        return "It has its port, and its network is set up."
    if not node.answered:
        return f"It has its port, and is waiting for kuryr-daemon, which has never answered on {node.name}."
    if leader.settings.services.enabled and node.gateway is None:
        return f"It has its port, and is waiting for the gateway port of {node.name}."
    if any(isinstance(one.port.plug, VlanPlug) and not one.port.active for one in ports):
        return "It has its port, and is waiting for Neutron to report it ACTIVE."
    return (
        f"It has its port, and is waiting for kubelet and kuryr-daemon on {node.name}; "
        "if that lasts, see kubectl describe pod and kuryr-pool doctor."
    )


# Ports


def _explain_port(leader: Leader, subject: str, neutron_filter: dict[str, str]) -> Explanation:
    answers = []
    for node_name, port_id in leader.find_ports(subject):
        node = leader.node(node_name)
        if node and port_id in node.ports:
            answers.append(_of_pooled(leader, node, node.ports[port_id], subject))
        elif node and node.gateway and node.gateway.id == port_id:
            summary = f"It is the gateway port of {node.name}, that node's way to the pods on other nodes."
            answers.append(Explanation(subject, summary, node.name, ports=(gateway_view(node.gateway),)))
    if not answers:
        return _explain_unpooled(leader, subject, neutron_filter)
    if len(answers) == 1:
        return answers[0]
    return Explanation(
        subject,
        f"{len(answers)} ports have it, on different networks.",
        ports=tuple(port for answer in answers for port in answer.ports),
        pools=tuple(pool for answer in answers for pool in answer.pools),
    )


def _of_pooled(
    leader: Leader, node: NodeSnapshot, pooled: PortSnapshot, subject: str, summary: str = ""
) -> Explanation:
    port = port_view(leader, pooled)
    pools = (pool_view(leader, node, pooled.pool),) if pooled.pool in node.pools else ()
    summary = summary or (f"Pod {port.pod} holds it." if pooled.holders else _fate(pooled))
    return Explanation(subject, summary, node.name, ports=(port,), pools=pools)


def _fate(idle: PortSnapshot) -> str:
    if idle.state is not PooledState.RECYCLABLE:
        return "It is in its pool, and no pod holds it."
    node, then = idle.pool.node, "deleted" if idle.doomed else "recycled"
    if idle.rests_for > 0 and not idle.doomed:
        return f"No pod holds it. It rests for {idle.rests_for:.0f} s more, and is then recycled."
    if idle.has_rights:
        return f"It is waiting until no NetworkPolicy admits its address, and is then {then}."
    if not idle.confirmed_free:
        return f"It is waiting for kuryr-daemon on {node} to confirm that no sandbox holds it, and is then {then}."
    return f"No pod holds it. It is being {then}."


def _explain_unpooled(leader: Leader, subject: str, neutron_filter: dict[str, str]) -> Explanation:
    for node in leader.node_cache.values():
        if subject in map(str, node.addresses):
            return Explanation(
                subject, f"It is the address of node {node.name}, and of its host-network pods.", node.name
            )
    cloud = leader.cloud
    try:
        ports = cloud.ports.matching(neutron_filter)
    except TroubleError as error:
        raise OperationError(f"No pool has {subject}, and Neutron cannot be asked: {error}") from None
    if not ports:
        raise OperationError(f"No pool has {subject}, nor does any Neutron port that the controller can see")
    whose = [
        f"port {port.id}, which is ours but in no pool: see kuryr-pool audit"
        if cloud.ports.is_ours(port)
        else f"port {port.id} ({port.owner or 'no owner'}, project {port.profile.project}), which is not this cluster's"
        for port in ports
    ]
    return Explanation(subject, f"No pool has it. In Neutron it belongs to {'; and to '.join(whose)}.")
