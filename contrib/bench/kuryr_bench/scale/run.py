"""One cluster's life: nodes join, pods start, get policies and are replaced, and the controller is killed."""

import json
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from kuryr_lab import install
from kuryr_lab.files import write_ini
from kuryr_lab.tasks import LabError, run, say

from kuryr_pool.config.controller import VifPool
from kuryr_pool.management.results import OK

from .. import processes
from ..rig import at_rest, port_counts
from . import api_standin, servers, teams, tenants, usage
from .fleet import NODE_RANGE, Fleet

_ROLLOUTS, _ROLLOUTS_A_SECOND = 100, 4
# Naming ports after their pods then has a phase of its own.
_NAME_LATER = {"vif_pool.ports_pool_update_frequency": 3600}


@dataclass(frozen=True)
class Cluster:
    kubernetes: Callable[[Path], AbstractContextManager[servers.Kubernetes]]
    pods_a_node: int
    options: Mapping[str, object]
    thorough: bool  # Neutron takes its time, ports are named, and a node's share of the PeerSets is measured


# A cloud for so many nodes has many API workers. With the default of 8, the run would take half an hour.
ON_REAL_API = Cluster(servers.kubernetes, 10, {"neutron.max_concurrent_requests": 128}, thorough=True)
ON_STAND_IN = Cluster(api_standin.kubernetes, 30, {"kubernetes.port_debug": "false"}, thorough=False)


def measure(cluster: Cluster, sizes: Sequence[int], idle_seconds: int) -> list[dict[str, Any]]:
    install.install_stack()
    return [_measure(cluster, nodes, idle_seconds) for nodes in sizes]


def _measure(cluster: Cluster, count: int, idle_seconds: int) -> dict[str, Any]:
    # One refill then holds all of a node's pods, so that their assignment can be timed by itself.
    options = {**cluster.options, "vif_pool.ports_pool_batch": cluster.pods_a_node}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(servers.private_network())
        server, way_there, follow_calls = stack.enter_context(cluster.kubernetes(folder))
        cloud = stack.enter_context(servers.neutron(takes_time=cluster.thorough))
        fleet, command = Fleet(server, cloud), servers.controller_command(folder, cloud, way_there)
        write_ini(folder / servers.OPTIONS, options | _NAME_LATER if cluster.thorough else options)
        stack.enter_context(fleet.running())
        phases: dict[str, Any] = {}

        def phase(name: str, work: Callable[[], object]) -> None:
            began, cpu, earlier = time.monotonic(), processes.cpu_seconds(controller), len(cloud.faults.calls)
            asked = follow_calls()
            work()
            made = cloud.faults.calls[earlier:]
            phases[name] = {
                "seconds": round(time.monotonic() - began, 1),
                "cpu_seconds": round(processes.cpu_seconds(controller) - cpu, 2),
                "megabytes": processes.megabytes(controller),
                "neutron_calls": Counter(f"{call.method} {call.path.split('/')[1]}" for call in made),
                "kubernetes_calls": asked(),
            }
            say(f"{count} nodes, {name}: {phases[name]['seconds']} s, {phases[name]['cpu_seconds']} s of CPU")

        def join() -> None:
            fleet.add_namespaces(range(apps + 1))
            nodes.extend(fleet.add_nodes(count))
            fleet.wait_for("the gateways", lambda: len(fleet.with_gateway) == count)
            wait_for_pools(VifPool().ports_pool_min)

        def fill() -> None:
            fleet.start_pods(nodes)
            wait_for_pools(VifPool().ports_pool_min + cluster.pods_a_node)

        def wait_for_pools(size: int) -> None:
            fleet.wait_for("the pools", lambda: len(cloud.store.ports.rows) >= count * (size + 1) and _leads())

        def name() -> None:
            write_ini(folder / servers.OPTIONS, options)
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

        def add_teams() -> None:
            """Half as many as there are nodes, each with a pod."""
            theirs = [tenants.first_app_beyond(apps + 1, team) for team in range(max(1, count // 2))]
            teams.add(server, cloud, theirs)
            fleet.add_namespaces(theirs)
            fleet.wait_for("the profiles", lambda: _leads() and teams.are_ready(server))
            fleet.start_apps(zip(theirs, nodes, strict=False))
            fleet.wait_for("the teams' pools", _leads)

        def ask_for_usage() -> None:
            seconds, counts = usage.ask(folder)
            ports = len(cloud.store.ports.rows)
            if (counts["held"], counts["total"]) != (len(fleet.pods), ports):
                raise RuntimeError(f"usage counts {counts}, but there are {len(fleet.pods)} pods and {ports} ports")
            usage_seconds.update(seconds)

        usage_seconds: dict[str, float] = {}
        apps = count * cluster.pods_a_node // tenants.REPLICAS
        rolled = random.Random(count).sample(range(apps), min(apps, _ROLLOUTS))
        nodes: list[str] = []
        with servers.program(folder, command) as controller:
            fleet.wait_for("the controller", _leads)
            phase("join", join)
            phase("fill", fill)
            phase("assign", lambda: fleet.start_pods(nodes * (cluster.pods_a_node - 1)))
            if cluster.thorough:
                phase("name", name)
            phase("policies", add_policies)
            phase("rollouts", roll_out)
            on_node = {app for app, node in fleet.pods.values() if node == nodes[-1]}
            shares = {"node_bytes": on_node, "all_bytes": None} if cluster.thorough else {}
            sizes = {key: tenants.size_of(tenants.peer_sets(server, chosen)) for key, chosen in shares.items()}
            phase("idle", lambda: time.sleep(idle_seconds))
            peak = processes.megabytes(controller, peak=True)
            with servers.ready_daemons(NODE_RANGE):
                phase("doctor", lambda: _ask_doctor(folder))
        with servers.program(folder, command) as controller:
            phase("restart", lambda: fleet.start_pods(nodes[:1]))
            peak = max(peak, processes.megabytes(controller, peak=True))
            ports = len(cloud.store.ports.rows)
            if cluster.thorough:
                phase("profiles", add_teams)
                phase("usage", ask_for_usage)
    policies = {"count": apps, "replaced": len(rolled) * tenants.REPLICAS, **sizes}
    sized = {"nodes": count, "pods": count * cluster.pods_a_node, "ports": ports, "peak_megabytes": peak}
    return sized | {"phases": phases, "policies": policies, "usage_seconds": usage_seconds}


def _ask_doctor(folder: Path) -> None:
    """The simulated cloud has no router and no rules, so it has findings. It must not be quick by skipping the work."""
    program = Path(sys.executable).with_name("kuryr-pool")
    answer = run([program, f"--config-file={folder}/kuryr.conf", "doctor", "--output=json"], check=False)
    findings = json.loads(answer.stdout or "{}").get("findings", ())
    passed = {one["check"]: one["message"] for one in findings if one["level"] == OK}
    if not passed.keys() >= {"credentials", "pods", "daemons"}:
        raise LabError(f"doctor has not checked the cluster: {answer.stdout}{answer.stderr}")
    say(f"doctor, of the daemons: {passed['daemons']}")


def _is_named(ports: Any, port: str, pod: str) -> bool:
    return bool(ports.rows.get(port, {}).get("name", "").endswith(f"/{pod}/eth0"))


def _leads() -> bool:
    time.sleep(1)  # to ask costs the controller something
    try:
        return at_rest(port_counts())
    except OSError:
        return False
