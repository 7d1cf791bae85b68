"""Say which port a pod has or what it waits for, and who has, or last had, an address."""

import contextlib
import ipaddress
import re

from kuryr_pool.controller.term import Term
from kuryr_pool.kube import paths
from kuryr_pool.management.protocol import OperationError
from kuryr_pool.management.views import pool_view, port_view, record_view, trouble_view
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.port import Port, VlanPlug
from kuryr_pool.model.reading import FormatError, Json, mac_address, neutron_id
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.pools.book import Book
from kuryr_pool.pools.record import Record, State

_POD = re.compile(r"(?:([a-z0-9][-a-z0-9]*)/)?([a-z0-9][-a-z0-9.]*)")


def explain(term: Term, subject: str = "") -> Json:
    """`subject` is [NAMESPACE/]POD, or a port's IP address, MAC or id."""
    if wanted := _port_filter(subject):
        return _explain_port(term, *wanted)
    if not (match := _POD.fullmatch(subject)):
        raise OperationError(f"{subject!r:.80} is not NAMESPACE/POD, an IP address, a MAC address or a port's id")
    return _explain_pod(term, match[1] or "default", match[2])


def _port_filter(subject: str) -> tuple[str, dict[str, str]] | None:
    """Return the subject as a port would show it, and how to ask Neutron for it."""
    with contextlib.suppress(ValueError):
        address = str(ipaddress.ip_interface(subject).ip)
        return address, {"fixed_ips": f"ip_address={address}"}
    for field, check in (("mac_address", mac_address), ("id", neutron_id)):
        with contextlib.suppress(FormatError):
            return check(subject), {field: subject}
    return None


def _answer(subject: str, summary: str, node: str | None = None, **more: object) -> Json:
    return {"subject": subject, "summary": summary, "node": node, "troubles": [], "ports": [], "pools": [], **more}


# Pods


def _explain_pod(term: Term, namespace: str, name: str) -> Json:
    subject = f"{namespace}/{name}"
    document = term.deps.kube.find(paths.pod(namespace, name))
    if document is None:
        keys = {key for key, departed in list(term.pods.departed.items()) if departed == subject}
        former = [
            _with_record(term, book, record, subject, "The pod is gone. This port was its.")
            for book in term.ledger.books()
            for record in book.records.values()
            if record.last_holder in keys
        ]
        if not former:
            raise OperationError(f"There is no pod {subject}")
        return former[0]
    pod = Pod.from_json(document)
    if not (pod.node and pod.needs_ports):
        return _answer(subject, _why_no_port(pod), pod.node)
    with term.ledger.open(pod.node, replan=False) as book:
        records = [book.records[one] for one in pod.port_ids if one in book.records]
        wish = book.waiting.get(pod.key)
        keys_of_pools = dict.fromkeys(wish.pools if wish else [record.pool for record in records])
        pools = [book.pools[key] for key in keys_of_pools if key in book.pools]
        refusal = term.pods.refused.get((pod.node, pod.key))
        troubles = [refusal, book.complaint(pod.key, pod.port_ids), book.trouble]
        troubles += [term.ledger.trouble, book.silence, *(pool.trouble for pool in pools)] if wish else []
        return _answer(
            subject,
            f"It cannot be given a port yet: {refusal}." if refusal else _stage(book, pod, records),
            pod.node,
            troubles=[trouble_view(one) for one in troubles if isinstance(one, TroubleError)],
            ports=[record_view(term, book, record) for record in records],
            pools=[pool_view(term, book, pool) for pool in pools],
        )


def _why_no_port(pod: Pod) -> str:
    if pod.host_network:
        return "It is on the host's network, and needs no port."
    if pod.finished:
        return "It has finished, and has given its port back."
    return "It is waiting for the scheduler. A pod gets its port once it has a node."


