"""Results as pictures."""

import math
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from .starts import CONTENDERS
from .targets import lasts

_TITLES = {"metal": "bare metal", "nested": "emulated VM"}


def draw(results: Mapping[str, Any], folder: Path) -> None:
    figures = {
        part: _starts(results[part], title) for part, title in _TITLES.items() if results.get(part, {}).get("samples")
    }
    if "demand" in results:
        figures["demand"] = _demand(results["demand"])
    for part, figure in figures.items():
        figure.savefig(folder / f"{part}.png", dpi=90)


def _panels(titles: list[str]) -> tuple[Figure, dict[str, Any]]:
    figure = Figure(figsize=(5 * len(titles), 3.8), layout="constrained")
    panels = dict(zip(titles, figure.subplots(1, len(titles), squeeze=False)[0], strict=True))
    for panel in panels.values():
        panel.grid(alpha=0.3)
    return figure, panels


def _starts(data: Any, place: str) -> Figure:
    found = lasts(data)
    figure, panels = _panels(list(dict.fromkeys(measure for measure, _, _ in found)))
    contenders = dict.fromkeys([*CONTENDERS, *(contender for _, contender, _ in found)])
    for measure, panel in panels.items():
        sizes = sorted({size for measured, _, size in found if measured == measure})
        for colour, name in enumerate(contenders):
            # A gap in the line says that a size was not measured.
            medians = [statistics.median(found.get((measure, name, size), [math.nan])) for size in sizes]
            if not all(map(math.isnan, medians)):
                panel.plot(sizes, medians, marker="o", color=f"C{colour}", label=name)
        panel.set(title=f"{measure}, {place}", xlabel="pods at once", ylabel="seconds until the last", yscale="log")
        panel.yaxis.set_major_formatter("{x:g}")
        panel.legend()
    return figure


def _demand(data: Any) -> Figure:
    figure, panels = _panels(list(dict.fromkeys(row["trace"] for row in data["rows"])))
    for row in data["rows"]:
        marker = "D" if row["rule"].startswith("window") else "o"
        panels[row["trace"]].plot(row["idle_ports"], 100 * row["hit_rate"], marker, label=row["rule"])
    for trace, panel in panels.items():
        panel.set(title=f"{trace} trace (simulated)", xlabel="mean idle ports", ylabel="hit rate, %", ylim=(0, 105))
        panel.set_xlim(left=0)
        panel.legend(loc="lower right")
    return figure
