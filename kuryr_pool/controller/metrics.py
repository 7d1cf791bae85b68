"""The controller's metrics. However large the cluster, the number of series is bounded."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from kuryr_pool.config.shared import PrometheusExporter
from kuryr_pool.controller.claims import ClaimReader
from kuryr_pool.controller.floating_ips import floating_ip_metrics
from kuryr_pool.controller.pool_metrics import STATES, of_each_pool
from kuryr_pool.controller.room_metrics import of_each_limit
from kuryr_pool.floating.worker import FloatingIpWorker
from kuryr_pool.pools.audit import Auditor
from kuryr_pool.pools.ledger import Ledger
from kuryr_pool.pools.record import State
from kuryr_pool.pools.rooms import Rooms

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)


class Metrics(Collector):
    """Outlives each time as leader, so that counters never fall."""

    def __init__(self, most_pools: int = PrometheusExporter().max_pools) -> None:
        self._most_pools = most_pools
        self.registry = CollectorRegistry()
        self.tally: Counter[str] = Counter()
        self.leading: tuple[Ledger, Auditor, Rooms, FloatingIpWorker, ClaimReader] | None = None
        self.time_to_vif = self._histogram("kuryr_pod_creation_latency", "Seconds from seeing a pod to its VIFs")
        self.claim_moves = self._histogram("kuryr_claim_move_seconds", "Moves of claims' ports to a node")
        self._neutron_calls = self._histogram(
            "kuryr_neutron_request_duration_seconds", "Neutron calls", "operation", "result"
        )
        self._neutron_queue = self._histogram("kuryr_neutron_queue_seconds", "Waits for a turn to call Neutron")
        self.registry.register(self)

    def observe_neutron(self, operation: str, result: str, queued: float, took: float) -> None:
        self._neutron_calls.labels(operation, result).observe(took)
        self._neutron_queue.observe(queued)

    def collect(self) -> Iterator[Metric]:
        requests = CounterMetricFamily("kuryr_pool_requests", "Pods that asked for ports", labels=["result"])
        for result in ("hit", "miss"):
            requests.add_metric([result], self.tally[result])
        yield requests
        yield CounterMetricFamily("kuryr_port_readiness", "Ports that never became ready", self.tally["broken"])
        leading = self.leading
        yield GaugeMetricFamily("kuryr_controller_leader", "Whether this controller leads", float(leading is not None))
        if leading:
            yield from _of_the_pools(leading[0])
            yield from of_each_pool(leading[0], self._most_pools)
            yield from _of_the_cloud(leading[1])
            yield from of_each_limit(leading[2], self._most_pools)
            yield from floating_ip_metrics(leading[3])
            yield from leading[4].metrics()

    def _histogram(self, name: str, meaning: str, *labels: str) -> Histogram:
        return Histogram(name, meaning, labels, registry=self.registry, buckets=_SECONDS)


def _of_the_pools(ledger: Ledger) -> Iterator[Metric]:
    states: Counter[str] = Counter(dict.fromkeys(STATES, 0))
    pools = waiting = silent = 0
    for book in ledger.read_all():
        pooled = (record for record in book.in_state(*State) if not record.claim)
        states.update("deleting" if record.surplus else record.state.value for record in pooled)
        states["creating"] += sum(pool.creating for pool in book.pools.values())
        states["deleting"] += len(book.retired)
        pools += len(book.pools)
        waiting += book.starting
        silent += book.machine.driver is not None and not book.exchange.answered
    ports = GaugeMetricFamily("kuryr_pool_ports", "Ports in all pools", labels=["state"])
    for state, count in states.items():
        ports.add_metric([state], count)
    yield ports
    yield GaugeMetricFamily("kuryr_pools", "Pools", pools)
    yield GaugeMetricFamily("kuryr_pool_waiting_pods", "Pods that wait for a port", waiting)
    yield GaugeMetricFamily("kuryr_nodes_without_daemon", "Nodes whose daemon has never answered", silent)


def _of_the_cloud(auditor: Auditor) -> Iterator[Metric]:
    yield GaugeMetricFamily(
        "kuryr_orphan_ports",
        "Ports of ours in no pool",
        len(auditor.orphans.unused_since) + len(auditor.orphans.in_use),
    )
