"""Plays the container runtime on a node whose kubelet is stopped. It runs on that node, and talks JSON.

A pod counts only when its first ping is answered, so a plugin gains nothing by returning early.
"""

import json
import os
import random
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kuryr_lab import cni, control_plane, echo, paths
from kuryr_lab.api import Connection
from kuryr_lab.pods import pod_spec

_RESEND, _PATIENCE = 0.02, 60.0
_REST = 0.15
_FIXED_ADDRESS = "pool.kuryr.openstack.org/fixed-address"


@dataclass(frozen=True)
class Plan:
    node: str
    namespace: str
    conflist: str
    waves: list[int]  # how many pods start at once; those of earlier waves stay
    target: str | None = None  # whom they ping; by default, a pod that is started first
    labels: dict[str, str] | None = None  # of the pods that are timed
    retries: int = 0  # of an ADD that fails, each at once and after a DEL
    # Each timed pod has this name and a fixed address, and comes so many seconds after the last has been deleted.
    replica: str | None = None
    gap: float = _REST


@dataclass
class _Sandbox:
    plan: Plan
    plugin: cni.Plugin
    name: str
    probe: socket.socket
    api: Connection
    uid: str = ""
    address: str = ""
    replica: str | None = None

    def start(self, target: str | None) -> tuple[float, float]:
        """Seconds from creating the pod until ADD has returned, and until the first answer."""
        pod = {
            "metadata": {"name": self.replica or self.name, "labels": self.plan.labels if target else None},
            "spec": pod_spec(self.plan.node),
        }
        pod["metadata"] |= {"annotations": {_FIXED_ADDRESS: "true"}} if self.replica else {}
        began = time.monotonic()
        self.uid = self.api.call("POST", f"/api/v1/namespaces/{self.plan.namespace}/pods", pod)["metadata"]["uid"]
        self.address = self._add()["ips"][0]["address"].partition("/")[0]
        added = time.monotonic()
        if target:
            self._ping(target)
        return added - began, time.monotonic() - began

    def stop(self) -> None:
        if self.uid:
            self._call("DEL")

    def make_way(self) -> None:
        self.stop()
        self.api.call("DELETE", f"/api/v1/namespaces/{self.plan.namespace}/pods/{self.replica}?gracePeriodSeconds=0")
        self.uid = self.address = ""

    def _add(self) -> Any:
        for _ in range(self.plan.retries):
            with suppress(cni.PluginError):
                return self._call("ADD")
            self._call("DEL")
        return self._call("ADD")

    def _call(self, command: str) -> Any:
        variables = cni.sandbox_variables(
            self.name, f"/run/netns/{self.name}", self.plan.namespace, self.replica or self.name, self.uid
        )
        return self.plugin.call(command, variables | {"PATH": os.environ.get("PATH", paths.SYSTEM_PATH)})

    def _ping(self, target: str) -> None:
        identifier = random.randrange(1 << 16)  # a recycled address must not ride on an old tracked flow
        self.probe.settimeout(_RESEND)
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            self.probe.sendto(echo.request(identifier, 0), (target, 0))
            try:
                if echo.answered(self.probe.recv(256), identifier) is not None:
                    return
            except TimeoutError:
                continue
        raise RuntimeError(f"{self.name} has no answer from {target}")


@contextmanager
def _namespaces(count: int) -> Iterator[list[str]]:
    names = [f"bench-{uuid.uuid4().hex[:12]}" for _ in range(count)]

    def each(verb: str) -> None:
        script = "".join(f"netns {verb} {name}\n" for name in names)
        subprocess.run(["ip", "-force", "-batch", "-"], input=script, text=True, check=True)

    each("add")
    try:
        yield names
    finally:
        each("delete")


def play(plan: Plan) -> list[list[tuple[float, float]]]:
    plugin = cni.Plugin.first_of(Path(plan.conflist).read_text())
    server = replace(control_plane.kubernetes_api(), network=nullcontext)  # from this node, as its kubelet would
    sandboxes: list[_Sandbox] = []
    with ExitStack() as cleanup, ThreadPoolExecutor(max(plan.waves)) as threads:

        def wave(count: int, target: str | None) -> list[tuple[float, float]]:
            for name in cleanup.enter_context(_namespaces(count)):
                probe = cleanup.enter_context(echo.open_socket(f"/run/netns/{name}"))
                sandboxes.append(_Sandbox(plan, plugin, name, probe, cleanup.enter_context(server.connect())))
            *earlier, last = sandboxes
            last.replica = plan.replica if target else None
            if succeeds := bool(earlier and earlier[-1].replica):
                earlier[-1].make_way()
            time.sleep(plan.gap if succeeds else _REST)
            return list(threads.map(lambda sandbox: sandbox.start(target), sandboxes[-count:]))

        try:
            if not plan.target:
                wave(1, None)
            timings = [wave(count, plan.target or sandboxes[0].address) for count in plan.waves]
        finally:
            with ThreadPoolExecutor(10) as stoppers:
                list(stoppers.map(_Sandbox.stop, sandboxes))
    if len(set(addresses := [sandbox.address for sandbox in sandboxes if sandbox.address])) < len(addresses):
        raise RuntimeError("two pods had the same address")
    return timings


if __name__ == "__main__":
    json.dump(play(Plan(**json.load(sys.stdin))), sys.stdout)
