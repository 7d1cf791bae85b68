"""Report where Neutron, Kubernetes and the pools differ. The mending is the periodic audit's, which --fix hastens."""

from collections.abc import Collection, Iterator, Mapping

from kuryr_pool.kube import paths
from kuryr_pool.management import floating_ips
from kuryr_pool.management.audit_claims import ClaimAudit
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.protocol import OperationError, Steps, counted
from kuryr_pool.management.results import AuditReport, Discrepancy
from kuryr_pool.management.snapshot import NeutronSnapshot, NodeSnapshot, PooledState, PortSnapshot
from kuryr_pool.model.cluster import Namespace, Pod
from kuryr_pool.model.inventory_format import parse_inventory
from kuryr_pool.model.reading import FormatError
from kuryr_pool.neutron.proofs import Vacant, is_in_use
from kuryr_pool.startup.ranges import pod_router

_SECOND_LOOK = 2.0
_NODE_ANSWERS_WITHIN = 60.0
_BY_AUDIT = "kuryr-pool audit --fix, or the next periodic audit"
_NEW_POD = "delete the pod, so that it gets another port"


def audit(
    leader: Leader, fix: bool = False, dead_hosts: tuple[str, ...] = (), dry_run: bool = False
) -> Steps[AuditReport]:
    """`dead_hosts` is the operator's word that nothing runs on those machines, whatever Neutron says."""
    if dead_hosts and not fix:
        raise OperationError("--dead-host goes with --fix")
    if nodes := [node.name for node in leader.node_cache.values() if node.name in dead_hosts]:
        raise OperationError(f"{nodes[0]} is a Node of this cluster: if its machine is gone, delete the Node first")
    fix = fix and not dry_run
    with leader.taking_for_dead(dead_hosts if fix else ()):
        neutron, found = _compare(leader, dead_hosts)
        if found:
            # The three cannot be read at one instant, so work under way looks like a fault, but not twice.
            yield from _wait(leader, _SECOND_LOOK, "Looking again, to leave out work that is under way")
            neutron, again = _compare(leader, dead_hosts)
            found &= again
        left = (yield from _mend(leader, found, dead_hosts)) if fix and found else found
        if fix and not found:
            leader.audit_now()  # It also takes in what is no fault, such as a network's new MTU.
    return AuditReport(
        ports=len(neutron.ports),
        halt_deletes=leader.settings.vif_pool.halt_deletes,
        findings=tuple(sorted(left)),
        fixed=tuple(sorted(found - left)),
        left_alone=tuple(sorted(leader.cluster().unadopted)),
    )


def _mend(leader: Leader, found: set[Discrepancy], dead_hosts: Collection[str]) -> Steps[set[Discrepancy]]:
    """Return what is left."""
    began, grace = leader.clock(), leader.cluster().orphan_grace
    leader.audit_now()
    while (cluster := leader.cluster()).audit_began < began:
        if cluster.trouble and leader.clock() > began + grace:
            raise OperationError(f"Nothing can be mended. {cluster.trouble}")
        if leader.clock() > began + 30 * grace:
            raise OperationError("The controller's audit does not end; its log says why")
        yield f"Mending {counted(len(found), 'finding')}"
    deadline = leader.clock() + 3 * grace
    while (left := found & _compare(leader, dead_hosts)[1]) and leader.clock() < deadline:
        if all(one.fix != _BY_AUDIT for one in left):
            break
        yield from _wait(leader, _SECOND_LOOK, f"Mended {len(found - left)} of {counted(len(found), 'finding')}")
    return left


def _wait(leader: Leader, seconds: float, message: str) -> Steps[None]:
    until = leader.clock() + seconds
    while leader.clock() < until:
        yield message


