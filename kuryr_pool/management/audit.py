"""Report where Neutron, Kubernetes and the pools differ. The mending is the periodic audit's, which --fix hastens."""

from collections.abc import Generator, Iterator
from dataclasses import asdict, dataclass

from kuryr_pool.controller.term import Term
from kuryr_pool.kube import paths
from kuryr_pool.management.protocol import OperationError, Steps, counted
from kuryr_pool.management.views import pod_name
from kuryr_pool.model.cluster import Namespace, Pod
from kuryr_pool.model.inventory_format import parse_inventory
from kuryr_pool.model.reading import FormatError
from kuryr_pool.neutron.proofs import Vacant, is_in_use
from kuryr_pool.pools import inspection
from kuryr_pool.pools.book import Book
from kuryr_pool.pools.orphans import GRACE
from kuryr_pool.pools.record import Record, State
from kuryr_pool.pools.survey import Survey, take_survey

_SECOND_LOOK = 2.0
_FIX_WITHIN = 3 * GRACE
_NODE_ANSWERS_WITHIN = 60.0
_BY_AUDIT = "kuryr-pool audit --fix, or the next periodic audit"
_NEW_POD = "delete the pod, so that it gets another port"


@dataclass(frozen=True, order=True)
class Finding:
    kind: str
    subject: str
    node: str
    detail: str
    fix: str = _BY_AUDIT


def audit(term: Term, fix: bool = False, dead_hosts: tuple[str, ...] = ()) -> Steps:
    """`dead_hosts` is the operator's word that nothing runs on those machines, whatever Neutron says."""
    if dead_hosts and not fix:
        raise OperationError("--dead-host goes with --fix")
    if nodes := [node.name for node in term.deps.nodes.values() if node.name in dead_hosts]:
        raise OperationError(f"{nodes[0]} is a Node of this cluster: if its machine is gone, delete the Node first")
    term.ledger.dead_hosts |= set(dead_hosts)
    try:
        return (yield from _audit(term, fix))
    finally:
        term.ledger.dead_hosts -= set(dead_hosts)


def _audit(term: Term, fix: bool) -> Steps:
    ledger = term.ledger
    survey, found = _compare(term)
    if found:
        # The three cannot be read at one instant, so work under way looks like a fault, but not twice.
        yield from _wait(term, _SECOND_LOOK, "Looking again, to leave out work that is under way")
        survey, again = _compare(term)
        found &= again
    left = found
    if fix and found:
        began = ledger.clock()
        term.auditor.now()
        term.networks.survey()
        while term.auditor.began < began:
            if ledger.trouble and ledger.clock() > began + GRACE:
                raise OperationError(f"Nothing can be mended. {ledger.trouble.reason}: {ledger.trouble}")
            if ledger.clock() > began + 10 * _FIX_WITHIN:
                raise OperationError("The controller's audit does not end; its log says why")
            yield f"Mending {counted(len(found), 'finding')}"
        deadline = ledger.clock() + _FIX_WITHIN
        while (left := found & _compare(term)[1]) and ledger.clock() < deadline:
            if all(finding.fix != _BY_AUDIT for finding in left):
                break
            yield from _wait(term, _SECOND_LOOK, f"Mended {len(found - left)} of {counted(len(found), 'finding')}")
    return {
        "ports": len(survey.ports),
        "halt_deletes": ledger.policy.settings.halt_deletes,
        "findings": [asdict(finding) for finding in sorted(left)],
        "left_alone": [
            {"port": port_id, "node": node, "reason": reason}
            for port_id, (node, reason) in sorted(term.auditor.adopter.left_alone.items())
        ],
        "fixed": [asdict(finding) for finding in sorted(found - left)],
    }


def _wait(term: Term, seconds: float, message: str) -> Generator[str, None, None]:
    until = term.ledger.clock() + seconds
    while term.ledger.clock() < until:
        yield message


def _compare(term: Term) -> tuple[Survey, set[Finding]]:
    """Kubernetes is read anew, since the controller's caches are among the things in doubt."""
    kube = term.deps.kube
    survey = take_survey(term.deps)
    pods = {pod.key: pod for pod in map(Pod.from_json, kube.items(paths.PODS)) if pod.needs_ports}
    found = {*_orphans(term, survey), *_of_pods(term, pods), *_of_inventories(term), *_of_networks(term)}
    if (trouble := term.ledger.trouble) and not term.ledger.policy.cluster_id:
        found.add(Finding(trouble.reason, term.deps.cloud.mark.cluster_id, "", str(trouble)))
    for book in term.ledger.books():
        found.update(_of_book(term, book, survey, pods))
    return survey, found


def _orphans(term: Term, survey: Survey) -> Iterator[Finding]:
    unbooked = survey.ports.keys() - survey.booked.keys() - survey.retired
    for book in term.ledger.books():
        # Neutron lists a port before its create is answered.
        being_made = {key.profile for key, pool in book.pools.items() if pool.creating}
        unbooked = {one for one in unbooked if survey.ports[one].profile not in being_made and not book.knows(one)}
    for port_id in unbooked:
        port, (_, placement) = survey.ports[port_id], survey.placements.get(port_id, (None, None))
        if is_in_use(port, term.ledger.dead_hosts) and not (placement and term.deps.nodes.get(placement.node)):
            detail = "it carries this cluster's mark and is in use, but on no node of this cluster"
            end_it = f"kuryr-pool audit --fix --dead-host {port.host}" if port.host else "detach it from its trunk"
            yield Finding("UnknownPortInUse", port_id, port.host, detail, f"if no other cluster has it: {end_it}")
        else:
            yield Finding("OrphanPort", port_id, "", "it carries this cluster's mark, but is in no pool")


