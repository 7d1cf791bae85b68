"""The targets, and how the results compare with them."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from . import calls, claims
from .connections import OTHERS
from .failover import CLEAN_STOP
from .policies import ADMITTED, NONE, OFF, TEN
from .starts import COLD, FIRST_PACKET, FLOOR, KNOWN_NODE, NEW_NODE, NOOP, RELEASE, RUNNING, WARM

_BURST = 50
_START_TARGETS = {(FIRST_PACKET, 1): 0.95, (FIRST_PACKET, _BURST): 0.9, (RUNNING, 1): 1.0, (RUNNING, _BURST): 1.0}
GROWING = ("join", "fill", "assign", "name", "policies")

Pick = Callable[[Sequence[float]], float]


class Verdict(NamedTuple):
    measure: str
    figures: str
    value: float
    target: float
    at_least: bool = False

    @property
    def met(self) -> bool:
        return self.value >= self.target if self.at_least else self.value <= self.target


def lasts(data: Any) -> dict[tuple[str, str, int], list[float]]:
    """By measure, contender and number of pods: the seconds of the last pod, in each repeat."""
    found = defaultdict(list)
    for sample in data["samples"]:
        found[sample["measure"], sample["contender"], len(sample["seconds"])].append(max(sample["seconds"]))
    return dict(found)


def verdicts(results: Mapping[str, Any]) -> Iterator[Verdict]:
    if metal := results.get("metal"):
        yield from _start_verdicts(metal)
    if joined := results.get("join"):
        new, known = (_by_run(joined, FIRST_PACKET, name, 1, max, statistics.median) for name in (NEW_NODE, KNOWN_NODE))
        yield from _compared(f"{FIRST_PACKET}, a new node's first pod, to a later one", new, known, 1)
    if footprint := results.get("footprint"):
        yield from _footprint_verdicts(footprint)
    if churn := results.get("churn"):
        counted = (("Neutron calls", "neutron_calls", 0.2), ("Kubernetes writes", "kubernetes_writes", 2))
        for name, key, target in counted:
            total, pods = sum(churn[key].values()), churn["pods"]
            yield Verdict(f"{name} per pod, 5-second Jobs", f"{total} for {pods} pods", total / pods, target)
    if rates := results.get("throughput"):
        ours, plain = (statistics.median(rates[name]) for name in ("pods", "veths"))
        yield Verdict("TCP, to a plain veth", f"{ours:.0f} / {plain:.0f} Mbit/s", ours / plain, 0.95, at_least=True)
    if density := results.get("density"):
        full, empty = (statistics.median(one["add"] for one in density[name]) for name in ("full", "empty"))
        yield _ratio(f"ADD with {density['pods']} pods, to none", full, empty, 1.5)
    for way, rates in results["packets"]["rates"].items() if "packets" in results else ():
        full, one = (statistics.median(rates[name]) for name in ("full", "one"))
        name = f"small packets {way}, with {results['packets']['pods']} pods, to one"
        yield Verdict(name, f"{full:.0f} / {one:.0f} thousand a second", full / one, 0.9, at_least=True)
    if policy := results.get("policy"):
        yield from _policy_verdicts(policy)
    if times := results.get("claims"):
        pairs = [(name, claims.POOLED, 2) for name in (claims.FIRST, claims.NEXT, claims.AT_ONCE)]
        for name, baseline, target in (*pairs, (claims.MOVED, claims.NEUTRON_ALONE, 1.5)):
            ours, theirs = (statistics.median(times[one]) for one in (name, baseline))
            yield _ratio(f"{FIRST_PACKET}, {name}, to {baseline}", ours, theirs, target)
    if costs := results.get("connections"):
        many, none = (statistics.median(costs[name]) for name in ("many", "none"))
        name = f"a new connection beside {OTHERS:,} others' policies, to none"
        yield Verdict(name, f"{many:.1f} / {none:.1f} µs", many / none, 1.1)
    for blow, seconds in results.get("failover", {}).items():
        each = ", ".join(f"{one:.1f}" for one in seconds)
        yield Verdict(
            f"seconds from {blow} until the standby serves", each, max(seconds), 3 if blow == CLEAN_STOP else 20
        )
    if runs := results.get("scale"):
        yield from _scale_verdicts(runs[0], runs[-1])
    if runs := results.get("limit"):
        yield from _limit_verdicts(runs[0], runs[-1])
    if history := results.get("history"):
        yield from _history_verdicts(history)


def _by_run(data: Any, measure: str, contender: str, size: int, pod: Pick, repeat: Pick) -> dict[int, float]:
    """In each run: of the repeats, the one that `repeat` picks, each timed by the pod that `pod` picks."""
    found = defaultdict(list)
    for one in data["samples"]:
        if (one["measure"], one["contender"], len(one["seconds"])) == (measure, contender, size):
            found[one["run"]].append(pod(one["seconds"]))
    return {run: repeat(seconds) for run, seconds in found.items()}


def _compared(name: str, ours: Mapping[int, float], baseline: Mapping[int, float], target: float) -> Iterator[Verdict]:
    """The median of the runs' ratios."""
    if runs := sorted(ours.keys() & baseline.keys()):
        ratios = [ours[run] / baseline[run] for run in runs]
        figures = " / ".join(milliseconds(statistics.median(one[run] for run in runs)) for one in (ours, baseline))
        spread = f"; {', '.join(f'{ratio:.2f}' for ratio in ratios)}" if len(runs) > 1 else ""
        yield Verdict(name, f"{figures} ms{spread}", statistics.median(ratios), target)


