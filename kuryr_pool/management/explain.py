"""Find out what a word stands for, and say which port a pod has, what it waits for and what is wrong with it."""

import contextlib
import ipaddress
import re

from kuryr_pool.kube import paths
from kuryr_pool.management import troubles
from kuryr_pool.management.claims import claim_view
from kuryr_pool.management.errands import from_cloud
from kuryr_pool.management.explain_claim import explain_claim, troubles_of, wait_of
from kuryr_pool.management.explain_port import explain_port, of_pooled
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.policies import policy_views
from kuryr_pool.management.protocol import OperationError, Steps
from kuryr_pool.management.results import DIRECT, ROUTED, Explanation, Trouble
from kuryr_pool.management.snapshot import NodeSnapshot, PooledState, PortSnapshot
from kuryr_pool.management.views import pool_view, port_view
from kuryr_pool.model.claim import CLAIM_PREFIX
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.port import VlanPlug
from kuryr_pool.model.reading import FormatError, mac_address, neutron_id
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.old_pods.links import has_direct_link

_POD = re.compile(r"(?:([a-z0-9][-a-z0-9]*)/)?([a-z0-9][-a-z0-9.]*)")


_LIKE_AN_ADDRESS = re.compile(r"[\d.]+(/\d+)?|.*:.*")
_START_OF_AN_ID = re.compile(r"[0-9a-f]{8}[-0-9a-f]*")
_NEUTRON_ANSWERS_WITHIN = 3.0
# The only summary that quotes a message. explain_own cuts it short, and passes the others on to anyone.
REFUSED = "It cannot be given a port yet"


def explain(leader: Leader, subject: str = "") -> Steps[Explanation]:
    """`subject` is [NAMESPACE/]POD, claim:NAMESPACE/NAME, or a port's IP address, MAC or id."""
    if subject.startswith(CLAIM_PREFIX):
        key = "/".join(subject.removeprefix(CLAIM_PREFIX).split("/")[:2])  # Its port's name will do.
        if not (claim := leader.claim(key)):
            raise OperationError(f"There is no PortClaim {key:.320}")
        return explain_claim(leader, claim, f"{CLAIM_PREFIX}{key}")
    if wanted := _port_filter(subject):
        return explain_port(leader, *wanted)
    match = _POD.fullmatch(subject)
    namespace, name = (match[1] or "default", match[2]) if match else ("", "")
    if match and (answer := (yield from explain_pod(leader, namespace, name))):
        return answer
    if claim := leader.claim(f"{namespace}/{name}"):
        return explain_claim(leader, claim, claim.claim.key, "There is no such pod, but a PortClaim has that name.")
    if _START_OF_AN_ID.fullmatch(word := subject.rpartition("/")[2]):
        found = sorted(one for node in leader.nodes() for one in node.port_ids if one.startswith(word))
        if len(found) == 1:
            return explain_port(leader, found[0], {"id": found[0]})
        raise OperationError(f"There is no pod {namespace}/{name}, and {len(found)} of our ports' ids begin so")
    if _LIKE_AN_ADDRESS.fullmatch(word := subject if _LIKE_AN_ADDRESS.fullmatch(subject) else name):
        raise OperationError(f"{word!r:.80} is not an address, and names no pod")
    if not match:
        raise OperationError(f"{subject!r:.80} is not NAMESPACE/POD, an IP address, a MAC address or a port's id")
    raise OperationError(f"There is no pod {namespace}/{name}")


def _port_filter(subject: str) -> tuple[str, dict[str, str]] | None:
    """Return the subject as a port would show it, and how to ask Neutron for it."""
    with contextlib.suppress(ValueError):
        address = str(ipaddress.ip_interface(subject).ip)
        return address, {"fixed_ips": f"ip_address={address}"}
    for field, check in (("mac_address", mac_address), ("id", neutron_id)):
        with contextlib.suppress(FormatError):
            return check(subject), {field: subject}
    return None


