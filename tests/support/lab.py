"""The running lab, as tests drive it."""

import json
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from functools import cached_property

from contrib.lab.kuryr_lab import catalogue, cloud, control_plane, paths, releases, shell
from contrib.lab.kuryr_lab.hosts import CONTROL, host_named
from contrib.lab.kuryr_lab.state import State
from kuryr_pool.kube.paths import PORT_CLAIMS
from kuryr_pool.model import API_VERSION
from kuryr_pool.model.claim import parse_claim
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.inventory_format import parse_inventory
from tests.support.waiting import eventually

PROGRAM = paths.CHECKOUT / "contrib/lab/lab"
_CONTROLLER_ONLY = (
    *("vif_pool.", "neutron.", "neutron_defaults.pod_", "neutron_defaults.resource_tags"),
    *(
        "kubernetes.pod_",
        "pod_vif_nested.",
        "namespace_annotations.",
        "kubernetes.vif_",
        "kubernetes.multi_vif_drivers",
        "kubernetes.enabled_handlers",
    ),
)


def run_lab(*words, check=True, **options):
    """Run the `lab` command as a user would."""
    __tracebackhide__ = True
    result = subprocess.run([sys.executable, PROGRAM, *words], capture_output=True, text=True, **options)
    assert not (check and result.returncode), f"lab {' '.join(map(str, words))} failed:\n{result.stderr}"
    return result


class Lab:
    control = CONTROL

    def __init__(self):
        self._options = None  # unknown: the product may even run older code
        self._disturbed = {}

    # What is there

    @cached_property
    def info(self):
        return json.loads(run_lab("info").stdout)

    @property
    def workers(self):
        return self.info["nodes"] + self.info["vms"]

    @property
    def vm_or_node(self):
        """For a test that is about any node, and is to cover a VM where the lab has one."""
        return self.workers[-1]

    @cached_property
    def kube(self):
        """`lab.kube.get("/api/v1/nodes", labelSelector=...)`, and post, put, patch and delete, as admin."""
        return control_plane.kubernetes_api()

    @cached_property
    def neutron(self):
        """`lab.neutron.get("/ports", name=...)` and so on, as an admin of the pods' project."""
        return cloud.neutron_api()

    @cached_property
    def mark(self):
        """What the description of each of this cluster's ports holds."""
        return f"kuryr-pool:v1:{self.kube.get('/api/v1/namespaces/kube-system')['metadata']['uid']}"

    def host(self, name):
        """`lab.host("node1").run("ip", "link", check=False)` gives a CompletedProcess; a VM works alike."""
        return host_named(name)

    def run(self, *words, **options):
        """Run kubectl, openstack, helm or kuryr-pool on control."""
        return CONTROL.run(*words, env=shell.control_variables(State.load()), **options)

    def http(self, host, port, path):
        """The text that a host or node serves on its loopback address."""
        return self.host(host).run("curl", "-sS", "--fail-with-body", f"http://127.0.0.1:{port}{path}").stdout

    def ports(self, **filters):
        """The Neutron ports that carry this cluster's mark, gateways included."""
        return [port for port in self.neutron.get("/ports", **filters)["ports"] if self.mark in port["description"]]

    def inventories(self):
        items = self.kube.get(f"/apis/{API_VERSION}/portinventories")["items"]
        return {inventory.node: inventory for inventory in map(parse_inventory, items)}

    def log(self, service):
        return "".join(one.read_log() for one in catalogue.find(State.load(), service))

    # Changing it

    def configure(self, options=None, /, **more):
        """Run the product with just these options, as `{"section.option": value}` or `section__option=value`.

        Options outlast the test, and only a change restarts the product. So every test that uses the
        product begins with this call, without arguments if it wants the defaults.
        """
        wanted = {key.replace("__", "."): str(value) for key, value in {**(options or {}), **more}.items()}
        if wanted != self._options or wanted != State.load().options:
            known, self._options = self._options == State.load().options, None
            changed = {key for key, _ in wanted.items() ^ State.load().options.items()}
            # The VM's daemon is slow to start.
            quick = ["--keep-daemons"] if known and all(key.startswith(_CONTROLLER_ONLY) for key in changed) else []
            run_lab("set", *quick, *(f"{key}={value}" for key, value in wanted.items()))
            self._options = wanted

    def stop(self, service):
        self._disturb("stop", service, undo="start")

    def kill(self, service):
        self._disturb("kill", service, undo="start")

    def pause(self, service):
        self._disturb("pause", service, undo="resume")

    def start(self, service):
        run_lab("start", service)
        self._disturbed.pop(service, None)
        if service == "standby":
            self._disturbed[service] = "stop"

    def resume(self, service):
        run_lab("resume", service)
        self._disturbed.pop(service, None)

    @contextmanager
    def stopped(self, service):
        self.stop(service)
        try:
            yield
        finally:
            self.start(service)

    def restore(self):
        """Undo every stop, kill and pause, the product's last since it needs the others."""
        for service in sorted(self._disturbed, key=lambda name: name.startswith(("controller", "daemon"))):
            undo = self._disturbed.pop(service)
            # A paused service that `set` has since replaced needs no resuming.
            run_lab(undo, service, check=undo != "resume")

    def restart_with(self, *arguments):
        """Replace the whole lab by one started with `lab up ARGUMENTS`."""
        run_lab("down")
        vars(self).clear()
        self.__init__()
        run_lab("up", *arguments)

    def _disturb(self, verb, service, undo):
        self._disturbed[service] = "stop" if service == "standby" else undo
        run_lab(verb, service)

    # Judging it

    def check_invariants(self):
        """No address or port is in two live pods, and once work in flight has ended, no port is lost."""
        pods = [pod for pod in map(Pod.from_json, self.kube.get("/api/v1/pods")["items"]) if pod.needs_ports]
        held = Counter(item for pod in pods for item in (*pod.addresses, *pod.port_ids))
        assert [item for item, holders in held.items() if holders > 1] == [], "held by two live pods"

        def every_port_is_listed():
            specs = [inventory.spec for inventory in self.inventories().values()]
            listed = {port for spec in specs for port in spec.ports}
            listed |= {spec.gateway.port.id for spec in specs if spec.gateway}
            claims = () if releases.in_use().get("controller") else self.kube.get(PORT_CLAIMS)["items"]
            listed |= {parse_claim(claim).status.port_id for claim in claims}
            in_neutron = {port["id"] for port in self.ports(fields=["id", "description"])}
            assert in_neutron - listed == set(), "ports in Neutron that no inventory lists"
            return True

        eventually(every_port_is_listed, interval=0.5)