def _start_verdicts(data: Any) -> Iterator[Verdict]:
    def times(
        measure: str, name: str, size: int, pod: Pick = max, repeat: Pick = statistics.median
    ) -> dict[int, float]:
        return _by_run(data, measure, name, size, pod, repeat)

    for (measure, size), target in _START_TARGETS.items():
        name = f"{measure}, {_pods(size)}, to the floor"
        yield from _compared(name, times(measure, WARM, size), times(measure, FLOOR, size), target)
    warm, floor = (times(FIRST_PACKET, name, 1, repeat=_percentile_99) for name in (WARM, FLOOR))
    yield from _compared(f"{FIRST_PACKET}, one pod, 99th percentile, to the floor's", warm, floor, 1.2)
    for size in (1, _BURST):
        warm, release = (times(FIRST_PACKET, name, size) for name in (WARM, RELEASE))
        yield from _compared(f"{FIRST_PACKET}, {_pods(size)}, to the last release", warm, release, 1.1)
    cold, noop = (times(FIRST_PACKET, name, 1) for name in (COLD, NOOP))
    yield from _compared(f"{FIRST_PACKET}, first pod of an empty pool, to noop", cold, noop, 1.2)
    alone = dict(enumerate(data.get("bulk_create", {}).get("seconds", ())))
    picks: tuple[tuple[str, Pick, float], ...] = (("median", statistics.median, 0.6), ("last", max, 1.1))
    for word, pod, target in picks:
        name = f"{FIRST_PACKET}, {word} of {_BURST} on an empty pool, to Neutron's one request"
        yield from _compared(name, times(FIRST_PACKET, COLD, _BURST, pod), alone, target)


def _footprint_verdicts(data: Any) -> Iterator[Verdict]:
    where = f"with {data['pods']} pods"
    yield Verdict(f"daemon's MB {where}", "", data["megabytes"], 60)
    yield Verdict(f"daemon's threads {where}", "", data["threads"], 30)
    yield Verdict(f"daemon's idle CPU {where}, % of a core", "", 100 * data["cores"], 0.5)


def _limit_verdicts(small: Any, large: Any) -> Iterator[Verdict]:
    where = f"at {large['nodes']:,} nodes (simulated)"
    yield Verdict(f"controller's peak MB {where}", f"{large['ports']:,} ports", large["peak_megabytes"], 1500)
    if small is not large:
        more, less = (_growing_cpu(run) / run["pods"] for run in (large, small))
        yield _ratio(f"controller's CPU per pod {where}, to that at {small['nodes']:,}", more, less, 1.2)
    yield Verdict(f"seconds from kill -9 to the next pod {where}", "", large["phases"]["restart"]["seconds"], 60)