def _compare(leader: Leader, dead_hosts: Collection[str]) -> tuple[NeutronSnapshot, set[Discrepancy]]:
    """Kubernetes is read anew, since the controller's caches are among the things in doubt."""
    neutron = leader.survey_neutron()
    pods = {pod.key: pod for pod in map(Pod.from_json, leader.kube.items(paths.PODS)) if pod.needs_ports}
    cluster, nodes = leader.cluster(), {node.name: node for node in leader.nodes()}
    claims = ClaimAudit(leader, nodes, neutron, _BY_AUDIT)
    found = {*_orphans(leader, nodes, neutron, dead_hosts), *_of_pods(nodes, pods)}
    found.update(_of_inventories(leader, nodes), _of_networks(leader), floating_ips.discrepancies(leader, _BY_AUDIT))
    if (trouble := cluster.trouble) and not cluster.id_confirmed:
        found.add(Discrepancy(trouble.reason, leader.cloud.mark.cluster_id, "", trouble.message, _BY_AUDIT))
    if neutron.unplaceable:
        detail = "the login may not read ports' bindings, so it cannot tell whether they are on their nodes"
        fix = "let it get_port:binding:*; see docs/security.md"
        found.add(Discrepancy("MissingRight", "get_port:binding:host_id", "", detail, fix))
    for node in nodes.values():
        found.update(_of_ports(leader, node, neutron), _of_node(leader, node, pods))
    return neutron, claims.revise(found)


def _orphans(
    leader: Leader, nodes: Mapping[str, NodeSnapshot], neutron: NeutronSnapshot, dead_hosts: Collection[str]
) -> Iterator[Discrepancy]:
    # Neutron lists a port before its create is answered.
    being_made = {key.profile for node in nodes.values() for key, pool in node.pools.items() if pool.creating}
    for port_id in neutron.ports.keys() - neutron.booked - neutron.retired:
        port = neutron.ports[port_id]
        if any(one.covers(port.profile) for one in being_made) or any(node.knows(port_id) for node in nodes.values()):
            continue
        if is_in_use(port, dead_hosts) and not leader.node_cache.get(neutron.nodes.get(port_id, "")):
            detail = "it carries this cluster's mark and is in use, but on no node of this cluster"
            end_it = f"kuryr-pool audit --fix --dead-host {port.host}" if port.host else "detach it from its trunk"
            yield Discrepancy("UnknownPortInUse", port_id, port.host, detail, f"if no other cluster has it: {end_it}")
        else:
            yield Discrepancy("OrphanPort", port_id, "", "it carries this cluster's mark, but is in no pool", _BY_AUDIT)


def _of_node(leader: Leader, node: NodeSnapshot, pods: Mapping[str, Pod]) -> Iterator[Discrepancy]:
    name = node.name
    for key in node.holders - pods.keys():
        detail = "the pod is gone, but its ports are booked to it"
        yield Discrepancy("StaleHolder", leader.pod_name(key), name, detail, "check the controller's watch in its log")
    for sentence in node.left_alone:
        yield Discrepancy("LeftAloneOnNode", name, name, sentence, "remove it if nobody needs it")
    for port_id in node.retired if leader.settings.vif_pool.halt_deletes else ():
        yield Discrepancy("UndeletedPort", port_id, name, "it is due to be deleted", "turn off [vif_pool] halt_deletes")


def _of_ports(leader: Leader, node: NodeSnapshot, neutron: NeutronSnapshot) -> Iterator[Discrepancy]:
    for port_id in neutron.booked.intersection(node.port_ids):
        if flaw := _flaw(leader, node.name, port_id, node.ports.get(port_id), neutron):
            kind, detail, fix = flaw
            yield Discrepancy(kind, port_id, node.name, detail, fix)


