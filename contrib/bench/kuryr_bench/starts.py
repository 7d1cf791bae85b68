"""How long pods take to their first packet, and to Running, under each contender."""

import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kuryr_lab import old_kuryr
from kuryr_lab.pods import pod_spec
from kuryr_lab.releases import Release
from kuryr_lab.state import State
from kuryr_lab.tasks import say, wait_for

from .load import api_load
from .rig import QUICK_EMPTYING, QUICK_RETURN, Options, Rig

FIRST_PACKET, RUNNING = "first packet", "Running"
FLOOR, WARM, REFILLING, COLD, NOOP = CONTENDERS = ("floor", "warm", "refilling", "cold", "noop")
RELEASE, KURYR = "release", "Kuryr"
NEW_NODE, KNOWN_NODE = "new node", "known node"
_SPARE = 8  # the pinged pod, and more than ports_pool_min
_KURYR_RETRIES = 10
_names = (f"pod-{number}" for number in itertools.count())


@dataclass(frozen=True)
class Work:
    """In each round every contender takes its turn at these numbers of pods at once."""

    first_packet: Sequence[Sequence[int]]
    running: Sequence[Sequence[int]]
    singles: Mapping[str, int]  # by measure: how often in a turn one pod is started alone
    slow: Sequence[int]  # for the contenders that wait for Neutron, which have one turn in a run
    runs: int = 1  # of all that. A ratio is taken within each


@dataclass(frozen=True)
class Field:
    contenders: Sequence[str]
    measures: Sequence[str]
    variants: Mapping[str, Options]  # more warm contenders, each with its own options
    load: int = 0  # clients that keep the API server busy
    release: Release | None = None  # whose warm pool is one more contender


def with_ports_at_hand(rig: Rig, work: Work, field: Field) -> dict[str, Any]:
    rounds = {FIRST_PACKET: work.first_packet, RUNNING: work.running}
    largest = max(*work.singles.values(), *work.slow, *itertools.chain(*work.first_packet, *work.running))
    warm: dict[str, Options] = {WARM: {}, RELEASE: {}, **field.variants}
    quick = [name for name in (FLOOR, WARM) if name in field.contenders] + list(field.variants)
    quick += [RELEASE] if field.release else []
    race = _Race(rig, field.load)

    def turn(name: str, what: str, sizes: Sequence[int]) -> None:
        if name == FLOOR:
            rig.use_floor()
        else:
            rig.use_product(QUICK_RETURN | dict(warm[name]))
            rig.use_release(field.release if name == RELEASE else None)
        race.warm_up(what)
        for size in sizes:
            if name != FLOOR:
                rig.wait_until_quiet()
            race.run(name, what, [size] * (work.singles[what] if size == 1 else 1))

    if field.variants or {WARM, REFILLING} & set(field.contenders):
        rig.fill(largest + _SPARE)
    for race.number, what in itertools.product(range(work.runs), field.measures):
        for number, sizes in enumerate(rounds[what], race.number):
            for name in quick[::-1] if number % 2 else quick:
                turn(name, what, sizes)
    rig.use_release(None)
    if REFILLING in field.contenders:
        for what in field.measures:
            # With the minimum at what the pool holds, Neutron is set to work by the first pods of the burst.
            warm[REFILLING] = {"vif_pool.ports_pool_min": str(len(rig.inventory().ports) - 1)}
            turn(REFILLING, what, work.slow[-1:])
            rig.wait_until_quiet()
    return {"samples": race.samples, "api_load": field.load}


def waiting_for_neutron(rig: Rig, work: Work, field: Field) -> dict[str, Any]:
    race = _Race(rig, field.load)
    results: dict[str, Any] = {"samples": race.samples, "api_load": field.load}
    for race.number in range(work.runs):
        if COLD in field.contenders:
            rig.use_product(QUICK_EMPTYING)
            race.from_nothing(COLD, field.measures, work.slow)
            alone = results.setdefault("bulk_create", {"pods": work.slow[-1], "seconds": []})
            alone["seconds"].append(_bulk_create(rig, work.slow[-1]))
        if NOOP in field.contenders:
            rig.use_product(QUICK_EMPTYING | {"kubernetes.vif_pool_driver": "noop"})
            race.from_nothing(NOOP, field.measures, work.slow)
    return results


def between_floor_and_noop(rig: Rig, work: Work) -> dict[str, Any]:
    field = Field((FLOOR, WARM, NOOP), [FIRST_PACKET], {})
    return combined(with_ports_at_hand(rig, work, field), waiting_for_neutron(rig, work, field))


