"""Killing and pausing services."""

import math
import random
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .. import product
from ..services import Service
from ..tasks import say

SWITCH = "ovs-vswitchd"
VICTIMS = ("controller", "standby", "daemon", "neutron", "kube-apiserver", SWITCH)
_KILL_SHARE, _PAIR_SHARE = 0.7, 0.25
_DOWN, _BETWEEN = (1.0, 6.0), (3.0, 9.0)
_PAST_THE_LEASE = 22.0


@dataclass(frozen=True)
class Round:
    blows: list[tuple[Service, bool]]  # and whether it is killed, or only paused
    down: float
    rest: float


@dataclass
class Fault:
    service: str
    host: str
    killed: bool
    start: float
    end: float = math.inf


def rounds(services: Sequence[Service], seed: int) -> Iterator[Round]:
    """Every service is struck once before any is struck again, so that a short run also has variety."""
    chance = random.Random(seed)
    while True:
        deck = chance.sample(services, len(services))
        while deck:
            count = min(len(deck), 2 if chance.random() < _PAIR_SHARE else 1)
            blows = [(deck.pop(), chance.random() < _KILL_SHARE) for _ in range(count)]
            stalls_a_controller = any(one.name in ("controller", "standby") and not kill for one, kill in blows)
            longest = _PAST_THE_LEASE if stalls_a_controller else _DOWN[1]
            yield Round(blows, chance.uniform(_DOWN[0], longest), chance.uniform(*_BETWEEN))


class Faults:
    def __init__(self, services: Sequence[Service], seed: int) -> None:
        self.history: list[Fault] = []
        self._rounds = rounds(services, seed)
        self._troubled = 0.0
        self._calm_until = math.inf

    def calm_seconds(self) -> float:
        """A clock that stands still during every fault."""
        return min(time.monotonic(), self._calm_until) - self._troubled

    def run(self, stop: threading.Event, spare_product_from: float) -> None:
        """From the given time on the product is only paused, so that a leak in it has time to show."""
        for one in self._rounds:
            spared = product.NAMES if time.monotonic() >= spare_product_from else ()
            self._strike([(service, kill and service.name not in spared) for service, kill in one.blows], one, stop)
            if stop.wait(one.rest):
                return

    def _strike(self, blows: list[tuple[Service, bool]], one: Round, stop: threading.Event) -> None:
        began = self._calm_until = time.monotonic()
        struck = []
        try:
            for service, kill in blows:
                say(f"{'Killing' if kill else 'Pausing'} {service} for {one.down:.0f} s")
                fault = Fault(service.name, service.host.name, kill, time.monotonic())
                self.history.append(fault)
                (service.kill if kill else service.pause)()
                struck.append((service, fault))
            stop.wait(one.down)
        finally:
            # The product comes last, since it is ready only when the others are.
            for service, fault in sorted(struck, key=lambda pair: (pair[1].killed, pair[0].name in product.NAMES)):
                (service.start if fault.killed else service.resume)()
                fault.end = time.monotonic()
            self._troubled += time.monotonic() - began
            self._calm_until = math.inf
