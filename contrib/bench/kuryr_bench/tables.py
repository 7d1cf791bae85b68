"""Results as Markdown tables, with each target beside its figure."""

import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .footprint import LARGE_REQUESTS
from .starts import FIRST_PACKET, FLOOR, NOOP, RUNNING, WARM
from .targets import GROWING, lasts, milliseconds, verdicts


def render(results: Mapping[str, Any]) -> str:
    return "\n".join(f"## {name}\n\n{text}" for name, text in _sections(results).items())


def fill_in(page: str, results: Mapping[str, Any]) -> str:
    """Put each table between the page's `<!-- bench: NAME -->` and the next `<!-- end -->`."""
    sections = _sections(results)

    def block(match: re.Match[str]) -> str:
        return f"<!-- bench: {match[1]} -->\n{sections[match[1]]}<!-- end -->" if match[1] in sections else match[0]

    return re.sub(r"<!-- bench: (\w+) -->.*?<!-- end -->", block, page, flags=re.DOTALL)


def _sections(results: Mapping[str, Any]) -> dict[str, str]:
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
    sections = {"targets": _table(("Measure", "Figures", "Result", "Target", ""), rows)} if rows else {}
    return sections | {part: section(results[part]) for part, section in _SECTIONS.items() if part in results}


def _starts(data: Any) -> str:
    found, rows = lasts(data), []
    contenders = list(dict.fromkeys(contender for _, contender, _ in found))
    for measure, size in sorted({(measure, size) for measure, _, size in found}, key=lambda k: (k[0] == RUNNING, k)):
        rows.append((measure, size, *(_spread(found.get((measure, name, size), [])) for name in contenders)))
    text = "Milliseconds until the last pod: the median and, with repeats, their range and number.\n\n"
    text += _table(("Measure", "Pods", *contenders), rows)
    if bulk := data.get("bulk_create"):
        text += f"\nNeutron alone creates {bulk['pods']} in one request in {_spread(bulk['seconds'])} ms.\n"
    return text + (f"\n{data['api_load']} clients loaded the API server.\n" if data["api_load"] else "")


def _ovs(data: Any) -> str:
    found = lasts(data)
    alone = {name: statistics.median(found[FIRST_PACKET, name, 1]) for name in (FLOOR, WARM, NOOP)}
    ratios = f"{alone[WARM] / alone[FLOOR]:.2f} of the floor's time, and {alone[WARM] / alone[NOOP]:.3f} of noop's"
    return f"{_starts(data)}\nOne pod on a warm pool takes {ratios}.\n"


def _churn(data: Any) -> str:
    servers = (("Neutron", "neutron_calls"), ("Kubernetes", "kubernetes_writes"))
    rows = [(server, call, count) for server, key in servers for call, count in sorted(data[key].items())]
    return _table(("Server", "Call", f"For {data['pods']} pods in {data['seconds']} s"), rows)


def _policy(data: Any) -> str:
    rows = [(f"{FIRST_PACKET}, {name}", _spread(seconds)) for name, seconds in sorted(data["first_packet"].items())]
    rows += [(name, _spread(seconds)) for name, seconds in sorted(data["changes"].items())]
    return _table(("Until", "Milliseconds: the median, the range and the number"), rows)


def _claims(data: Any) -> str:
    rows = [(name, _spread(seconds)) for name, seconds in sorted(data.items())]
    return _table(("First packet of", "Milliseconds: the median, the range and the number"), rows)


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


def _footprint(data: Any) -> str:
    head = ("Pods", "MB", "Threads", "Idle CPU", f"Peak MB, with {LARGE_REQUESTS} requests of 1 MiB at once")
    row = (data["pods"], f"{data['megabytes']:.0f}", data["threads"], f"{data['cores']:.2%}")
    return _table(head, [(*row, f"{data['peak_megabytes']:.0f}")])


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
        for name in (*GROWING, "rollouts", "idle", "doctor", "restart", "profiles", "usage")
        if (one := run["phases"].get(name))
    ]
    return _table(("Nodes", "Phase", "Seconds", "CPU seconds", "MB", "Neutron calls", "Kubernetes calls"), rows)


def _history(data: Any) -> str:
    rows = [(question, _spread(seconds)) for question, seconds in sorted(data["seconds"].items())]
    starts = data["start_seconds"]
    return (
        _table(("Command", "Milliseconds: the median, the range and the number"), rows)
        + f"\n{data['holdings']:,} holdings take {data['stored_megabytes']:.0f} MB. A new controller gives its first "
        + f"answer after {starts['full']:.1f} s, and with no history after {starts['empty']:.1f} s.\n"
    )


def _spread(seconds: Sequence[float]) -> str:
    if len(seconds) < 2:
        return "".join(map(milliseconds, seconds))
    least, median, most = (milliseconds(pick(seconds)) for pick in (min, statistics.median, max))
    return f"{median} ({least} to {most}; {len(seconds)})"


def _table(head: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in (head, ["---"] * len(head), *rows))


_SECTIONS = {
    "metal": _starts,
    "nested": _starts,
    "kuryr": _starts,
    "join": _starts,
    "ovs": _ovs,
    "footprint": _footprint,
    "churn": _churn,
    "policy": _policy,
    "claims": _claims,
    "throughput": _throughput,
    "density": _density,
    "demand": _demand,
    "scale": _scale,
    "limit": _scale,
    "history": _history,
}
