"""Pools and ports as results show them."""

from collections import Counter

from kuryr_pool.controller.term import Term
from kuryr_pool.model.port import PoolKey, Port, VlanPlug
from kuryr_pool.model.reading import Json
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.pools.book import Book
from kuryr_pool.pools.pool import Pool
from kuryr_pool.pools.record import Record, State

_STATES = {
    State.CREATING: "creating",
    State.AVAILABLE: "available",
    State.HELD: "held",
    State.RECYCLABLE: "recyclable",
}


def state_of(record: Record) -> str:
    return "deleting" if record.doomed and not record.holders else _STATES[record.state]


def key_view(key: PoolKey) -> Json:
    profile = key.profile
    return {
        "node": key.node,
        "driver": key.driver,
        "project": profile.project,
        "subnets": list(profile.subnets),
        "security_groups": list(profile.security_groups),
    }


def pool_view(term: Term, book: Book, pool: Pool) -> Json:
    node = term.deps.nodes.get(book.node)
    counts = Counter(state_of(record) for record in book.records.values() if record.pool == pool.key)
    counts["creating"] += max(pool.creating, pool.ordered)
    sizes = pool.sizes(book.policy.settings, book.pooled, book.now)
    return {
        **key_view(pool.key),
        "node_address": str(node.addresses[0]) if node and node.addresses else None,
        "trunk": book.trunk.id if book.trunk else None,
        **{state: counts[state] for state in (*_STATES.values(), "deleting")},
        "waiting_pods": book.wanted(pool.key),
        "min": sizes.minimum,
        "max": sizes.maximum,
        "trouble": trouble_view(pool.trouble),
    }


def port_view(port: Port) -> Json:
    return {
        "id": port.id,
        "mac": port.mac,
        "addresses": [str(address.ip) for address in port.addresses],
        "vlan": port.plug.vlan if isinstance(port.plug, VlanPlug) else None,
    }


def record_view(term: Term, book: Book, record: Record) -> Json:
    return {
        **port_view(record.port),
        "state": state_of(record),
        "seconds_in_state": round(book.now - record.since),
        "pod": ", ".join(sorted(pod_name(term, key) for key in record.holders)) or None,
        "previous_pod": pod_name(term, record.last_holder) if record.last_holder else None,
        "fault": record.fault,
    }


def trouble_view(trouble: TroubleError | None) -> Json | None:
    return {"reason": trouble.reason, "message": str(trouble)} if trouble else None


def pod_name(term: Term, key: str) -> str:
    return str(term.deps.pods.get(key) or term.pods.departed.get(key, key))
