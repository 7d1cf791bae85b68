"""All the nodes' kubelets and daemons, as far as the controller can tell."""

import ipaddress
import itertools
import json
import queue
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from kuryr_lab.api import Api
from kuryr_lab.pods import pod_spec
from kuryr_lab.tasks import wait_for

from kuryr_pool.kube import paths
from kuryr_pool.model.annotation import VIFS_ANNOTATION
from kuryr_pool.model.inventory import NETWORK_POLICY, ROUTED_LINK, Status
from kuryr_pool.model.inventory_format import dump_status

from . import tenants

NODE_RANGE = ipaddress.ip_network("172.30.0.0/16")
_WRITERS = 4
_PATIENCE = 1800


class Fleet:
    """A daemon answers its inventory and plugs its ports. A kubelet reports an annotated pod Running."""

    def __init__(self, server: Api, cloud: Any) -> None:
        self._server, self._cloud = server, cloud
        self._writes: queue.Queue[tuple[str, str, object] | None] = queue.Queue()
        self._tasks: list[Future[None]] = []
        self._answered: set[tuple[str, str | None]] = set()  # a node, with a challenge or a release token
        self._numbers = itertools.count(1)
        self.pods: dict[str, tuple[int, str]] = {}  # by name: the app and the node
        self.addresses: dict[str, str] = {}  # by the pod's name
        self.with_gateway: set[str] = set()
        self.holders: dict[str, str] = {}  # port id: pod

    @contextmanager
    def running(self) -> Iterator[None]:
        with ExitStack() as connections, ThreadPoolExecutor(_WRITERS + 2) as threads, ExitStack() as stop:
            for path, react in ((paths.PODS, self._on_pod), (paths.INVENTORIES, self._on_inventory)):
                watcher = connections.enter_context(self._server.connect(timeout=None))
                self._tasks.append(threads.submit(_feed, watcher.watch(path), react))
                stop.callback(watcher.interrupt)
            for _ in range(_WRITERS):
                self._tasks.append(threads.submit(self._write))
                stop.callback(self._writes.put, None)
            stop.callback(self._drop_writes)
            yield

    def add_nodes(self, count: int) -> list[str]:
        names = [f"node-{number}" for number in range(count)]
        self._cloud.store.hosts.update(names)
        for name, address in zip(names, NODE_RANGE.hosts(), strict=False):
            status = {
                "addresses": [{"type": "InternalIP", "address": str(address)}],
                "conditions": [{"type": "Ready", "status": "True"}],
            }
            self._writes.put(("POST", paths.NODES, {"metadata": {"name": name}, "status": status}))
        return names

    def add_namespaces(self, apps: Iterable[int]) -> None:
        for name in {tenants.namespace_of(app) for app in apps}:
            self._writes.put(("POST", paths.NAMESPACES, {"metadata": {"name": name}}))

    def add_policies(self, apps: int) -> None:
        for policy in map(tenants.policy_of, range(apps)):
            path = f"/apis/networking.k8s.io/v1/namespaces/{policy['metadata']['namespace']}/networkpolicies"
            self._writes.put(("POST", path, policy))

    def start_pods(self, nodes: Iterable[str]) -> None:
        """Start one on each, and return when all have ports."""
        for node in nodes:
            self._create(len(self.pods) // tenants.REPLICAS, node)
        self.wait_for_pods()

    def start_apps(self, places: Iterable[tuple[int, str]]) -> None:
        """Start one pod of each app on its node, and return when all have ports."""
        for app, node in places:
            self._create(app, node)
        self.wait_for_pods()

    def roll_out(self, app: int) -> None:
        """Replace each of its pods by one on the same node."""
        for name, (_, node) in [item for item in self.pods.items() if item[1][0] == app]:
            del self.pods[name]
            self._create(app, node)
            self._writes.put(("DELETE", paths.pod(tenants.namespace_of(app), name), {"gracePeriodSeconds": 0}))

    def wait_for_pods(self) -> None:
        self.wait_for(f"{len(self.pods)} pods to have ports", lambda: self.addresses.keys() >= self.pods.keys())

    def _create(self, app: int, node: str) -> None:
        name = f"pod-{next(self._numbers)}"
        self.pods[name] = app, node
        pod = {"metadata": {"name": name, "labels": tenants.labels_of(app)}, "spec": pod_spec(node)}
        self._writes.put(("POST", f"{paths.NAMESPACES}/{tenants.namespace_of(app)}/pods", pod))

    def wait_for(self, what: str, condition: Callable[[], object]) -> None:
        def done() -> bool:
            for task in self._tasks:
                if task.done():
                    raise RuntimeError("a part of the simulated fleet has ended") from task.exception()
            return not self._writes.unfinished_tasks and bool(condition())

        wait_for(what, done, _PATIENCE)

    def _drop_writes(self) -> None:
        with suppress(queue.Empty):
            while True:
                self._writes.get_nowait()

    def _write(self) -> None:
        while request := self._writes.get():
            # The server closes a connection that idles, so each lasts for one busy spell.
            with self._server.connect() as api, suppress(queue.Empty):
                while request:
                    api.call(*request)
                    self._writes.task_done()
                    request = self._writes.get(timeout=10)
                return

    def _on_pod(self, pod: Any) -> None:
        name, vifs = pod["metadata"]["name"], pod["metadata"].get("annotations", {}).get(VIFS_ANNOTATION)
        if vifs and pod.get("status", {}).get("phase") != "Running":
            (interface,) = json.loads(vifs)["interfaces"]
            address = interface["addresses"][0].partition("/")[0]
            status = {"phase": "Running", "podIP": address, "podIPs": [{"ip": address}]}
            self._writes.put(("PATCH", f"{paths.pod(pod['metadata']['namespace'], name)}/status", {"status": status}))
            if (holder := self.holders.get(interface["portID"], name)) != name and holder in self.pods:
                raise RuntimeError(f"port {interface['portID']} was given to two pods")
            self.holders[interface["portID"]], self.addresses[name] = name, address

    def _on_inventory(self, inventory: Any) -> None:
        node, spec = inventory["metadata"]["name"], inventory["spec"]
        challenge, free = (
            spec.get("challenge"),
            {one["id"]: one["release"] for one in spec.get("ports", ()) if "release" in one},
        )
        if not self._answered.issuperset(answers := [(node, word) for word in (challenge, *free.values())]):
            self._answered.update(answers)
            status = dump_status(
                Status(free, switch_reports=True, challenge=challenge, features=(ROUTED_LINK, NETWORK_POLICY))
            )
            self._writes.put(("PATCH", f"{paths.named(paths.INVENTORIES, node)}/status", {"status": status}))
        for port in filter(None, [*spec.get("ports", ()), spec.get("gateway")]):
            self._cloud.force(port["id"], status="ACTIVE")
        if "gateway" in spec:
            self.with_gateway.add(node)


def _feed(changes: Iterator[Any], react: Callable[[Any], None]) -> None:
    for change in changes:
        react(change)
