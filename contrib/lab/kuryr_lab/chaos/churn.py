"""Pods that come and go, in every way that a pod can."""

import itertools
import random
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ..pods import Namespace, pod_spec
from .looking import OUTAGE
from .policies import Policies

_ENDINGS = {"deleted": 4, "force-deleted": 3, "finished": 2, "abandoned": 1}  # the last: forced out while it starts
_LIFE = (2.0, 15.0)
_MOST_PODS = 20
_ARRIVALS = {0: 45, 1: 52, 8: 3}  # pods in one step: weight
_PREFIX = "churn-"


@dataclass
class _Plan:
    ending: str
    life: float
    started: float | None = None


class Churn:
    def __init__(self, namespaces: Sequence[Namespace], nodes: Sequence[str], policies: Policies, seed: int) -> None:
        self.starts = 0
        self.endings: Counter[str] = Counter()
        self._namespaces, self._nodes, self._policies = namespaces, nodes, policies
        self._chance = random.Random(seed)
        self._numbers = itertools.count(1)
        self._plans: dict[str, _Plan] = {}

    def step(self) -> None:
        with suppress(*OUTAGE):
            pods = [(one, pod) for one in self._namespaces for pod in one.read_pods()]
            for namespace, pod in pods:
                self._follow(namespace, pod)
            room = _MOST_PODS - sum(pod["metadata"]["name"].startswith(_PREFIX) for _, pod in pods)
            for _ in range(min(room, *self._chance.choices(list(_ARRIVALS), list(_ARRIVALS.values())))):
                self._create()

    def remove_finishing(self) -> None:
        """Delete the pods that would end by themselves, so that all that stay must run."""
        for namespace in self._namespaces:
            for pod in namespace.read_pods():
                if pod["spec"]["restartPolicy"] == "Never":
                    namespace.delete_pod(pod["metadata"]["name"])

    def _create(self) -> None:
        chance, number = self._chance, next(self._numbers)
        name = f"{_PREFIX}{number}"
        (ending,) = chance.choices(list(_ENDINGS), list(_ENDINGS.values()))
        plan = self._plans[name] = _Plan(ending, chance.uniform(*_LIFE))
        spec = pod_spec(chance.choice(self._nodes), plan.life if ending == "finished" else None)
        ping, labels = self._policies.enrol(name, number)
        seconds = plan.life if ending == "finished" else 2**31 - 1
        spec["containers"][0]["command"] = ["sh", "-c", f"trap exit TERM; {ping} & sleep {seconds:.0f} & wait $!"]
        chance.choice(self._namespaces).create_pod(name, spec, labels=labels)

    def _follow(self, namespace: Namespace, pod: Any) -> None:
        name, phase = pod["metadata"]["name"], pod["status"]["phase"]
        if (plan := self._plans.get(name)) is None:
            return
        if plan.started is None and phase in ("Running", "Succeeded"):
            plan.started = time.monotonic()
            self.starts += 1
        # A finished pod stays a while too: its port must be released although the pod is still there.
        stay = plan.life * (2 if plan.ending == "finished" else 1)
        if plan.ending == "abandoned" or (plan.started is not None and time.monotonic() > plan.started + stay):
            namespace.delete_pod(name, force=plan.ending in ("force-deleted", "abandoned"))
            self.endings[self._plans.pop(name).ending] += 1
