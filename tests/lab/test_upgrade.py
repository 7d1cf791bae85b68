"""From the last release to the checkout, part by part, while pods run."""

import json

import pytest

from contrib.lab.kuryr_lab.paths import CHECKOUT
from contrib.lab.kuryr_lab.releases import Release
from kuryr_pool.model.cluster import Pod
from tests.lab.test_namespaces import PER_NAMESPACE
from tests.support.lab import run_lab
from tests.support.pools import wait_for_event
from tests.support.steady_calls import SteadyCalls
from tests.support.steady_ping import SteadyPing
from tests.support.waiting import eventually
from tests.support.workloads import HTTP_PORT, exists

pytestmark = pytest.mark.second_lab

RELEASE = "593a0ab"
SERVING = {
    "container": {
        "readinessProbe": {"httpGet": {"port": HTTP_PORT}, "periodSeconds": 1, "timeoutSeconds": 10},
        "lifecycle": {"preStop": {"sleep": {"seconds": 4}}},  # kube-proxy needs a moment to let go
    },
    "terminationGracePeriodSeconds": 6,
}


class Cluster:
    """A server on each node behind one Service, with steady pings to them from node1 and steady calls to it."""

    def __init__(self, lab, namespace):
        self._lab, self.namespace = lab, namespace
        self._nodes = lab.info["nodes"][:2] + lab.info["vms"][:1]
        self._url = f"http://{namespace.service('server')['spec']['clusterIP']}/"
        self._servers = self._start("server", "server", **SERVING)
        self._pings = [SteadyPing.start(namespace, "node1", server, interval=0.1) for server in self._servers[1:]]
        self._callers = [SteadyCalls.start(namespace, f"caller-{node}", node, self._url) for node in self._nodes[:2]]
        self._newcomers = []
        self._vifs = [server.vifs for server in self._servers]
        self._ports = self._listed_ports()

    def check(self, stage, on_release):
        """The last stage's pods end, new ones start, and nothing is lost. `on_release` names the parts still old."""
        assert self._parts_on_release() == on_release
        leaving = self._newcomers
        for pod in leaving:
            self._lab.kube.delete(pod.path)
        self._newcomers = self._start(stage, stage)
        for client in self._newcomers:
            assert client.fetch("server", 80, wait=20) in {server.name for server in self._servers}
        eventually(lambda: not any(exists(self._lab.kube, pod.path) for pod in leaving))

        assert [ping.lost() for ping in self._pings] == [[]] * len(self._pings), f"pings were lost by {stage}"
        self._check_calls(stage)
        assert [server.vifs for server in self._servers] == self._vifs
        assert self._ports <= self._listed_ports() & {port["id"] for port in self._lab.ports()}

    def check_upgraded(self):
        """Audit is clean, and the pods that the release annotated would be wired again if their sandboxes restarted."""
        eventually(lambda: all(map(self._is_signed, self._servers + self._newcomers)))
        report = self._lab.run("kuryr-pool", "audit", "-o", "json", check=False)
        assert (report.returncode, json.loads(report.stdout)["findings"]) == (0, [])
        assert self._servers[0].name in self._lab.run("kuryr-pool", "doctor", check=False).stdout
        self._lab.check_invariants()

    def replace_pods(self):
        """The servers one by one, while the callers are still old, and then the callers."""
        assert self._pairs_and_routes()
        for pod in [*(ping.pod for ping in self._pings), *self._newcomers]:
            self._lab.kube.delete(pod.path)
        self._start("next", "server", **SERVING)
        for server in self._servers:
            server.delete()
        old = list(self._callers)
        self._callers += [SteadyCalls.start(self.namespace, f"next-caller-{n}", n, self._url) for n in self._nodes[:2]]
        self._check_calls("the servers' replacement")
        for caller in old:
            self._callers.remove(caller)
            caller.pod.delete()

        eventually(lambda: not self._pairs_and_routes(), interval=0.5)
        self._check_calls("the end of the last old pod")

    def _check_calls(self, stage):
        assert [one.failures() for one in self._callers] == [[]] * len(self._callers), f"calls failed by {stage}"

    def _pairs_and_routes(self):
        pairs = [pair for port in self._lab.ports() for pair in port["allowed_address_pairs"]]
        return pairs + self._lab.neutron.get(f"/routers/{self._lab.info['router_id']}")["router"]["routes"]

    def _start(self, prefix, app, **spec):
        names = {node: f"{prefix}-{node}" for node in self._nodes}
        pods = [self.namespace.pod(name, node, wait=False, labels={"app": app}, **spec) for node, name in names.items()]
        return [pod.wait_until_ready() for pod in pods]

    def _is_signed(self, pod):
        key = self._lab.inventories()[pod.node].spec.signing_key
        return key and Pod.from_json(pod.read()).is_signed_with(key)

    def _listed_ports(self):
        """The gateways and the servers' pools. Other pools may be what an earlier test has left to drain."""
        inventories, listed = self._lab.inventories(), set()
        for node, (vif,) in zip(self._nodes, self._vifs, strict=True):
            spec = inventories[node].spec
            pool = spec.ports[vif.port_id].pool
            listed |= {spec.gateway.port.id, *(port for port, entry in spec.ports.items() if entry.pool == pool)}
        return listed

    def _parts_on_release(self):
        programs = f"{Release.named(RELEASE).venv}/bin/"
        hosts = {"controller": self._lab.control, "daemon": self._lab.host("node1")}
        return [part for part, host in hosts.items() if programs in host.run("ps", "-eo", "args").stdout]


@pytest.fixture
def on_release(lab, make_namespace):
    """`on_release(options)` goes back from the checkout, with its ports parked, and starts a Cluster."""

    def start(options):
        lab.configure(options)
        run_lab("rollback", RELEASE)
        # The release knows no signing key, and so drops it from each inventory that a new port makes it write.
        cluster = Cluster(lab, make_namespace())
        assert not any(inventory.spec.signing_key for inventory in lab.inventories().values())
        return cluster

    try:
        yield start
    finally:
        if json.loads(run_lab("info").stdout)["releases"]:
            run_lab("upgrade")


def test_no_packet_call_or_port_is_lost_with_the_controller_first_and_a_subnet_per_namespace(lab, on_release):
    cluster = on_release(PER_NAMESPACE | {"vif_pool.ports_pool_max": 0, "vif_pool.ports_pool_batch": 3})
    # Helm applies the new rights while the old controller still leads.
    lab.run("kubectl", "apply", "--filename", CHECKOUT / "contrib/manifests/rbac.yaml")
    eventually(lambda: not may_patch_pods(lab))
    held_up = cluster.namespace.pod("held-up", "node2", wait=False)
    wait_for_event(held_up, "KubernetesRefused")
    run_lab("upgrade", "controller")
    held_up.wait_until_ready().delete()
    cluster.check("new-controller", on_release=["daemon"])
    run_lab("upgrade", "daemon")
    cluster.check("then-new-daemons", on_release=[])
    cluster.check_upgraded()
    cluster.replace_pods()


@pytest.mark.long
def test_no_packet_call_or_port_is_lost_with_the_daemons_first(lab, on_release):
    cluster = on_release({})
    run_lab("upgrade", "daemon")
    cluster.check("new-daemons", on_release=["controller"])
    run_lab("upgrade", "controller")
    cluster.check("then-new-controller", on_release=[])
    cluster.check_upgraded()
    cluster.replace_pods()


def may_patch_pods(lab):
    account = "--as=system:serviceaccount:kube-system:kuryr-controller"
    return lab.run("kubectl", "auth", "can-i", "patch", "pods", account, check=False).returncode == 0
