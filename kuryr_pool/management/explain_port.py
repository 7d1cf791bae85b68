"""Say who has, or last had, a port."""

from dataclasses import replace

from kuryr_pool.management.explain_claim import explain_kept
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.protocol import OperationError
from kuryr_pool.management.results import Explanation
from kuryr_pool.management.snapshot import NodeSnapshot, PooledState, PortSnapshot
from kuryr_pool.management.views import gateway_view, pool_view, port_view
from kuryr_pool.model.claim import claim_in
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.floating_ips import FloatingIp
from kuryr_pool.neutron.ports import NeutronPort
from kuryr_pool.neutron.routers import INTERFACE_OWNERS


def explain_port(leader: Leader, subject: str, neutron_filter: dict[str, str]) -> Explanation:
    answers = []
    for node_name, port_id in leader.find_ports(subject):
        node = leader.node(node_name)
        if node and port_id in node.ports:
            answers.append(of_pooled(leader, node, node.ports[port_id], subject))
        elif node and node.gateway and node.gateway.id == port_id:
            summary = f"It is the gateway port of {node.name}, that node's way to the pods on other nodes."
            answers.append(Explanation(subject, summary, node.name, ports=(gateway_view(node.gateway),)))
    for found in leader.claims():
        if found.unbooked and subject in (found.port_id, found.claim.status.mac, *found.claim.status.addresses):
            answers.append(explain_kept(leader, found, subject))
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


def of_pooled(leader: Leader, node: NodeSnapshot, pooled: PortSnapshot, subject: str, summary: str = "") -> Explanation:
    if pooled.claim and not pooled.surplus and (found := leader.claim(pooled.claim)):
        kept = explain_kept(leader, found, subject)
        return replace(kept, summary=f"{summary} {kept.summary}".strip())
    port = port_view(leader, pooled)
    pools = (pool_view(leader, node, pooled.pool),) if pooled.pool in node.pools and not pooled.claim else ()
    summary = summary or (f"Pod {port.pod} holds it." if pooled.holders else _fate(pooled))
    return Explanation(subject, summary, node.name, ports=(port,), pools=pools)


def _fate(idle: PortSnapshot) -> str:
    if idle.state is not PooledState.RECYCLABLE:
        return "It is in its pool, and no pod holds it."
    node, then = idle.pool.node, "deleted" if idle.doomed or idle.claim else "recycled"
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
        floating = cloud.floating_ips.at(subject) if "fixed_ips" in neutron_filter else []
        whose = [] if floating else [_whose(leader, port) for port in cloud.ports.matching(neutron_filter)]
    except TroubleError as error:
        raise OperationError(f"No pool has {subject}, and Neutron cannot be asked: {error}") from None
    if floating:
        answer = _behind(leader, subject, sorted(floating[0].port_ids))
        return replace(answer, summary=f"{answer.summary}{_whose_floating_ip(leader, floating[0])}")
    if not whose:
        raise OperationError(f"No pool has {subject}, nor does any Neutron port that the controller can see")
    return Explanation(subject, f"No pool has it. In Neutron it belongs to {'; and to '.join(whose)}.")


def _behind(leader: Leader, floating_ip: str, port_ids: list[str]) -> Explanation:
    if not port_ids:
        return Explanation(floating_ip, "It is a floating IP that leads to no port.")
    answers = [explain_port(leader, port_id, {"id": port_id}) for port_id in port_ids]
    summary = " ".join(f"It is a floating IP that leads to port {one.subject}. {one.summary}" for one in answers)
    return replace(answers[0], subject=floating_ip, summary=summary, ports=sum((one.ports for one in answers), ()))


def _whose_floating_ip(leader: Leader, floating_ip: FloatingIp) -> str:
    if floating_ip.holder is None:
        return ""
    holder = next((one.holder for one in leader.floating_ips() if one.id == floating_ip.id), floating_ip.holder)
    return f" It {'was allocated for' if floating_ip.allocated else 'is borrowed by'} {holder}."


def _whose(leader: Leader, port: NeutronPort) -> str:
    if leader.cloud.ports.is_ours(port) and claim_in(port.name):
        return f"port {port.id}, which was made for {port.name.rpartition('/')[0]}: see kuryr-pool audit"
    if leader.cloud.ports.is_ours(port):
        return f"port {port.id}, which is ours but in no pool: see kuryr-pool audit"
    if port.owner in INTERFACE_OWNERS:
        uids = {subnet.namespace_uid for subnet in leader.cloud.subnets.get(port.profile.subnets)}
        for namespace in (one for one in leader.namespace_cache.values() if one.uid in uids):
            return f"port {port.id}, the router's interface that this cluster made for namespace {namespace.name}"
    return f"port {port.id} ({port.owner or 'no owner'}, project {port.profile.project}), which is not this cluster's"