def _flaw(
    leader: Leader, node: str, port_id: str, pooled: PortSnapshot | None, neutron: NeutronSnapshot
) -> tuple[str, str, str] | None:
    """Return its kind, the detail and the fix. A port that is not `pooled` is the gateway."""
    if port_id not in neutron.ports:
        return "MissingPort", "Neutron has no such port with this cluster's mark", _BY_AUDIT
    if port_id in neutron.misplaced:
        return "MisplacedPort", "it is not bound to the node, or not on its trunk", _BY_AUDIT
    # A claim's port stays released between two pods, and is never recycled.
    if pooled and pooled.state is PooledState.RECYCLABLE and not (pooled.claim and pooled.confirmed_free):
        if pooled.confirmed_free or -pooled.rests_for <= _NODE_ANSWERS_WITHIN:
            return None
        fix = "start kuryr-daemon there, end the sandbox that holds the port, or delete the Node if it is gone"
        return "UnconfirmedPort", "its node has not confirmed it free", fix
    fields, fault = leader.differences(node, neutron.ports[port_id]), pooled.fault if pooled else None
    if fault or fields is None:
        return "BrokenPort", fault or "its addresses were changed", _NEW_POD if pooled and pooled.holders else _BY_AUDIT
    due = "what a gateway port needs" if not pooled else "what is due to it" if pooled.claim else "its pool"
    return ("ChangedPort", f"it differs from {due} in {', '.join(fields)}", _BY_AUDIT) if fields else None


def _of_pods(nodes: Mapping[str, NodeSnapshot], pods: Mapping[str, Pod]) -> Iterator[Discrepancy]:
    holders: dict[str, list[Pod]] = {}
    for pod in pods.values():
        for port_id in pod.port_ids:
            holders.setdefault(port_id, []).append(pod)
    for port_id, named_by in holders.items():
        pod, node = named_by[0], named_by[0].node or ""
        pooled = nodes[node].ports.get(port_id) if node in nodes else None
        if len(named_by) > 1:
            detail = f"the pods {', '.join(sorted(map(str, named_by)))} all name it"
            yield Discrepancy("SharedPort", port_id, node, detail, "delete the pod that does not start")
        elif pooled is None or pod.key not in pooled.holders:
            yield Discrepancy("UnbookedPod", str(pod), node, f"its port {port_id} is not booked to it", _NEW_POD)
        elif pod.addresses and port_id == pod.port_ids[0] and pooled.port.addresses[0].ip not in pod.addresses:
            yield Discrepancy(
                "WrongAddress", str(pod), node, f"its address is not that of its port {port_id}", _NEW_POD
            )


def _of_inventories(leader: Leader, nodes: Mapping[str, NodeSnapshot]) -> Iterator[Discrepancy]:
    stored: dict[str, set[str]] = {}
    unreadable = set()
    for document in leader.kube.items(paths.INVENTORIES):
        name = document["metadata"]["name"]
        try:
            stored[name] = set(parse_inventory(document).spec.ports)
        except FormatError as error:
            unreadable.add(name)
            yield Discrepancy("UnreadableInventory", name, name, str(error), "run the release that wrote it")
    for node in (one for one in nodes.values() if one.name not in unreadable):
        for port_id in stored.get(node.name, set()) ^ node.ports.keys():
            detail = "it is in only one of the pool and the node's PortInventory"
            yield Discrepancy(
                "StaleInventory", port_id, node.name, detail, "see the controller's log for the failing write"
            )


def _of_networks(leader: Leader) -> Iterator[Discrepancy]:
    networks = leader.cloud.networks.ours()
    uids = {Namespace.from_json(one).uid for one in leader.kube.items(paths.NAMESPACES)} if networks else set()
    for network in networks:
        if network.namespace_uid not in uids:
            gone, cloud = f"its namespace {network.namespace_name} is gone", leader.cloud
            others = [
                port for port in cloud.ports.matching({"network_id": network.id}) if not cloud.ports.is_ours(port)
            ]
            if objection := Vacant(others, pod_router(leader.settings, cloud)).objection():
                yield Discrepancy("NetworkInUse", network.id, "", f"{gone}. {objection}", "move or delete what uses it")
            else:
                yield Discrepancy("OrphanNetwork", network.id, "", gone, _BY_AUDIT)
