"""One run, from setting the stage to the report."""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from .. import backends, catalogue, cloud, control_plane, pods, product
from ..api import Api
from ..services import Service
from ..state import State
from ..tasks import LabError, say, wait_for
from . import looking, pings, roll_call, rules, usage
from .checker import Checker, read_expected
from .churn import Churn
from .faults import VICTIMS, Faults
from .looking import Cluster
from .policies import Policies
from .replicas import Replicas, allowed_floating_ips

# Small pools and short periods, so that ports are created, recycled and deleted all the time.
_OPTIONS = {
    "kubernetes.pod_security_groups_driver": "annotation",
    "vif_pool.ports_pool_min": "2",
    "vif_pool.ports_pool_batch": "3",
    "vif_pool.ports_pool_max": "6",
    "vif_pool.ports_pool_update_frequency": "5",
    "vif_pool.audit_interval": "15",
}
_GROUPS_ANNOTATION = f"{looking.API_GROUP}/security-groups"
_SPARED_SHARE = 1 / 3

Task = Callable[[threading.Event], object]


@dataclass(frozen=True)
class _Stage:
    state: State
    services: list[Service]
    namespaces: list[pods.Namespace]
    paths: list[pings.Path]
    faults: Faults
    checker: Checker
    policies: Policies
    replicas: Replicas


def run_chaos(state: State, minutes: float, seed: int) -> None:
    """Raises LabError if anything was found."""
    with ExitStack() as cleanup:
        stage = _set_stage(state, seed, cleanup)
        checker, faults = stage.checker, stage.faults
        churn = Churn(stage.namespaces, state.nodes, stage.policies, seed)
        used = usage.Usage([service for service in stage.services if service.name in product.NAMES])
        began, seconds = time.monotonic(), minutes * 60
        spared = seconds * _SPARED_SHARE
        spare_from = began + seconds - spared if spared > usage.SHORTEST_JUDGED else math.inf

        say(f"{minutes:g} minutes of chaos, with seed {seed}")
        pinging = partial(pings.ping, [path for path in stage.paths if not path.service])
        calling = [partial(pings.call, path) for path in stage.paths if path.service]
        with _running(pinging, *calling, stage.policies.listen, _every(1, checker.check_kernel)):
            mayhem = (_every(1, churn.step), _every(1, stage.policies.step), lambda stop: faults.run(stop, spare_from))
            with _running(
                *mayhem, _every(1, stage.replicas.step), _every(3, checker.check_all), _every(2, used.sample)
            ) as failed:
                failed.wait(seconds)
            churn.remove_finishing()
            called = _call_the_roll(stage)
        for path in stage.paths:
            checker.report(pings.unexcused(path, faults.history, began, backends.in_use().recovery_seconds))
        checker.report([*used.findings(), *stage.policies.findings])
        _print_report(stage, churn, used, called)
    if checker.findings:
        raise LabError(f"the run with seed {seed} has findings: {len(checker.findings)}")


def _set_stage(state: State, seed: int, cleanup: ExitStack) -> _Stage:
    kube, neutron = control_plane.kubernetes_api(), cloud.neutron_api()
    cleanup.callback(product.restart, state, state.options)
    product.restart(state, state.options | _OPTIONS)
    everything = catalogue.all_services(State.load())
    services = [one for one in everything if one.name in VICTIMS and one.host.name not in state.vms]
    for service in services:
        service.start()

    # A port that looks like a leftover of the product's in all but the mark.
    bait = {"network_id": state.ids["network_id"], "name": "available-port", "device_owner": "compute:kuryr"}
    cleanup.callback(neutron.delete, f"/ports/{cloud.create(neutron, 'port', **bait)}")
    usual, other = state.ids["security_group_id"], _second_group(neutron)
    plain = cleanup.enter_context(pods.namespace(kube, "chaos"))
    guarded = cleanup.enter_context(pods.namespace(kube, "chaos", {_GROUPS_ANNOTATION: other}))
    for namespace in (plain, guarded):
        cleanup.callback(namespace.empty)

    external = state.ids["external_network_id"]
    cleanup.enter_context(allowed_floating_ips(kube, plain, external))
    groups = {plain.name: frozenset([usual]), guarded.name: frozenset([other])}
    expected = read_expected(kube, neutron, state.ids["project_id"], groups)
    faults = Faults(services, seed)
    checker = Checker(kube, neutron, state.nodes, expected, faults.calm_seconds)
    policies = Policies([plain, guarded], seed, faults.calm_seconds)
    policies.start(state.nodes)
    paths, replicas = _start_pingers(plain, state.nodes), Replicas(plain, state.nodes, external, seed)
    return _Stage(state, services, [plain, guarded], paths, faults, checker, policies, replicas)


def _second_group(neutron: Api) -> str:
    """It outlasts the run, as do the pools that use it."""
    found = neutron.get("/security-groups", name="chaos")["security_groups"]
    return str(found[0]["id"]) if found else cloud.create(neutron, "security_group", name="chaos")


