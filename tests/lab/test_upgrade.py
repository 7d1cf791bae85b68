"""From the last release to the checkout, part by part, while pods run."""

import json

import pytest

from contrib.lab.kuryr_lab.paths import CHECKOUT
from contrib.lab.kuryr_lab.releases import Release
from kuryr_pool.model.cluster import Pod
from tests.support.lab import run_lab
from tests.support.pools import wait_for_event
from tests.support.steady_ping import SteadyPing
from tests.support.waiting import eventually
from tests.support.workloads import exists

RELEASE = "593a0ab"


class Cluster:
    """A server on each node behind one Service, and steady pings to them from node1."""

    def __init__(self, lab, namespace):
        self._lab, self._namespace = lab, namespace
        self._nodes = lab.info["nodes"][:2] + lab.info["vms"][:1]
        namespace.service("server")
        self._servers = self._start("server")
        self._pings = [SteadyPing.start(namespace, "node1", server, interval=0.1) for server in self._servers[1:]]
        self._newcomers = []
        self._vifs = [server.vifs for server in self._servers]
        self._ports = self._listed_ports()

    def check(self, stage, on_release):
        """The last stage's pods end, new ones start, and nothing is lost. `on_release` names the parts still old."""
        assert self._parts_on_release() == on_release
        leaving = self._newcomers
        for pod in leaving:
            self._lab.kube.delete(pod.path)
        self._newcomers = self._start(stage)
        for client in (self._servers[0], *self._newcomers):
            assert client.fetch("server", 80, wait=20) in {server.name for server in self._servers}
        eventually(lambda: not any(exists(self._lab.kube, pod.path) for pod in leaving))

        assert [ping.lost() for ping in self._pings] == [[]] * len(self._pings), f"pings were lost by {stage}"
        assert [server.vifs for server in self._servers] == self._vifs
        assert self._ports <= self._listed_ports() & {port["id"] for port in self._lab.ports()}

    def check_upgraded(self):
        """Audit is clean, and the pods that the release annotated would be wired again if their sandboxes restarted."""
        eventually(lambda: all(map(self._is_signed, self._servers + self._newcomers)))
        report = self._lab.run("kuryr-pool", "audit", "-o", "json", check=False)
        assert (report.returncode, json.loads(report.stdout)["findings"]) == (0, [])
        self._lab.check_invariants()

    def _start(self, app):
        pods = [self._namespace.pod(f"{app}-{node}", node, wait=False, labels={"app": app}) for node in self._nodes]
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


def roll_back(lab):
    """The release knows no signing key, and so drops it from each inventory that a new port makes it write."""
    run_lab("rollback", RELEASE)
    lab.run("kuryr-pool", "pools", "create", *lab.info["nodes"], *lab.info["vms"])
    assert not any(inventory.spec.signing_key for inventory in lab.inventories().values())


@pytest.fixture
def cluster(lab, namespace):
    lab.configure()
    try:
        roll_back(lab)
        yield Cluster(lab, namespace)
    finally:
        if json.loads(run_lab("info").stdout)["releases"]:
            run_lab("upgrade")


def test_pods_keep_their_packets_and_ports_through_an_upgrade_in_either_order(lab, namespace, cluster):
    # Helm applies the new rights while the old controller still leads.
    lab.run("kubectl", "apply", "--filename", CHECKOUT / "contrib/manifests/rbac.yaml")
    eventually(lambda: not may_patch_pods(lab))
    held_up = namespace.pod("held-up", "node2", wait=False)
    wait_for_event(held_up, "KubernetesRefused")
    run_lab("upgrade", "controller")
    held_up.wait_until_ready()
    cluster.check("new-controller", on_release=["daemon"])
    run_lab("upgrade", "daemon")
    cluster.check("then-new-daemons", on_release=[])
    cluster.check_upgraded()

    roll_back(lab)
    cluster.check("rolled-back", on_release=["controller", "daemon"])

    run_lab("upgrade", "daemon")
    cluster.check("new-daemons", on_release=["controller"])
    run_lab("upgrade", "controller")
    cluster.check("then-new-controller", on_release=[])
    cluster.check_upgraded()


def may_patch_pods(lab):
    account = "--as=system:serviceaccount:kube-system:kuryr-controller"
    return lab.run("kubectl", "auth", "can-i", "patch", "pods", account, check=False).returncode == 0
