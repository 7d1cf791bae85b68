"""Whether the ports that are in use are, in Neutron, where and as they should be."""

from collections.abc import Iterator, Sequence
from http import HTTPStatus

from kuryr_pool.management import troubles
from kuryr_pool.management.doctor.failures import failure
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.protocol import counted, some_of
from kuryr_pool.management.results import ERROR, NOTE, OK, UNCHECKED, Diagnosis, Standing
from kuryr_pool.management.snapshot import NodeSnapshot
from kuryr_pool.model.port import BridgePlug
from kuryr_pool.neutron.errors import NeutronError

ROUTING, AGENTS = "routing", "agents"
_MOST_PORTS = 500  # five calls; the audit reads the rest
_MOST_NAMED = 10


def check_routing(leader: Leader, nodes: Sequence[NodeSnapshot]) -> Iterator[Diagnosis]:
    """Pods on two subnets talk through a router, and so do a node and the pods that are not on its gateway's subnet."""
    homes = leader.cloud.subnets.get(leader.profiles.default.subnets)
    pooled = (one for node in nodes for one in node.ports.values() if not one.pool.direct)
    used = {address.subnet.id: address.subnet for one in pooled for address in one.port.addresses}
    subnets = sorted((used | {one.id: one for one in homes}).values(), key=lambda one: one not in homes)
    routers, findings = leader.cloud.routers.by_subnet(subnets), []
    for version in {subnet.cidr.version for subnet in subnets}:
        family = [subnet for subnet in subnets if subnet.cidr.version == version]
        router = next((routers[subnet.id] for subnet in family if subnet.id in routers), None)
        if router is None:
            message = f"No router shows on {some_of([str(one.cidr) for one in family])}, so pods may not get off it"
            findings.append(Diagnosis(ROUTING, NOTE, message, "unless it is a provider's network, add it to a router"))
        for subnet in (one for one in family if router and routers.get(one.id) != router):
            message = f"Subnet {subnet.id} is not on router {router}, so its pods and the others cannot talk"
            findings.append(Diagnosis(ROUTING, ERROR, message, f"openstack router add subnet {router} {subnet.id}"))
    yield from findings[:_MOST_NAMED] or [
        Diagnosis(ROUTING, OK, f"One router has the pods' {counted(len(subnets), 'subnet')}")
    ]


def check_agents(leader: Leader, nodes: Sequence[NodeSnapshot]) -> Iterator[Diagnosis]:
    """Without one, a switch goes on forwarding, but never learns of another node's new ports."""
    metal = [node.name for node in nodes if _is_on_a_switch(node)]
    if not metal:
        return
    try:
        alive = leader.cloud.catalogue.live_hosts()
    except NeutronError as error:
        if error.status not in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
            raise
        alive = {}
    if not alive:
        yield Diagnosis(AGENTS, UNCHECKED, "Neutron shows its agents only to an administrator")
    elif dead := [name for name in metal if not alive.get(name)]:
        fix = "start ovn-controller, or Neutron's Open vSwitch agent, there"
        yield Diagnosis(
            AGENTS, ERROR, f"Neutron has no live agent on {some_of(dead)}, so new ports do not work there", fix
        )
    else:
        yield Diagnosis(AGENTS, OK, f"Neutron has a live agent on {counted(len(metal), 'bare-metal node')}")


def _is_on_a_switch(node: NodeSnapshot) -> bool:
    port = node.gateway or next((one.port for one in node.ports.values()), None)
    return port is not None and isinstance(port.plug, BridgePlug)


def check_held_ports(leader: Leader, nodes: Sequence[NodeSnapshot], known: Sequence[Diagnosis]) -> Iterator[Diagnosis]:
    """`known` is what the audits have found wrong with pods."""
    cluster = leader.cluster()
    held = [
        (one, pod)
        for node in nodes
        for one in node.ports.values()
        if (pod := leader.pod_cache.get(min(one.holders)) if one.holders else None) and pod.addresses
        if not troubles.of_pod(cluster, node, pod.key)
    ]
    asked = held[:: -(-len(held) // _MOST_PORTS) or 1]  # from every part of the cluster
    seen = leader.cloud.ports.by_id([one.port.id for one, _ in asked])
    found: list[Standing] = []
    for one, pod in asked:
        # A pod that has ended meanwhile may have taken its port with it.
        if (trouble := troubles.of_port(leader, one, seen.get(one.port.id))) and leader.pod_cache.get(pod.key):
            found.append(troubles.about(trouble, troubles.PODS, str(pod)))
    if found:
        leader.audit_soon()
    yield from (failure(troubles.PODS, one) for one in troubles.gathered(found))
    if not (found or known):
        yield Diagnosis(troubles.PODS, OK, f"Neutron shows {counted(len(asked), 'port')} of running pods as it should")
    if rest := len(held) - len(asked):
        message = f"The other {rest} ports, since the audit of {leader.clock() - cluster.audit_began:.0f} s ago"
        yield Diagnosis(troubles.PODS, UNCHECKED, message, "kuryr-pool audit reads them all")
