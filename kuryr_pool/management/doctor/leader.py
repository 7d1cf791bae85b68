"""The checks as the leader makes them: with its credentials, and with what it knows of the pools."""

import dataclasses
from collections.abc import Iterator

from kuryr_pool.controller.term import Term
from kuryr_pool.management.doctor import needs
from kuryr_pool.management.doctor.cloud import CloudChecks
from kuryr_pool.management.doctor.cluster import NETWORK_POLICY, check_cluster
from kuryr_pool.management.doctor.findings import ERROR, OK, WARNING, Finding, failure, guarded
from kuryr_pool.management.protocol import Steps, counted
from kuryr_pool.model.addresses import listed
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.startup.ranges import service_ranges


def doctor(term: Term) -> Steps:
    yield "Checking the cloud and the cluster"
    return {"findings": [dataclasses.asdict(finding) for finding in _examine(term)]}


def _examine(term: Term) -> Iterator[Finding]:
    deps, policy = term.deps, term.ledger.policy
    settings = dataclasses.replace(deps.settings, vif_pool=policy.settings)
    nodes = sorted(deps.nodes.values(), key=lambda node: node.name)
    yield Finding("controller", OK, f"One leads cluster {deps.cloud.mark.cluster_id}")
    if policy.draining:
        yield Finding("controller", ERROR, "A purge has begun, so pods get no ports", "kuryr-pool purge --cancel")
    if policy.settings.halt_deletes:
        fix = "once the cloud is well, turn off [vif_pool] halt_deletes and send SIGHUP"
        yield Finding("controller", WARNING, "halt_deletes is on, so surplus ports pile up", fix)
    yield from CloudChecks(settings, deps.cloud, nodes, needs.of_books(settings, term.ledger.books())).run()
    yield from _pools(term)
    yield from guarded("services", _services(term))
    yield from check_cluster(settings, deps.kube, nodes)
    yield NETWORK_POLICY


def _pools(term: Term) -> Iterator[Finding]:
    troubles, pools = [term.ledger.trouble, *list(term.pods.refused.values())], 0
    for book in term.ledger.books():
        # A pool that needs nothing is not refilled, so its last trouble may be long past.
        troubles += [book.trouble, *(pool.trouble for pool in book.pools.values() if needs.of_pool(book, pool))]
        pools += len(book.pools)
    by_reason = {one.reason: one for one in troubles if isinstance(one, TroubleError) and one.reason != "Draining"}
    for trouble in by_reason.values():
        yield failure("pools", trouble)
    if not by_reason:
        yield Finding("pools", OK, f"{counted(pools, 'pool')}, none in trouble")


def _services(term: Term) -> Iterator[Finding]:
    if not term.deps.settings.services.enabled:
        return
    if ranges := service_ranges(term.deps.settings, term.deps.kube):
        yield Finding("services", OK, f"Pods reach {listed(ranges)} through their node's gateway port")
    else:
        message = "The cluster does not tell its Service range, so pods reach no Service"
        yield Finding("services", ERROR, message, "set [services] service_cidrs")