def on_a_new_node(rig: Rig, work: Work) -> dict[str, Any]:
    """Its first pod, as soon as the Node is Ready, beside later ones. A pod to ping would be the first."""
    race = _Race(rig, 0)
    for race.number in range(work.runs):
        rig.rejoin()
        for name in (NEW_NODE, *[KNOWN_NODE] * 3):
            race.run(name, FIRST_PACKET, [1], rig.gateway_address())
            rig.wait_until_quiet()
    return {"samples": race.samples, "api_load": 0}


def under_kuryr(rig: Rig, work: Work) -> dict[str, Any]:
    """Kuryr would take the product's idle ports for its own, so the two cannot take turns. The floor goes first."""
    race, waves = _Race(rig, 0), [*[1] * work.singles[FIRST_PACKET], work.slow[-1]]
    size = sum(waves) + _SPARE
    rig.empty_pools()
    rig.use_floor()
    race.run(FLOOR, FIRST_PACKET, waves)
    rig.leave_floor()

    def ports() -> list[Any]:
        found = rig.neutron.get("/ports", device_owner="compute:kuryr")["ports"]
        return [port for port in found if not port["description"]]

    try:
        with old_kuryr.running(State.load(), {"vif_pool.ports_pool_min": 1, "vif_pool.ports_pool_batch": size}):
            rig.namespace.create_pod("opener", pod_spec(rig.host.name))
            wait_for("Kuryr's pool to fill", lambda: len(ports()) >= size, pause=1)
            wait_for("Kuryr to serve a pod", old_kuryr.has_served_a_pod, pause=1)
            # In a burst many of its ADDs fail, as one's new link interrupts another's dump of the links.
            timings = rig.play_and_leave(waves, retries=_KURYR_RETRIES)
        race.note(KURYR, FIRST_PACKET, [[answered for _, answered in wave] for wave in timings])
    finally:
        old_kuryr.remove_its_objects()
        rig.clear()
        rig.delete_ports(ports())
    return {"samples": race.samples, "api_load": 0}


def combined(*results: Any) -> dict[str, Any]:
    present = [one for one in results if one]
    samples = [sample for one in present for sample in one["samples"]]
    return {key: value for one in present for key, value in one.items()} | {"samples": samples}


class _Race:
    def __init__(self, rig: Rig, load: int) -> None:
        self._rig, self._load = rig, load
        self.number = 0  # of the run
        self.samples: list[dict[str, Any]] = []

    def warm_up(self, what: str) -> None:
        """A kubelet or a plugin that has only just started is slow with its first pod."""
        self._rig.use_kubelet(what == RUNNING)
        if what == RUNNING:
            list(_until_running(self._rig, [1]))

    def from_nothing(self, name: str, measures: Sequence[str], sizes: Sequence[int]) -> None:
        gateway = self._rig.gateway_address()
        for what in measures:
            self.warm_up(what)
            for size in sizes:
                self._rig.wait_until_quiet(empty=True)
                # A pod to ping would open the pool.
                self.run(name, what, [size], gateway)

    def run(self, name: str, what: str, waves: list[int], target: str | None = None) -> None:
        with api_load(self._rig.namespace.api, self._rig.namespace.path, self._load):
            if what == RUNNING:
                timings = list(_until_running(self._rig, waves))
            else:
                timings = [[answered for _, answered in wave] for wave in self._rig.play(waves, target)]
        self.note(name, what, timings)

    def note(self, name: str, what: str, timings: list[list[float]]) -> None:
        for wave in timings:
            seconds = sorted(round(one, 4) for one in wave)
            self.samples.append({"run": self.number, "contender": name, "measure": what, "seconds": seconds})
        lasts = sorted(map(max, timings))
        say(f"{self._rig.host.name}, {name}, {what}, {len(timings[0])} at once: {lasts[len(lasts) // 2] * 1000:.0f} ms")


def _until_running(rig: Rig, waves: Sequence[int]) -> Iterator[list[float]]:
    path = f"{rig.namespace.path}/pods"
    for count in waves:
        with rig.namespace.api.connect() as watcher, rig.namespace.api.connect() as writer:
            changes, waiting, timings = watcher.watch(path), set(itertools.islice(_names, count)), []
            began = time.monotonic()
            for name in waiting:
                writer.call("POST", path, {"metadata": {"name": name}, "spec": pod_spec(rig.host.name)})
            while waiting:
                pod = next(changes)
                if pod["status"]["phase"] == "Running" and pod["metadata"]["name"] in waiting:
                    waiting.remove(pod["metadata"]["name"])
                    timings.append(time.monotonic() - began)
        yield timings
    rig.clear()


def _bulk_create(rig: Rig, count: int) -> float:
    """Neutron's own time for one request that makes so many bound ports."""
    rig.wait_until_quiet(empty=True)
    began = time.monotonic()
    made = rig.make_ports(count)
    seconds = time.monotonic() - began
    rig.delete_ports(made)
    return round(seconds, 3)
