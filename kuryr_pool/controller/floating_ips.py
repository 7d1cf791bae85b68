"""The floating IPs as management and the metrics see them."""

import contextlib
from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric

from kuryr_pool.floating.holders import Subject, holder_of, uid_of
from kuryr_pool.floating.wishes import written_on
from kuryr_pool.floating.worker import FloatingIpWorker
from kuryr_pool.management.results import Trouble
from kuryr_pool.management.snapshot import FloatingIpSnapshot, FloatingIpState
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.trouble import NotYetError, TroubleError


def all_floating_ips(worker: FloatingIpWorker) -> list[FloatingIpSnapshot]:
    subjects = filter(None, map(worker.holders.find, list(worker.wanting)))
    return sorted((_snapshot(worker, subject) for subject in subjects), key=lambda one: one.holder)


def floating_ip_of(worker: FloatingIpWorker, pod: Pod) -> FloatingIpSnapshot | None:
    subject = worker.holders.claim_under(pod) or pod
    return None if written_on(subject) is None else _snapshot(worker, subject)


def floating_ip_metrics(worker: FloatingIpWorker) -> Iterator[Metric]:
    counts = Counter(one.state for one in all_floating_ips(worker))
    gauge = GaugeMetricFamily("kuryr_floating_ips", "Pods and claims that ask for a floating IP", labels=["state"])
    for state in FloatingIpState:
        gauge.add_metric([state.value], counts[state])
    yield gauge


def _snapshot(worker: FloatingIpWorker, subject: Subject) -> FloatingIpSnapshot:
    holder, error = str(holder_of(subject)), worker.troubles.get(uid_of(subject))
    trouble = Trouble(error.reason, str(error)) if error else None
    if found := worker.floating_ip_of(subject):
        state = FloatingIpState.ALLOCATED if found.allocated else FloatingIpState.BORROWED
        return FloatingIpSnapshot(holder, state, trouble, found.project, found.id, found.address, found.port_id)
    place = None
    with contextlib.suppress(TroubleError, NotYetError):
        place = worker.holders.place_of(subject)
    return FloatingIpSnapshot(holder, FloatingIpState.WAITING, trouble, place.project if place else None)