def _of_book(term: Term, book: Book, survey: Survey, pods: dict[str, Pod]) -> Iterator[Finding]:
    node = book.node
    ports = [record.port for record in book.records.values()] + ([book.gateway.port] if book.gateway else [])
    for port in (port for port in ports if port.id in survey.booked):
        if port.id not in survey.ports:
            yield Finding("MissingPort", port.id, node, "Neutron has no such port with this cluster's mark")
        elif not survey.is_in_place(port, node):
            yield Finding("MisplacedPort", port.id, node, "it is not bound to the node, or not on its trunk")
        elif record := book.records.get(port.id):
            yield from _of_record(term, book, record, survey)
    for key in book.bookings.keys() - pods.keys():
        detail = "the pod is gone, but its ports are booked to it"
        yield Finding("StaleHolder", pod_name(term, key), node, detail, "check the controller's watch in its log")
    for sentence in book.status.left_alone:
        yield Finding("LeftAloneOnNode", node, node, sentence, "remove it if nobody needs it")
    for port_id in book.retired if book.policy.settings.halt_deletes else ():
        yield Finding("UndeletedPort", port_id, node, "it is due to be deleted", "turn off [vif_pool] halt_deletes")


def _of_record(term: Term, book: Book, record: Record, survey: Survey) -> Iterator[Finding]:
    port, held = survey.ports[record.port.id], record.state is State.HELD
    if record.state is State.RECYCLABLE:
        if not book.is_free(record) and book.now > record.rests_until + _NODE_ANSWERS_WITHIN:
            fix = "start kuryr-daemon there, end the sandbox that holds the port, or delete the Node if it is gone"
            yield Finding("UnconfirmedPort", port.id, book.node, "its node has not confirmed it free", fix)
    elif record.fault or inspection.beyond_repair(port, record):
        detail = record.fault or "its addresses were changed"
        yield Finding("BrokenPort", port.id, book.node, detail, _NEW_POD if held else _BY_AUDIT)
    else:
        profile, name = record.pool.profile, term.deps.pooled_name
        if repairs := inspection.security_repairs(port, profile) if held else inspection.repairs(port, profile, name):
            yield Finding("ChangedPort", port.id, book.node, f"it differs from its pool in {', '.join(repairs)}")


def _of_pods(term: Term, pods: dict[str, Pod]) -> Iterator[Finding]:
    holders: dict[str, list[Pod]] = {}
    for pod in pods.values():
        for port_id in pod.port_ids:
            holders.setdefault(port_id, []).append(pod)
    for port_id, named_by in holders.items():
        pod, node = named_by[0], named_by[0].node or ""
        with term.ledger.open(node, replan=False) as book:
            record = book.records.get(port_id)
            booked = record is not None and pod.key in record.holders
        if len(named_by) > 1:
            detail = f"the pods {', '.join(sorted(map(str, named_by)))} all name it"
            yield Finding("SharedPort", port_id, node, detail, "delete the pod that does not start")
        elif record is None or not booked:
            yield Finding("UnbookedPod", str(pod), node, f"its port {port_id} is not booked to it", _NEW_POD)
        elif pod.addresses and port_id == pod.port_ids[0] and record.port.addresses[0].ip not in pod.addresses:
            yield Finding("WrongAddress", str(pod), node, f"its address is not that of its port {port_id}", _NEW_POD)


def _of_inventories(term: Term) -> Iterator[Finding]:
    stored: dict[str, set[str]] = {}
    for document in term.deps.kube.items(paths.INVENTORIES):
        name = document["metadata"]["name"]
        try:
            stored[name] = set(parse_inventory(document).spec.ports)
        except FormatError as error:
            yield Finding("UnreadableInventory", name, name, str(error), "run the release that wrote it")
    for book in term.ledger.books():
        for port_id in stored.get(book.node, set()) ^ book.records.keys():
            detail = "it is in only one of the pool and the node's PortInventory"
            yield Finding(
                "StaleInventory", port_id, book.node, detail, "see the controller's log for the failing write"
            )


def _of_networks(term: Term) -> Iterator[Finding]:
    networks = term.deps.cloud.networks.ours()
    uids = {Namespace.from_json(one).uid for one in term.deps.kube.items(paths.NAMESPACES)} if networks else set()
    for network in networks:
        if network.namespace_uid not in uids:
            gone, cloud = f"its namespace {network.namespace_name} is gone", term.deps.cloud
            others = [
                port for port in cloud.ports.matching({"network_id": network.id}) if not cloud.ports.is_ours(port)
            ]
            if objection := Vacant(others).objection():
                yield Finding("NetworkInUse", network.id, "", f"{gone}. {objection}", "move or delete what uses it")
            else:
                yield Finding("OrphanNetwork", network.id, "", gone)
