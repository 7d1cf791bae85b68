"""The targets, and how the results compare with them."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from . import calls
from .connections import OTHERS
from .failover import CLEAN_STOP
from .policies import ADMITTED, NONE, OFF, TEN
from .starts import COLD, FIRST_PACKET, FLOOR, RELEASE, RUNNING, WARM

_BURST = 50
_START_TARGETS = {(FIRST_PACKET, 1): 1.3, (FIRST_PACKET, _BURST): 1.5, (RUNNING, 1): 1.1, (RUNNING, _BURST): 1.1}
GROWING = ("join", "fill", "assign", "name")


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


def _start_verdicts(data: Any) -> Iterator[Verdict]:
    medians = {key: statistics.median(values) for key, values in lasts(data).items()}
    for (measure, size), target in _START_TARGETS.items():
        if (warm := medians.get((measure, WARM, size))) and (floor := medians.get((measure, FLOOR, size))):
            yield _ratio(
                f"{measure}, {'one pod' if size == 1 else f'last of {size}'}, to the floor", warm, floor, target
            )
    for size, pods in ((1, "one pod"), (_BURST, f"last of {_BURST}")):
        warm, release = (medians.get((FIRST_PACKET, name, size)) for name in (WARM, RELEASE))
        if warm and release:
            yield _ratio(f"{FIRST_PACKET}, {pods}, to the last release", warm, release, 1.1)
    if (cold := medians.get((RUNNING, COLD, _BURST))) and (floor := medians.get((RUNNING, FLOOR, _BURST))):
        name = f"Running, last of {_BURST}, cold pool, to Neutron's bulk create plus the floor"
        yield _ratio(name, cold, statistics.median(data["bulk_create"]["seconds"]) + floor, 1.3)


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
        worst = sorted(samples)[math.ceil(len(samples) * 0.99) - 1]
        yield Verdict(f"seconds until {name}, 99th percentile", f"of {len(samples)}", worst, 1)


def _scale_verdicts(small: Any, large: Any) -> Iterator[Verdict]:
    where, phases = f"at {large['nodes']:,} nodes (simulated)", large["phases"]
    if large["nodes"] == 10 * small["nodes"]:
        more, less = (sum(run["phases"][name]["cpu_seconds"] for name in GROWING) for run in (large, small))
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
    pods, cpu = large["pods"] - large["nodes"], phases["assign"]["cpu_seconds"]
    yield Verdict(f"pods assigned per CPU second {where}", f"{pods:,} in {cpu:.1f} s", pods / cpu, 200, at_least=True)
    yield Verdict(f"seconds from kill -9 to the next pod {where}", "", phases["restart"]["seconds"], 30)


def _ratio(name: str, seconds: float, baseline: float, target: float) -> Verdict:
    return Verdict(name, f"{milliseconds(seconds)} / {milliseconds(baseline)} ms", seconds / baseline, target)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.{1 if seconds < 0.1 else 0}f}"
