"""NetworkPolicies and labels that keep changing, and pods that listen for what they must never let through.

Every churning pod pings a listener from its first instruction. The size of its pings tells which pod it is, since
its address will soon be another's.
"""

import random
import select
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

from .. import echo
from ..pods import Namespace, pod_spec
from ..tasks import wait_for
from . import looking
from .rules import Finding

# A stranger is stopped by the listener's ingress, and a locked pod, which that admits, by its own egress.
_ROLES = {"admitted": {"pass": "a"}, "stranger": {}, "locked": {"pass": "a", "locked": "a"}}
_LISTENER = {"role": "listener"}
_SIZES = range(16, 1216)
_HEADERS = 28
_TAKES_EFFECT_WITHIN = 15.0  # seconds with no fault, of which a watch may spend some on coming back


@dataclass
class _Caller:
    name: str
    labels: dict[str, str]
    forbidden_from: float | None


class Policies:
    def __init__(self, namespaces: Sequence[Namespace], seed: int, calm_seconds: Callable[[], float]) -> None:
        self.counts: Counter[str] = Counter()
        self._namespaces, self._calm_seconds = namespaces, calm_seconds
        self._chance = random.Random(seed)
        self._listeners: list[looking.Sandbox] = []
        self._callers: dict[int, _Caller] = {}  # by the size of its pings
        self.findings: set[Finding] = set()

    def start(self, nodes: Sequence[str]) -> None:
        self._write_policies()
        home, names = self._namespaces[0], {f"listener-{node}": node for node in nodes}
        for name, node in names.items():
            home.create_pod(name, pod_spec(node), labels=_LISTENER)
        wait_for("the listeners", lambda: all(pod["status"]["phase"] == "Running" for pod in home.read_pods()))
        self._listeners = [sandbox for sandbox in looking.sandboxes(nodes) if sandbox.pod in names]

    def enrol(self, name: str, number: int) -> tuple[str, Mapping[str, str]]:
        """Return the command that a new pod is to run beside its own, and its labels."""
        size, role = _SIZES[number % len(_SIZES)], self._chance.choice(list(_ROLES))
        self._callers[size] = _Caller(name, dict(_ROLES[role]), None if role == "admitted" else self._calm_seconds())
        self.counts[f"{role} pods"] += 1
        return f"ping -q -i 0.2 -s {size} {self._chance.choice(self._listeners).address}", _ROLES[role]

    def step(self) -> None:
        """No change here allows more, so no moment between two states may."""
        with suppress(*looking.OUTAGE):
            if self._chance.random() < 0.2:
                self._write_policies()
            running = {pod["metadata"]["name"]: one for one in self._namespaces for pod in one.read_pods()}
            callers = [one for one in list(self._callers.values()) if one.name in running and one.labels]
            if callers:
                caller = self._chance.choice(callers)
                self._relabel(running[caller.name], caller)

    def listen(self, stop: threading.Event) -> None:
        with ExitStack() as stack:
            sockets = [stack.enter_context(echo.open_socket(one.netns)) for one in self._listeners]
            while not stop.is_set():
                for ready in select.select(sockets, [], [], 0.2)[0]:
                    self.heard(len(ready.recv(2048)) - _HEADERS)

    def heard(self, size: int) -> None:
        if (caller := self._callers.get(size)) is None:
            return
        if caller.forbidden_from is None or self._calm_seconds() < caller.forbidden_from:
            self.counts["allowed packets"] += 1
        else:
            self.findings.add(Finding("forbidden", f"a packet of {caller.name} has passed a NetworkPolicy"))

    def _relabel(self, namespace: Namespace, caller: _Caller) -> None:
        if caller.forbidden_from is None and self._chance.random() < 0.3:
            namespace.label_pod(caller.name, {"pass": None})
            caller.labels, caller.forbidden_from = {}, self._calm_seconds() + _TAKES_EFFECT_WITHIN
        else:
            labels = dict.fromkeys(caller.labels, self._chance.choice("ab"))
            namespace.label_pod(caller.name, labels)
        self.counts["label changes"] += 1

    def _write_policies(self) -> None:
        def on_some_port() -> dict[str, Any]:
            return {"ports": [{"port": self._chance.randrange(1, 1024)}]}

        passes = [{"namespaceSelector": {}, "podSelector": {"matchLabels": {"pass": value}}} for value in "ab"]
        admitting = {"podSelector": {"matchLabels": _LISTENER}, "ingress": [{"from": passes}, on_some_port()]}
        self._namespaces[0].policy(admitting, "listeners")
        for namespace in self._namespaces:
            for value in "ab":
                locking = {"podSelector": {"matchLabels": {"locked": value}}, "policyTypes": ["Egress"]}
                namespace.policy(locking | {"egress": [on_some_port()]}, f"locked-{value}")
        self.counts["rewrites"] += 1
