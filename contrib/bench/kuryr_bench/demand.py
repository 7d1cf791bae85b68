"""Hit rate against idle ports, for each sizing rule. The real controller runs on a virtual clock."""

import heapq
import itertools
import random
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from tests.support.fault_rules import FOREVER, before
from tests.support.neutron_standin.api import measured_latency
from tests.support.simulation.world import World

Trace = list[tuple[float, float]]  # when each pod comes, and how long it runs

RULES = {
    "min 5, never shrinks": {},
    "min 5": {"ports_pool_idle_timeout": 120},
    "min 20": {"ports_pool_min": 20, "ports_pool_idle_timeout": 120},
    "min 40": {"ports_pool_min": 40, "ports_pool_idle_timeout": 120},
    "window 300 s": {"ports_pool_demand_window": 300},
    "window 900 s": {"ports_pool_demand_window": 900},
}
_SAMPLE_EVERY = 10
_SEED = 1


def bursty(chance: random.Random, seconds: float) -> Trace:
    """For the first third of the time, 20 to 40 one-minute pods come within 2 s, every 4 to 10 minutes."""
    starts = _times(lambda: chance.uniform(240, 600), seconds / 3)
    return [(start + chance.uniform(0, 2), 60.0) for start in starts for _ in range(chance.randint(20, 40))]


def steady(chance: random.Random, seconds: float) -> Trace:
    """One pod in 20 s, at random, which runs for 2 minutes on average."""
    return [(start, chance.expovariate(1 / 120)) for start in _times(lambda: chance.expovariate(1 / 20), seconds)]


def measure(hours: float) -> dict[str, Any]:
    seconds = hours * 3600
    traces = {trace.__name__: trace(random.Random(_SEED), seconds) for trace in (bursty, steady)}
    rows = [
        {"trace": name, "rule": rule, **replay(trace, seconds, options)}
        for name, trace in traces.items()
        for rule, options in RULES.items()
    ]
    return {"hours": hours, "rows": rows}


def replay(trace: Trace, seconds: float, options: dict[str, int]) -> dict[str, float]:
    with World() as world:
        world.start(**options)
        world.start_pod()  # a node is seldom without pods, and a pool without any would close
        agenda, idle = _Agenda(world), []
        calls = world.neutron.faults.calls
        world.neutron.faults.on("POST /ports", before(lambda: agenda.run(measured_latency(calls[-1]))), FOREVER)
        agenda.run(60)
        tally = world.leader.metrics.tally
        tally.clear()
        calls.clear()

        def arrive(life: float) -> None:
            agenda.add(life, world.create_pod().delete)

        for when, life in trace:
            agenda.add(when, partial(arrive, life))
        for when in range(0, int(seconds), _SAMPLE_EVERY):
            agenda.add(when, lambda: idle.append(len(world.idle_ports("node1"))))
        agenda.run(seconds)
        return {
            "pods": len(trace),
            "hit_rate": round(tally["hit"] / len(trace), 3),
            "idle_ports": round(statistics.mean(idle), 1),
            "ports_made": sum(len(call.body["ports"]) for call in world.neutron.faults.seen("POST /ports")),
        }


class _Agenda:
    """Things that are due at set times. They go on happening while the controller waits for Neutron."""

    def __init__(self, world: Any) -> None:
        self._world = world
        self._due: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()

    def add(self, delay: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._due, (self._world.now + delay, next(self._order), action))

    def run(self, seconds: float) -> None:
        world, end = self._world, self._world.now + seconds
        while world.now < end:
            if self._due and self._due[0][0] <= world.now:
                heapq.heappop(self._due)[2]()
            else:
                world.run(min(self._due[0][0] if self._due else end, end) - world.now)


def _times(gap: Callable[[], float], end: float) -> Iterator[float]:
    return itertools.takewhile(lambda when: when < end, itertools.accumulate(iter(gap, None)))
