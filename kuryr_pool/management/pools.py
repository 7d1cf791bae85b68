"""List, show, fill and empty pools."""

from typing import Any

from kuryr_pool.controller.term import Term
from kuryr_pool.management.protocol import OperationError, Steps, counted, some_of
from kuryr_pool.management.selection import Selection, select
from kuryr_pool.management.views import key_view, pool_view, record_view, trouble_view
from kuryr_pool.model.port import PoolKey, Profile
from kuryr_pool.model.reading import Json
from kuryr_pool.pools.book import Book
from kuryr_pool.pools.record import State

_IDLE = (State.CREATING, State.AVAILABLE, State.RECYCLABLE)


def list_pools(term: Term, **which: Any) -> Json:
    return {"pools": _pools(term, select(term, **which), with_ports=False)}


def show(term: Term, **which: Any) -> Json:
    return {"pools": _pools(term, select(term, **which), with_ports=True)}


def status(term: Term) -> Json:
    ledger = term.ledger
    nodes = [
        {
            "node": book.node,
            "driver": book.driver,
            "daemon_answered": book.answered,
            "gateway": str(book.gateway.port.addresses[0].ip) if book.gateway else None,
            "waiting_pods": len(book.waiting),
            "trouble": trouble_view(book.trouble),
        }
        for book in ledger.books()
    ]
    return {
        "cluster_id": term.deps.cloud.mark.cluster_id,
        "draining": ledger.policy.draining,
        "halt_deletes": ledger.policy.settings.halt_deletes,
        "trouble": trouble_view(ledger.trouble),
        "refused_pods": len(term.pods.refused),
        "nodes": sorted(nodes, key=lambda node: str(node["node"])),
        **list_pools(term),
    }


def create(term: Term, count: int = 1, **which: Any) -> Steps:
    """Add ports to one pool on each node. If this ends early, what was made stays and the rest is not made."""
    selection = select(term, **which)
    if term.ledger.policy.draining:
        raise OperationError("The cluster is being purged, so no port is made: see kuryr-pool purge --cancel")
    profile = _usable_profile(term, selection)
    keys = _pools_to_fill(term, selection, profile)
    for key in keys:
        with term.ledger.open(key.node) as book:
            book.order(key, count)
    missing, total = dict.fromkeys(keys, count), count * len(keys)
    try:
        while True:
            arriving, obstacles = 0, []
            for key in keys:
                with term.ledger.open(key.node, replan=False) as book:
                    pool = book.pools.get(key)
                    if not (pool and pool.open):
                        obstacles.append(f"The pool on {key.node} was freed meanwhile")
                        continue
                    missing[key] = min(missing[key], pool.ordered)
                    on_the_way = len(book.in_state(State.CREATING, pool=key))
                    if (missing[key] or on_the_way) and (
                        trouble := pool.trouble or term.ledger.trouble or book.silence
                    ):
                        obstacles.append(f"{trouble.reason}: {trouble}")
                    arriving += on_the_way
            made = total - sum(missing.values())
            if obstacles:
                raise OperationError(f"Made {made} of {counted(total, 'port')}. {obstacles[0]}")
            if made == total and not arriving:
                return {"created": total, "pools": [{**key_view(key), "created": count} for key in keys]}
            yield f"Made {made} of {counted(total, 'port')}" + (f"; {arriving} not yet ready" if arriving else "")
    finally:
        for key, left in missing.items():
            with term.ledger.open(key.node) as book:
                if left and key in book.pools:
                    _cancel_order(book, key, left)


def _cancel_order(book: Book, key: PoolKey, count: int) -> None:
    pool = book.pools[key]
    pool.ordered = max(0, pool.ordered - count)
    if not (pool.ordered or book.wanted(key)):
        pool.trouble = None  # with no refill to come, nothing else would clear it


def free(term: Term, **which: Any) -> Steps:
    """Delete the idle ports. Each goes only once its node has confirmed that no sandbox holds it."""
    selection, ledger = select(term, **which), term.ledger
    check_may_delete(term)
    keys: list[PoolKey] = []
    for book in ledger.books(replan=True):
        for key in filter(selection.matches, list(book.pools)):
            book.close(key)
            keys.append(key)
    chosen: dict[PoolKey, set[str]] = {key: set() for key in keys}
    while True:
        deleted, held, pending = 0, 0, set()
        for key, port_ids in chosen.items():
            with ledger.open(key.node, replan=False) as book:
                pool = book.pools.get(key)
                # A refill may have been under way. A new pod, though, opens the pool again.
                if pool and not pool.open and not book.wanted(key):
                    for record in book.in_state(*_IDLE, pool=key):
                        if record.port.id not in port_ids:
                            book.discard(record)
                            port_ids.add(record.port.id)
                            ledger.replan(key.node)
                    if pool.creating:
                        pending.add(key.node)
                if any(one in book.retired or (one in book.records and book.records[one].surplus) for one in port_ids):
                    pending.add(key.node)
                deleted += sum(not book.knows(port_id) for port_id in port_ids)
                held += len(book.in_state(State.HELD, pool=key))
        if not pending:
            return {"freed": deleted, "held": held, "pools": [key_view(key) for key in keys]}
        check_may_delete(term)
        total = counted(sum(map(len, chosen.values())), "port")
        yield f"Deleted {deleted} of {total}; waiting for Neutron and the daemon on {some_of(sorted(pending))}"


def check_may_delete(term: Term) -> None:
    if term.ledger.policy.settings.halt_deletes:
        raise OperationError("[vif_pool] halt_deletes is on, so nothing is deleted: turn it off and send SIGHUP")
    if trouble := term.ledger.trouble:
        raise OperationError(f"Nothing is deleted until Neutron can be read. {trouble.reason}: {trouble}")


def _pools(term: Term, selection: Selection, with_ports: bool) -> list[Json]:
    views = {}
    for book in term.ledger.books():
        for key in filter(selection.matches, book.pools):
            views[key] = pool_view(term, book, book.pools[key])
            if with_ports:
                ports = [record_view(term, book, record) for record in book.records.values() if record.pool == key]
                views[key]["ports"] = sorted(ports, key=lambda port: (port["state"], port["id"]))
    return [views[key] for key in sorted(views)]


def _usable_profile(term: Term, selection: Selection) -> Profile:
    profile = selection.narrow(term.profiles.default)
    if profile not in term.profiles.possible_profiles(term.deps.namespaces.values()):
        raise OperationError(
            f"No pod could use ports of project {profile.project}, subnets {','.join(profile.subnets) or '(none)'} and "
            f"security groups {','.join(profile.security_groups)}: choose the pods with --namespace"
        )
    return profile


def _pools_to_fill(term: Term, selection: Selection, profile: Profile) -> list[PoolKey]:
    keys = []
    for name in selection.nodes or sorted(node.name for node in term.deps.nodes.values() if node.schedulable):
        with term.ledger.open(name, replan=False) as book:
            driver, pooled, trouble = book.driver, book.pooled, book.trouble
        if driver and pooled:
            keys.append(PoolKey(name, driver, profile))
        elif selection.nodes:
            cause = "its pool driver is noop" if driver else trouble or "it is not in the cluster"
            raise OperationError(f"Node {name} keeps no pool: {cause}")
    if not keys:
        raise OperationError("No schedulable node keeps a pool: name a node, and check [kubernetes] vif_pool_driver")
    return keys
