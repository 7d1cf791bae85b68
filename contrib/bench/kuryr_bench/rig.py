"""The lab, put into the state that a measurement needs."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener

from kuryr_lab import catalogue, cloud, control_plane, paths, pods, product, releases
from kuryr_lab.api import Api
from kuryr_lab.hosts import CONTROL, Guest, Host, host_named
from kuryr_lab.releases import Release
from kuryr_lab.services import Service
from kuryr_lab.state import State
from kuryr_lab.tasks import say, together, wait_for
from prometheus_client.parser import text_string_to_metric_families

from kuryr_pool.kube.paths import INVENTORIES, NODES
from kuryr_pool.model.cluster import Node
from kuryr_pool.model.inventory import Spec
from kuryr_pool.model.inventory_format import parse_inventory

from .runtime import Plan

Options = Mapping[str, str]

# Between measurements, released ports come back, or go, at once. The same period is what keeps the naming of
# ports out of a burst, so without it naming must be off.
QUICK_RETURN = {"vif_pool.ports_pool_update_frequency": "0", "kubernetes.port_debug": "false"}
QUICK_EMPTYING = QUICK_RETURN | {"vif_pool.ports_pool_idle_timeout": "2"}

FLOOR_CONFLIST = "/etc/cni/net.d/00-floor.conflist"  # a runtime takes the first by name
_FLOOR = {
    "cniVersion": "1.0.0",
    "name": "floor",
    "plugins": [
        {"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.244.0.0/22", "routes": [{"dst": "0.0.0.0/0"}]}}
    ],
}
_METRICS = "http://127.0.0.1:9654/metrics"
_DAEMON_METRICS = "http://127.0.0.1:9655/metrics"
_SETTLE = 5  # for Neutron to hear of ports that were plugged anew
_PATIENCE = 600


def port_counts(url: str = _METRICS) -> dict[str, int]:
    """The ports in each state, as a leading controller counts them."""
    with build_opener(ProxyHandler({})).open(url) as reply:
        families = text_string_to_metric_families(reply.read().decode())
    return {s.labels["state"]: int(s.value) for one in families if one.name == "kuryr_pool_ports" for s in one.samples}


def at_rest(counts: Mapping[str, int]) -> bool:
    return bool(counts) and not any(counts.get(state) for state in ("creating", "recyclable", "deleting"))


@dataclass
class Rig:
    host: Host
    namespace: pods.Namespace
    neutron: Api
    ids: Mapping[str, str]
    _options: Options | None = None  # of the running product
    _on_floor: bool = False
    _kubelet_runs: bool = True

    def use_floor(self) -> None:
        """The reference plugins, with the product stopped."""
        if not self._on_floor:
            self.stop_product()
            self._on_floor = True
            self._change_plugin("tee", FLOOR_CONFLIST)

    def stop_product(self) -> None:
        self._options = None
        together(*(service.stop for service in product.services(State.load())))

    def leave_floor(self) -> None:
        if self._on_floor:
            self._change_plugin("rm", FLOOR_CONFLIST)
            self._on_floor = False

    def use_product(self, options: Options) -> None:
        self.leave_floor()
        if options != self._options:
            product.restart(State.load(), dict(options))
            self._options = options

    def use_release(self, release: Release | None) -> None:
        """Return once that product, or else the lab's own, has parked the host's ports."""
        if releases.in_use().get("daemon") == release:
            return
        if release:
            product.roll_back(State.load(), release)
        else:
            product.upgrade(State.load(), product.PARTS)
        parked = f"kuryr_parked_ports {len(self.inventory().ports)}.0"
        wait_for("the ports to be parked", lambda: parked in self.host.run("curl", "-s", _DAEMON_METRICS).stdout)
        time.sleep(_SETTLE)

    def use_kubelet(self, runs: bool) -> None:
        if runs != self._kubelet_runs:
            kubelet = self._service("kubelet")
            (kubelet.start if runs else kubelet.stop)()
            self._kubelet_runs = runs

    def rejoin(self) -> None:
        """Take the host out of the cluster and bring it back as a new node. Return once that is Ready."""
        api, name, daemon = self.namespace.api, self.host.name, self._service("daemon")
        self.use_kubelet(False)
        together(daemon.stop, self._service("kube-proxy").stop)
        self.host.run("rm", paths.CONFLIST)
        api.delete(f"{NODES}/{name}")

        def listed(path: str) -> list[Any]:
            return list(api.get(path, fieldSelector=f"metadata.name={name}")["items"])

        wait_for("the node's ports to go", lambda: not listed(INVENTORIES), _PATIENCE)
        self.use_kubelet(True)
        wait_for("the Node", lambda: listed(NODES))
        self._service("kube-proxy").start()
        product.start(State.load(), [daemon])
        wait_for("the Node to be Ready", lambda: Node.from_json(listed(NODES)[0]).ready)

    def fill(self, count: int, options: Options = QUICK_RETURN) -> None:
        """Have at least so many ports in the host's pool."""
        if len(self.inventory().ports) < count:
            say(f"Filling the pool of {self.host.name} to {count} ports")
            self.use_product({**options, "vif_pool.ports_pool_min": str(count - 1)})
            self.namespace.create_pod("opener", pods.pod_spec(self.host.name))
            wait_for("the pool to fill", lambda: len(self.inventory().ports) >= count, _PATIENCE)
            self.clear()
            self.wait_until_quiet()

    def empty_pools(self) -> None:
        self.use_product(QUICK_EMPTYING)
        self.wait_until_quiet(empty=True)

    def wait_until_quiet(self, *, empty: bool = False) -> None:
        """Until no port is on its way anywhere, and the host's are all ACTIVE."""

        def quiet() -> bool:
            time.sleep(0.2)
            counts, listed = port_counts(), self.inventory().ports.keys()
            if not counts or any(count for state, count in counts.items() if empty or state != "available"):
                return False
            return listed <= {port["id"] for port in self.neutron.get("/ports", status="ACTIVE", fields="id")["ports"]}

        wait_for("the pools to come to rest; the benchmark needs a lab without other pods", quiet, _PATIENCE)

    def make_ports(self, count: int) -> list[Any]:
        """Ports like the pods', but not the product's, in one request."""
        port = {
            "network_id": self.ids["network_id"],
            "fixed_ips": [{"subnet_id": self.ids["subnet_id"]}],
            "security_groups": [self.ids["security_group_id"]],
            "binding:host_id": self.host.name,
        }
        return list(self.neutron.post("/ports", {"ports": [port] * count})["ports"])

    def delete_ports(self, ports: list[Any]) -> None:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(self.neutron.delete, (f"/ports/{port['id']}" for port in ports)))

    def gateway_address(self) -> str:
        gateway = self.inventory().gateway
        assert gateway
        return str(gateway.port.addresses[0].ip)

    def inventory(self) -> Spec:
        return parse_inventory(self.namespace.api.get(f"{INVENTORIES}/{self.host.name}")).spec

    def play(self, waves: list[int], target: str | None = None, **more: Any) -> Any:
        """What `runtime.play` returns on the host. `more` goes into its Plan."""
        try:
            return self.play_and_leave(waves, target, **more)
        finally:
            self.clear()

    def play_and_leave(self, waves: list[int], target: str | None = None, **more: Any) -> Any:
        """The sandboxes end, but their pods stay."""
        self.use_kubelet(False)
        conflist = FLOOR_CONFLIST if self._on_floor else paths.CONFLIST
        plan = Plan(self.host.name, self.namespace.name, conflist, waves, target, **more)
        env = {"PYTHONPATH": f"{Path(__file__).parents[1]}:{paths.PACKAGE.parent}", "KURYR_LAB_HOME": str(paths.HOME)}
        env[paths.NAME_VARIABLE] = os.environ.get(paths.NAME_VARIABLE, "")
        done = self.host.run("python3", "-m", f"{__package__}.runtime", stdin=json.dumps(asdict(plan)), env=env)
        return json.loads(done.stdout)

    def clear(self) -> None:
        self.namespace.empty(force=not self._kubelet_runs)

    def _change_plugin(self, *command: str) -> None:
        self.host.run(*command, stdin=json.dumps(_FLOOR))
        if isinstance(self.host, Guest):  # it is not told of changes to the machine's files
            containerd = self._service("containerd")
            containerd.stop()
            containerd.start()

    def _service(self, name: str) -> Service:
        return catalogue.find(State.load(), f"{name}@{self.host.name}")[0]


@contextmanager
def rig_for(host: str) -> Iterator[Rig]:
    """Meanwhile this thread is on the control network. The lab gets its own options back afterwards."""
    state = State.load()
    with CONTROL.network(), pods.namespace(control_plane.kubernetes_api(), "bench") as namespace:
        rig = Rig(host_named(host), namespace, cloud.neutron_api(), state.ids)
        try:
            rig.use_product(QUICK_RETURN)
            wait_for(f"the gateway of {host}", lambda: rig.inventory().gateway)
            yield rig
        finally:
            rig.use_product(state.options)
            rig.use_release(None)
            rig.use_kubelet(True)
            rig.clear()
