"""One cluster's life: nodes join, pods start, get policies and are replaced, and the controller is killed."""

import os
import random
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from kuryr_lab import install
from kuryr_lab.files import write_ini
from kuryr_lab.tasks import say

from .. import calls, processes
from ..rig import at_rest, port_counts
from . import servers, tenants
from .fleet import Fleet

PODS_A_NODE = 10
_ROLLOUTS, _ROLLOUTS_A_SECOND = 100, 4
_OPTIONS = {
    # A cloud for so many nodes has many API workers. With the default of 8, the run would take half an hour.
    "neutron.max_concurrent_requests": 128,
    # One refill then holds all of a node's pods, so that their assignment can be timed by itself.
    "vif_pool.ports_pool_batch": PODS_A_NODE + 6,
}
# Naming ports after their pods then has a phase of its own.
_NAME_LATER = {"vif_pool.ports_pool_update_frequency": 3600}


def measure(sizes: Sequence[int], idle_seconds: int) -> list[dict[str, Any]]:
    install.install_stack()
    return [_measure(nodes, idle_seconds) for nodes in sizes]


def _measure(count: int, idle_seconds: int) -> dict[str, Any]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(servers.private_network())
        server, cloud = stack.enter_context(servers.kubernetes(folder)), stack.enter_context(servers.neutron())
        fleet, command = Fleet(server, cloud), servers.controller_command(folder, cloud)
        write_ini(folder / servers.OPTIONS, _OPTIONS | _NAME_LATER)
        stack.enter_context(fleet.running())
        phases: dict[str, Any] = {}

        def phase(name: str, work: Callable[[], object]) -> None:
            began, cpu, earlier = time.monotonic(), processes.cpu_seconds(controller), len(cloud.faults.calls)
            audited = calls.follow(folder / servers.AUDIT_LOG)
            work()
            made = cloud.faults.calls[earlier:]
            phases[name] = {
                "seconds": round(time.monotonic() - began, 1),
                "cpu_seconds": round(processes.cpu_seconds(controller) - cpu, 2),
                "megabytes": processes.megabytes(controller),
                "neutron_calls": Counter(f"{call.method} {call.path.split('/')[1]}" for call in made),
                "kubernetes_calls": calls.kubernetes_calls(audited()),
            }
            say(f"{count} nodes, {name}: {phases[name]['seconds']} s, {phases[name]['cpu_seconds']} s of CPU")

        def join() -> None:
            fleet.add_namespaces(apps)
            nodes.extend(fleet.add_nodes(count))
            fleet.wait_for("the gateways", lambda: len(fleet.with_gateway) == count)

        def name() -> None:
            write_ini(folder / servers.OPTIONS, _OPTIONS)
            os.kill(int(controller.name), signal.SIGHUP)
            ports = cloud.store.ports
            for port, pod in fleet.holders.items():
                fleet.wait_for("the ports to be named", partial(_is_named, ports, port, pod))

        def sets_are_right() -> bool:
            time.sleep(1)
            return set(tenants.addresses_in(tenants.peer_sets(server))) == {fleet.addresses[pod] for pod in fleet.pods}

        def add_policies() -> None:
            fleet.add_policies(apps)
            fleet.wait_for("every pod to be in a PeerSet", sets_are_right)

        def roll_out() -> None:
            for app in rolled:
                fleet.roll_out(app)
                time.sleep(1 / _ROLLOUTS_A_SECOND)
            fleet.wait_for_pods()
            fleet.wait_for("the PeerSets to follow", sets_are_right)
            fleet.wait_for("the ports to be back", _leads)

        apps = count * PODS_A_NODE // tenants.REPLICAS
        rolled = random.Random(count).sample(range(apps), min(apps, _ROLLOUTS))
        nodes: list[str] = []
        with servers.program(folder, command) as controller:
            fleet.wait_for("the controller", _leads)
            phase("join", join)
            phase("fill", lambda: fleet.start_pods(nodes))
            phase("assign", lambda: fleet.start_pods(nodes * (PODS_A_NODE - 1)))
            phase("name", name)
            phase("policies", add_policies)
            phase("rollouts", roll_out)
            on_node = {app for app, node in fleet.pods.values() if node == nodes[-1]}
            sizes = [tenants.size_of(tenants.peer_sets(server, chosen)) for chosen in (on_node, None)]
            phase("idle", lambda: time.sleep(idle_seconds))
            peak = processes.megabytes(controller, peak=True)
        with servers.program(folder, command) as controller:
            phase("restart", lambda: fleet.start_pods(nodes[:1]))
            peak = max(peak, processes.megabytes(controller, peak=True))
        ports = len(cloud.store.ports.rows)
    policies = {
        "count": apps,
        "replaced": len(rolled) * tenants.REPLICAS,
        "node_bytes": sizes[0],
        "all_bytes": sizes[1],
    }
    sized = {"nodes": count, "pods": count * PODS_A_NODE, "ports": ports, "peak_megabytes": peak}
    return sized | {"phases": phases, "policies": policies}


def _is_named(ports: Any, port: str, pod: str) -> bool:
    return bool(ports.rows.get(port, {}).get("name") == pod)


def _leads() -> bool:
    try:
        return at_rest(port_counts())
    except OSError:
        return False
