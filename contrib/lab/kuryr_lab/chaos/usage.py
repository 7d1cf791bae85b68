"""The memory, threads and descriptors of the product's processes, over time."""

import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..services import Service
from .rules import Finding

# A shorter life is all warming up.
SHORTEST_JUDGED = 180.0


class Sample(NamedTuple):
    when: float
    megabytes: float
    threads: int
    descriptors: int


# How much each may rise from the second quarter of a life to the last.
_SLACK = {"megabytes": 5.0, "threads": 4, "descriptors": 10}


class Usage:
    def __init__(self, services: Sequence[Service]) -> None:
        self._services = services
        self.lives: dict[tuple[str, int], list[Sample]] = defaultdict(list)

    def sample(self) -> None:
        for service in self._services:
            root = Path(f"/proc/{service.host.pid}/root")
            with suppress(OSError, KeyError, ValueError):  # it is dead just now
                pid = int((root / f"run/lab/{service.name}.pid").read_text())
                sample = measure(root / f"proc/{pid}")
                self.lives[str(service), pid].append(sample)

    def longest_lives(self) -> dict[str, list[Sample]]:
        by_length = sorted(self.lives.items(), key=lambda life: len(life[1]))
        return dict(sorted({name: samples for (name, _), samples in by_length}.items()))

    def findings(self) -> Iterator[Finding]:
        for (name, _), samples in self.lives.items():
            yield from growth(name, samples)


def measure(process: Path) -> Sample:
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    megabytes = int(status["VmRSS"].split()[0]) / 1024
    return Sample(time.monotonic(), megabytes, int(status["Threads"]), len(list((process / "fd").iterdir())))


def span(samples: Sequence[Sample]) -> float:
    return samples[-1].when - samples[0].when


def quarters(samples: Sequence[Sample], name: str) -> list[float]:
    """The median of each quarter of a life."""
    size = len(samples)
    parts = (samples[n * size // 4 : (n + 1) * size // 4] or samples[-1:] for n in range(4))
    return [statistics.median(getattr(sample, name) for sample in part) for part in parts]


def growth(process: str, samples: Sequence[Sample]) -> Iterator[Finding]:
    if span(samples) < SHORTEST_JUDGED:
        return
    for name, slack in _SLACK.items():
        _, second, third, last = quarters(samples, name)
        # One step is no leak: the first outage of the API, or a first term as leader, takes megabytes.
        if last > second + slack and min(third - second, last - third) > slack / 4:
            rise = f"{second:.0f} over {third:.0f} to {last:.0f} {name}"
            yield Finding("growth", f"{process} went from {rise} in {span(samples):.0f} s")
