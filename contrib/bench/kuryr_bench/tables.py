"""Results as Markdown tables, with each target beside its figure."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .failover import CLEAN_STOP
from .starts import COLD, FIRST_PACKET, FLOOR, RUNNING, WARM

_BURST = 50
_START_TARGETS = {(FIRST_PACKET, 1): 1.3, (FIRST_PACKET, _BURST): 1.5, (RUNNING, 1): 1.1, (RUNNING, _BURST): 1.1}
_GROWING = ("join", "fill", "assign", "name")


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
        counted = (("Neutron calls", "neutron_calls", 0.2), ("Kubernetes writes", "kubernetes_writes", 1.5))
        for name, key, target in counted:
            total, pods = sum(churn[key].values()), churn["pods"]
            yield Verdict(f"{name} per pod, 5-second Jobs", f"{total} for {pods} pods", total / pods, target)
    if rates := results.get("throughput"):
        ours, plain = (statistics.median(rates[name]) for name in ("pods", "veths"))
        yield Verdict("TCP, to a plain veth", f"{ours:.0f} / {plain:.0f} Mbit/s", ours / plain, 0.95, at_least=True)
    if density := results.get("density"):
        full, empty = (statistics.median(one["add"] for one in density[name]) for name in ("full", "empty"))
        yield _ratio(f"ADD with {density['pods']} pods, to none", full, empty, 1.5)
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
    if (cold := medians.get((RUNNING, COLD, _BURST))) and (floor := medians.get((RUNNING, FLOOR, _BURST))):
        name = f"Running, last of {_BURST}, cold pool, to Neutron's bulk create plus the floor"
        yield _ratio(name, cold, data["bulk_create"]["seconds"] + floor, 1.3)


def _scale_verdicts(small: Any, large: Any) -> Iterator[Verdict]:
    where, phases = f"at {large['nodes']:,} nodes (simulated)", large["phases"]
    if large["nodes"] == 10 * small["nodes"]:
        more, less = (sum(run["phases"][name]["cpu_seconds"] for name in _GROWING) for run in (large, small))
        yield Verdict(f"controller CPU {where}, to a tenth of it", f"{more:.1f} / {less:.1f} s", more / less, 12)
    yield Verdict(f"controller's peak MB {where}", f"{large['ports']:,} ports", large["peak_megabytes"], 400)
    pods, cpu = large["pods"] - large["nodes"], phases["assign"]["cpu_seconds"]
    yield Verdict(f"pods assigned per CPU second {where}", f"{pods:,} in {cpu:.1f} s", pods / cpu, 200, at_least=True)
    yield Verdict(f"seconds from kill -9 to the next pod {where}", "", phases["restart"]["seconds"], 30)


def _ratio(name: str, seconds: float, baseline: float, target: float) -> Verdict:
    return Verdict(name, f"{_ms(seconds)} / {_ms(baseline)} ms", seconds / baseline, target)


def render(results: Mapping[str, Any]) -> str:
    rows = [
        (
            one.measure,
            one.figures,
            f"{one.value:.2f}" if one.value < 20 else f"{one.value:.0f}",
            f"{'≥' if one.at_least else '≤'} {one.target:g}",
            "met" if one.met else "**missed**",
        )
        for one in verdicts(results)
    ]
    sections = {"Targets": _table(("Measure", "Figures", "Result", "Target", ""), rows)} if rows else {}
    for part, (title, section) in _SECTIONS.items():
        if part in results:
            sections[title] = section(results[part])
    return "\n".join(f"## {title}\n\n{text}" for title, text in sections.items())


def _starts(data: Any) -> str:
    found, rows = lasts(data), []
    contenders = list(dict.fromkeys(contender for _, contender, _ in found))
    for measure, size in sorted({(measure, size) for measure, _, size in found}, key=lambda k: (k[0] == RUNNING, k)):
        rows.append((measure, size, *(_spread(found.get((measure, name, size), [])) for name in contenders)))
    text = "Milliseconds until the last pod: the median and, with repeats, their range and number.\n\n"
    text += _table(("Measure", "Pods", *contenders), rows)
    if bulk := data.get("bulk_create"):
        text += f"\nNeutron alone takes {_ms(bulk['seconds'])} ms to create {bulk['pods']} in one request.\n"
    return text + (f"\n{data['api_load']} clients loaded the API server.\n" if data["api_load"] else "")


def _churn(data: Any) -> str:
    servers = (("Neutron", "neutron_calls"), ("Kubernetes", "kubernetes_writes"))
    rows = [(server, call, count) for server, key in servers for call, count in sorted(data[key].items())]
    return _table(("Server", "Call", f"For {data['pods']} pods in {data['seconds']} s"), rows)


def _throughput(data: Any) -> str:
    rows = [(name, *(f"{pick(rates):.0f}" for pick in (min, statistics.median, max))) for name, rates in data.items()]
    return _table(("Mbit/s between two", "Least", "Median", "Most"), sorted(rows))


def _density(data: Any) -> str:
    times = [
        (name, *(_spread([one[name] for one in data[key]]) for key in ("empty", "full")))
        for name in ("add", FIRST_PACKET)
    ]
    costs = data["costs"]
    rows = [("OpenFlow flows", *(f"{cost['flows']:,}" for cost in costs))]
    for name in sorted(costs[0]["cores"]):
        rows.append((f"{name}, MB", *(f"{cost['megabytes'][name]:.0f}" for cost in costs)))
        rows.append((f"{name}, idle CPU", *(f"{cost['cores'][name]:.1%}" for cost in costs)))
    first = _table(("Milliseconds to", "No pods", f"{data['pods']} pods"), times)
    return f"{first}\n{_table(('Parked ports', *(cost['ports'] for cost in costs)), rows)}"


def _demand(data: Any) -> str:
    rows = [(r["trace"], r["rule"], f"{r['hit_rate']:.1%}", r["idle_ports"], r["ports_made"]) for r in data["rows"]]
    return _table(("Trace", "Rule", "Hit rate", "Mean idle ports", f"Ports made in {data['hours']:g} h"), rows)


def _scale(runs: Any) -> str:
    rows = [
        (
            *(f"{run['nodes']:,}", name, one["seconds"], one["cpu_seconds"], f"{one['megabytes']:.0f}"),
            *(f"{sum(one[key].values()):,}" for key in ("neutron_calls", "kubernetes_calls")),
        )
        for run in runs
        for name in (*_GROWING, "idle", "restart")
        for one in [run["phases"][name]]
    ]
    return _table(("Nodes", "Phase", "Seconds", "CPU seconds", "MB", "Neutron calls", "Kubernetes calls"), rows)


def _spread(seconds: Sequence[float]) -> str:
    if len(seconds) < 2:
        return "".join(map(_ms, seconds))
    return f"{_ms(statistics.median(seconds))} ({_ms(min(seconds))} to {_ms(max(seconds))}; {len(seconds)})"


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:,.{1 if seconds < 0.1 else 0}f}"


def _table(head: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in (head, ["---"] * len(head), *rows))


_SECTIONS = {
    "metal": ("Bare metal", _starts),
    "nested": ("Nested, in an emulated VM", _starts),
    "churn": ("Churn", _churn),
    "throughput": ("Throughput", _throughput),
    "density": ("A full node", _density),
    "demand": ("Sizing rules (simulated)", _demand),
    "scale": ("Scale (simulated)", _scale),
}