def _start_pingers(namespace: pods.Namespace, nodes: Sequence[str]) -> list[pings.Path]:
    placed = {f"pinger-{node}-{letter}": node for node in nodes for letter in "ab"}
    services = {}
    for name, node in placed.items():
        spec = pods.pod_spec(node)
        spec["containers"][0]["command"] = ["sh", "-c", pods.SERVER]
        namespace.create_pod(name, spec, labels={"pod": name})
        # A node whose kubelet is killed has its pods taken for unready, which is no fault of the network.
        serving = {"selector": {"pod": name}, "ports": [{"port": pods.HTTP_PORT}], "publishNotReadyAddresses": True}
        made = namespace.api.post(f"{namespace.path}/services", {"metadata": {"name": name}, "spec": serving})
        services[name] = made["spec"]["clusterIP"]
    wait_for("the pinging pods", lambda: all(pod["status"]["phase"] == "Running" for pod in namespace.read_pods()))
    ring = pings.ring([sandbox for sandbox in looking.sandboxes(nodes) if sandbox.pod in placed])
    calls = [pings.Path(path.source, path.target, service=services[path.target.pod]) for path in ring]
    wait_for("the pods' Services", lambda: all(map(pings.connects, calls)))
    return ring + calls


def _call_the_roll(stage: _Stage) -> int:
    say("The faults are over; waiting for every pod to run and every port to be accounted for")
    checker = stage.checker
    idle = roll_call.idle_ports(_settled(checker), checker.expected, stage.state.nodes, stage.state.ids["subnet_id"])
    say(f"Starting a pod for each of the {len(idle)} idle ports")
    roll_call.call(idle, stage.namespaces)
    checker.report(roll_call.absentees(idle, _settled(checker)))
    return len(idle)


def _settled(checker: Checker) -> Cluster:
    """The cluster once it is in order and at rest: the same in two looks."""
    deadline, earlier = time.monotonic() + 3 * rules.REPAIRABLE, None
    while time.monotonic() < deadline:
        cluster = checker.settle()
        if cluster and earlier and (cluster.pods, cluster.listed) == (earlier.pods, earlier.listed):
            return cluster
        earlier = cluster
        time.sleep(2)
    raise LabError("the cluster does not come to rest after the faults")


def _every(seconds: float, step: Callable[[], object]) -> Task:
    def repeat(stop: threading.Event) -> None:
        while not stop.wait(seconds):
            step()

    return repeat


@contextmanager
def _running(*tasks: Task) -> Iterator[threading.Event]:
    """Run the tasks meanwhile. If one fails, the event that stops them all is set, and its error is raised."""
    stop = threading.Event()
    with ThreadPoolExecutor(len(tasks)) as threads:
        futures = [threads.submit(task, stop) for task in tasks]
        for future in futures:
            future.add_done_callback(lambda _: stop.set())
        try:
            yield stop
        finally:
            stop.set()
    for future in futures:
        future.result()


def _print_report(stage: _Stage, churn: Churn, used: usage.Usage, called: int) -> None:
    def tally(counts: Counter[str]) -> str:
        return f"{counts.total()} ({', '.join(f'{name} {count}' for name, count in sorted(counts.items()))})"

    checker, history = stage.checker, stage.faults.history
    print(f"pod starts:  {churn.starts}, and {called} more on the idle ports")
    print(f"pod endings: {tally(churn.endings)}")
    print(f"claims:      {tally(stage.replicas.counts)}")
    print(f"kills:       {tally(Counter(fault.service for fault in history if fault.killed))}")
    print(f"pauses:      {tally(Counter(fault.service for fault in history if not fault.killed))}")
    print(f"checks:      {checker.kernel_checks} of the kernel, {checker.full_checks} with Neutron and Kubernetes")
    for label, through_service in (("pings:", False), ("calls:", True)):
        paths = [path for path in stage.paths if bool(path.service) == through_service]
        sent, answered = sum(len(path.sent) for path in paths), sum(len(path.answered) for path in paths)
        print(f"{label:13}{sent} sent{' through Services' * through_service}, {sent - answered} lost")
    print(f"policies:    {', '.join(f'{count} {what}' for what, count in sorted(stage.policies.counts.items()))}")
    print(f"\n{'longest life, by quarter':26}{'seconds':9}{'megabytes':18}{'threads':18}descriptors")
    for name, samples in used.longest_lives().items():
        series = (usage.quarters(samples, measure) for measure in usage.Sample._fields[1:])
        columns = "".join(" ".join(f"{value:.0f}" for value in values).ljust(18) for values in series)
        remark = "too short to judge" if usage.span(samples) < usage.SHORTEST_JUDGED else ""
        print(f"{name:26}{usage.span(samples):<9.0f}{columns}{remark}".rstrip())
    print(f"\nfindings:    {len(checker.findings)}", *(f"  {one}" for one in sorted(checker.findings)), sep="\n")