def _stage(book: Book, pod: Pod, records: list[Record]) -> str:
    """Name the first step on a pod's way to its network that has yet to be taken."""
    if wish := book.waiting.get(pod.key):
        pools = [book.pools[key] for key in wish.pools if key in book.pools]
        if not book.answered:
            return f"It is waiting for kuryr-daemon, which has never answered on {book.node}."
        if book.silence or any(pool.trouble for pool in pools):
            return "It is waiting for a port: its pool is empty, and cannot be refilled."
        if any(book.in_state(State.CREATING, pool=key) for key in wish.pools):
            return "It is waiting for a port: its pool's new ports are not ready yet."
        return "It is waiting for a port: its pool is empty, and Neutron is to make more."
    if not pod.vifs:
        if pod.wired_by_kuryr:
            return "Kuryr wired it, and its port has not been taken over: see kuryr-pool migrate."
        return "It is waiting for the controller to annotate it; the controller's log says if that fails."
    if len(records) < len(pod.vifs):
        return "Its annotation names a port that is in none of its node's pools."
    if pod.addresses:
        return "It has its port, and its network is set up."
    if not book.answered:
        return f"It has its port, and is waiting for kuryr-daemon, which has never answered on {book.node}."
    if book.policy.services and book.gateway is None:
        return f"It has its port, and is waiting for the gateway port of {book.node}."
    if any(isinstance(one.port.plug, VlanPlug) and not one.port.active for one in records):
        return "It has its port, and is waiting for Neutron to report it ACTIVE."
    return (
        f"It has its port, and is waiting for kubelet and kuryr-daemon on {book.node}; "
        "if that lasts, see kubectl describe pod and kuryr-pool doctor."
    )


# Ports


def _explain_port(term: Term, subject: str, neutron_filter: dict[str, str]) -> Json:
    answers = []
    for book in term.ledger.books():
        if book.gateway and _has(book.gateway.port, subject):
            summary = f"It is the gateway port of {book.node}, the source of that node's probes and Service traffic."
            port = {**port_view(book.gateway.port), "state": "gateway"}
            answers.append(_answer(subject, summary, book.node, ports=[port]))
        for record in book.records.values():
            if _has(record.port, subject):
                answers.append(_with_record(term, book, record, subject))
    if not answers:
        return _explain_unpooled(term, subject, neutron_filter)
    if len(answers) == 1:
        return answers[0]
    lists = {name: [item for answer in answers for item in answer[name]] for name in ("ports", "pools")}
    return _answer(subject, f"{len(answers)} ports have it, on different networks.", None, **lists)


def _has(port: Port, subject: str) -> bool:
    return subject in (port.id, port.mac, *(str(address.ip) for address in port.addresses))


def _with_record(term: Term, book: Book, record: Record, subject: str, summary: str = "") -> Json:
    port, pool = record_view(term, book, record), pool_view(term, book, book.pool(record.pool))
    return _answer(subject, summary or _fate(book, record, port["pod"]), book.node, ports=[port], pools=[pool])


def _fate(book: Book, record: Record, holder: str | None) -> str:
    if holder:
        return f"Pod {holder} holds it."
    if record.state is not State.RECYCLABLE:
        return "It is in its pool, and no pod holds it."
    then = "deleted" if record.doomed else "recycled"
    if book.now < record.rests_until and not record.doomed:
        return f"No pod holds it. It rests for {record.rests_until - book.now:.0f} s more, and is then recycled."
    if not book.is_free(record):
        return f"It is waiting for kuryr-daemon on {book.node} to confirm that no sandbox holds it, and is then {then}."
    return f"No pod holds it. It is being {then}."


def _explain_unpooled(term: Term, subject: str, neutron_filter: dict[str, str]) -> Json:
    for node in term.deps.nodes.values():
        if subject in map(str, node.addresses):
            return _answer(subject, f"It is the address of node {node.name}, and of its host-network pods.", node.name)
    cloud = term.deps.cloud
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
    return _answer(subject, f"No pool has it. In Neutron it belongs to {'; and to '.join(whose)}.")
