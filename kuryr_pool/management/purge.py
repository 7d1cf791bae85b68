"""Remove all that the controller and the daemons made, in steps between which the command asks and evicts.

The command deletes the pods, with its user's rights: the controller has none to do so.
"""

import dataclasses
from collections.abc import Generator

from kuryr_pool.controller.term import Term
from kuryr_pool.management.leftovers import Leftovers, find_leftovers, remove
from kuryr_pool.management.pools import check_may_delete
from kuryr_pool.management.protocol import OperationError, Steps, counted, some_of
from kuryr_pool.model.reading import Json
from kuryr_pool.pools.book import Book
from kuryr_pool.startup.ranges import service_ranges


def plan(term: Term) -> Json:
    return {
        "cluster_id": term.deps.cloud.mark.cluster_id,
        "resources": _leftovers(term).items(),
        "nodes": sorted(book.node for book in term.ledger.books() if _has_daemon(book)),
        "pods": _holders(term),
    }


def begin(term: Term, cluster_id: str = "", evict: bool = False) -> Steps:
    """Stop giving out ports and making them, for this leader and the next. Return the pods that still hold some."""
    if cluster_id != term.deps.cloud.mark.cluster_id.lower():
        raise OperationError(f"This is cluster {term.deps.cloud.mark.cluster_id}, not the one whose plan was shown")
    check_may_delete(term)
    if (holders := _holders(term)) and not evict:
        raise OperationError(f"{counted(len(holders), 'pod')} took ports meanwhile: delete them, or use --evict")
    yield from _set_draining(term, True)
    term.auditor.now()  # an orphan that is plugged goes only through its node's book
    return {"pods": _holders(term)}


def finish(term: Term) -> Steps:
    while True:
        if not term.ledger.policy.draining:
            raise OperationError("The purge was cancelled, or never begun")
        check_may_delete(term)
        if obstacle := _obstacle(term):
            yield obstacle
        elif (leftovers := _leftovers(term)).items():
            for progress in remove(term.deps.cloud, leftovers):
                yield progress
                if not term.ledger.policy.draining or term.ledger.policy.settings.halt_deletes:
                    break
            yield "Checking that nothing is left"
        else:
            return {}


def cancel(term: Term) -> Steps:
    was_draining = term.ledger.policy.draining
    if was_draining:
        yield from _set_draining(term, False)
    return {"cancelled": was_draining}


def _set_draining(term: Term, draining: bool) -> Generator[str, None, None]:
    """One inventory that says so makes the next leader drain, so wait until all agree."""
    term.set_draining(draining)
    while untold := [
        book.node for book in term.ledger.books() if book.stored and book.stored.spec.draining != draining
    ]:
        if term.ledger.policy.draining != draining:
            raise OperationError("Someone else has begun or cancelled a purge meanwhile")
        yield f"Writing the PortInventory of {some_of(sorted(untold))}"


def _holders(term: Term) -> list[Json]:
    keys = [key for book in term.ledger.books() for key in book.bookings]
    return [
        {
            "namespace": pod.namespace,
            "name": pod.name,
            "uid": pod.uid,
            "node": pod.node,
            "static": bool(pod.config_hash),
        }
        for pod in sorted(filter(None, map(term.deps.pods.get, keys)), key=str)
    ]


def _has_daemon(book: Book) -> bool:
    return not book.gone and book.answered


def _obstacle(term: Term) -> str | None:
    if holders := ["{namespace}/{name}".format(**pod) for pod in _holders(term)]:
        return f"Waiting for {counted(len(holders), 'pod')} to end: {some_of(holders)}"
    ports, busy, unclean = 0, [], []
    for book in term.ledger.books():
        left = len(book.records) + len(book.retired) + bool(book.gateway)
        ports += left + sum(pool.creating for pool in book.pools.values())
        busy += [book.node] if left else []
        unclean += [book.node] if _has_daemon(book) and not book.status.cleaned else []
    if ports:
        return f"Deleting {counted(ports, 'port')}; waiting for Neutron and the daemon on {some_of(sorted(busy))}"
    return f"Waiting for the daemon to clean {some_of(sorted(unclean))}" if unclean else None


def _leftovers(term: Term) -> Leftovers:
    """Add the Service routes whose gateway is gone already, which a fail-over at the wrong moment leaves."""
    deps = term.deps
    cloud, router = deps.cloud, deps.settings.namespace_subnet.pod_router
    found = find_leftovers(cloud)
    if not (deps.settings.kubernetes.pod_subnets_driver == "namespace" and deps.settings.services.enabled):
        return found
    services = service_ranges(deps.settings, deps.kube)
    homes = [subnet.cidr for subnet in cloud.subnets.get(term.profiles.default.subnets)]
    dead = [
        route
        for route in cloud.routers.routes(router)
        if route.destination in services and any(route.next_hop in home for home in homes)
        if not cloud.ports.matching({"fixed_ips": f"ip_address={route.next_hop}"})
    ]
    routes = {**found.routes, router: [*found.routes.get(router, ()), *dead]}
    return dataclasses.replace(found, routes=routes, free_next_hops={route.next_hop for route in dead})
