"""Series for single pools."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator

from prometheus_client.metrics_core import GaugeMetricFamily, Metric

from kuryr_pool.management.results import DIRECT, ROUTED
from kuryr_pool.model.port import PoolKey
from kuryr_pool.pools.ledger import Ledger
from kuryr_pool.pools.record import State

STATES = (*(state.value for state in State), "deleting")
_WAITING = "waiting"
_REST = ["", "other"]  # the labels of all pools past the limit, summed up


def of_each_pool(ledger: Ledger, most: int) -> Iterator[Metric]:
    counts: dict[PoolKey, Counter[str]] = defaultdict(Counter)
    for book in ledger.read_all():
        for key, pool in book.pools.items():
            counts[key].update({State.CREATING.value: pool.creating, _WAITING: book.wanted(key)})
        for record in (one for one in book.in_state(*State) if not one.claim):
            counts[record.pool]["deleting" if record.surplus else record.state.value] += 1
    shown = heapq.nlargest(most, counts, key=lambda key: (counts[key][_WAITING], counts[key].total()))
    series = [([key.node, key.label], counts.pop(key)) for key in shown]
    rest: Counter[str] = Counter()
    for count in counts.values():
        rest.update(count)

    ports = GaugeMetricFamily("kuryr_node_pool_ports", "Ports in one pool", labels=["node", "pool", "state"])
    waiting = GaugeMetricFamily("kuryr_node_pool_waiting_pods", "Pods that wait for one pool", labels=["node", "pool"])
    for labels, count in series + ([(_REST, rest)] if counts else []):
        for state in STATES:
            ports.add_metric([*labels, state], count[state])
        waiting.add_metric(labels, count[_WAITING])
    meanings = GaugeMetricFamily(
        "kuryr_pool_info",
        "What a pool's label stands for",
        labels=["pool", "project", "subnets", "security_groups", "link"],
    )
    for label, key in {key.label: key for key in shown}.items():
        profile, link = key.profile, DIRECT if key.direct else ROUTED
        meanings.add_metric(
            [label, profile.project, ",".join(profile.subnets), ",".join(profile.security_groups), link], 1
        )
    yield from (ports, waiting, meanings)