def _history_verdicts(data: Any) -> Iterator[Verdict]:
    where, times = (
        f"a history of {data['holdings']:,} holdings",
        [one for kind in data["seconds"].values() for one in kind],
    )
    yield Verdict(f"seconds for the slowest question to {where}", f"of {len(times)}", max(times), 2)
    full, empty = (data["peak_megabytes"][name] for name in ("full", "empty"))
    yield Verdict(f"controller's added peak MB with {where}", f"{full:.0f} - {empty:.0f}", full - empty, 50)


def _growing_cpu(run: Any) -> float:
    return float(sum(run["phases"][name]["cpu_seconds"] for name in GROWING if name in run["phases"]))


def _pods(size: int) -> str:
    return "one pod" if size == 1 else f"last of {size}"


def _percentile_99(samples: Sequence[float]) -> float:
    return sorted(samples)[math.ceil(len(samples) * 0.99) - 1]


def _policy_verdicts(data: Any) -> Iterator[Verdict]:
    starts = data["first_packet"]
    for name, target in ((NONE, 1.05), (TEN, 1.2)):
        ours, off = (statistics.median(starts[one]) for one in (name, OFF))
        yield _ratio(f"{FIRST_PACKET}, {name}, to {OFF}", ours, off, target)
    changes = [seconds for samples in data["changes"].values() for seconds in samples]
    for name, samples in (
        ("a policy or a label holds on both nodes", changes),
        (f"a new pod is {ADMITTED}", starts[ADMITTED]),
    ):
        yield Verdict(f"seconds until {name}, 99th percentile", f"of {len(samples)}", _percentile_99(samples), 1)


def _scale_verdicts(small: Any, large: Any) -> Iterator[Verdict]:
    where, phases = f"at {large['nodes']:,} nodes (simulated)", large["phases"]
    if large["nodes"] == 10 * small["nodes"]:
        more, less = _growing_cpu(large), _growing_cpu(small)
        yield Verdict(f"controller CPU {where}, to a tenth of it", f"{more:.1f} / {less:.1f} s", more / less, 12)
    yield Verdict(f"controller's peak MB {where}", f"{large['ports']:,} ports", large["peak_megabytes"], 500)
    if policies := large.get("policies"):
        figures = f"{policies['node_bytes'] / 1000:,.0f} of {policies['all_bytes'] / 1000:,.0f} kB"
        yield Verdict(
            f"share of the PeerSets that a node gets {where}",
            figures,
            policies["node_bytes"] / policies["all_bytes"],
            0.1,
        )
        written = calls.writes(phases["rollouts"]["kubernetes_calls"])
        of_sets, replaced = sum(n for call, n in written.items() if "peersets" in call), policies["replaced"]
        for name, count in (("PeerSet writes", of_sets), ("controller's writes", written.total())):
            yield Verdict(f"{name} per pod in rollouts {where}", f"{count} for {replaced} pods", count / replaced, 2)
    if asked := large.get("usage_seconds"):
        slowest = max(asked, key=asked.get)
        yield Verdict(f"seconds for usage {where}", f"by {slowest}, the slowest", asked[slowest], 5)
    if doctor := phases.get("doctor"):
        yield Verdict(f"seconds for doctor {where}", "", doctor["seconds"], 10)
    pods, cpu = large["pods"] - large["nodes"], phases["assign"]["cpu_seconds"]
    yield Verdict(f"pods assigned per CPU second {where}", f"{pods:,} in {cpu:.1f} s", pods / cpu, 200, at_least=True)
    yield Verdict(f"seconds from kill -9 to the next pod {where}", "", phases["restart"]["seconds"], 30)


def _ratio(name: str, seconds: float, baseline: float, target: float) -> Verdict:
    return Verdict(name, f"{milliseconds(seconds)} / {milliseconds(baseline)} ms", seconds / baseline, target)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.{1 if seconds < 0.1 else 0}f}"