def explain_pod(leader: Leader, namespace: str, name: str) -> Steps[Explanation | None]:
    """None if there is no such pod, and no port that it has left."""
    subject = f"{namespace}/{name}"
    document = leader.kube.find(paths.pod(namespace, name))
    if document is None:
        for node_name, port_id in leader.find_ports_left_by(subject):
            if (node := leader.node(node_name)) and port_id in node.ports:
                return of_pooled(leader, node, node.ports[port_id], subject, "The pod is gone. This port was its.")
        return None
    pod = Pod.from_json(document)
    if not (pod.node and pod.needs_ports):
        return Explanation(subject, _why_no_port(pod), pod.node)
    node = leader.node(pod.node)
    if node is None:
        return Explanation(subject, f"It is waiting for the controller to learn of node {pod.node}.", pod.node)
    if pod.addresses and not (pod.vifs or troubles.is_served(node) or pod.wired_by_kuryr):
        return Explanation(subject, f"Another plugin has wired it: no kuryr-daemon runs on {pod.node}.", pod.node)
    ports = [node.ports[one] for one in pod.port_ids if one in node.ports]
    awaited = node.waiting.get(pod.key)
    keys = [key for key in dict.fromkeys(awaited or [one.pool for one in ports if not one.claim]) if key in node.pools]
    cluster, health = leader.cluster(), leader.daemon_health([node.name] if node.answered else [])
    own, unchecked = troubles.of_pod(cluster, node, pod.key), troubles.unchecked_daemons(health)
    if pod.addresses and ports and not own:
        try:
            own = yield from _compare_with_neutron(leader, ports)
        except NeutronError as error:
            unchecked.append(f"Its port in Neutron, as {error}")
    around: list[Trouble | None] = [*troubles.of_node(cluster, node, health.get(node.name))]
    if not pod.addresses:
        around += [*troubles.of_controller(cluster), *(node.pools[key].trouble for key in keys if awaited)]
    floating = leader.floating_ip_of(pod)
    unmet = [leader.other_groups(pod), floating.trouble if floating else None]
    found = filter(None, [cluster.refusals.get(pod.key), *own, *unmet, *around])
    claim, refusal = leader.claim(pod.claim) if pod.claim else None, leader.refusal(pod)
    if claim and pod.key in claim.waiting and not (awaited or pod.vifs or isinstance(refusal, TroubleError)):
        summary = wait_of(leader, pod, claim)
    elif refusal:
        summary = f"{REFUSED}: {refusal}."
    elif pod.addresses and own:
        summary = "It runs, but its network does not work as it should."
    else:
        summary = _stage(leader, node, pod, ports, node_is_well=not around)
    return Explanation(
        subject,
        summary,
        pod.node,
        troubles=tuple(dict.fromkeys(Trouble(one.reason, one.message) for one in (*found, *troubles_of(pod, claim)))),
        claim=claim_view(leader, claim) if claim else None,
        ports=tuple(port_view(leader, one) for one in ports),
        pools=tuple(pool_view(leader, node, key) for key in keys),
        link=None if pod.runs_off_its_port else _link(node, pod),
        policies=policy_views(leader, node, pod),
        unchecked=tuple(unchecked),
        floating_ip=floating.address if floating else None,
        network_profiles=leader.profiles.network_profiles(home)
        if (home := leader.namespace_cache.get(namespace))
        else (),
    )


def _compare_with_neutron(leader: Leader, ports: list[PortSnapshot]) -> Steps[list[Trouble]]:
    ids = [one.port.id for one in ports]
    seen = yield from from_cloud(leader, lambda: leader.cloud.ports.by_id(ids), _NEUTRON_ANSWERS_WITHIN)
    if found := [trouble for one in ports if (trouble := troubles.of_port(leader, one, seen.get(one.port.id)))]:
        leader.audit_soon()
    return found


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


def _stage(leader: Leader, node: NodeSnapshot, pod: Pod, ports: list[PortSnapshot], node_is_well: bool) -> str:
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
        return f"It has its port, and its network is set up{'' if node_is_well else ', but its node is in trouble'}."
    if not node.answered:
        return f"It has its port, and is waiting for kuryr-daemon, which has never answered on {node.name}."
    if any(isinstance(one.port.plug, VlanPlug) and not one.port.active for one in ports):
        return "It has its port, and is waiting for Neutron to report it ACTIVE."
    return (
        f"It has its port, and is waiting for kubelet and kuryr-daemon on {node.name}; "
        "if that lasts, see kubectl describe pod and kuryr-pool doctor."
    )
