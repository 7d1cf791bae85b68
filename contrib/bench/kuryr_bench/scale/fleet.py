"""All the nodes' kubelets and daemons, as far as the controller can tell."""

import ipaddress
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
from kuryr_pool.model.inventory import ROUTED_LINK, Status
from kuryr_pool.model.inventory_format import dump_status

_NODE_RANGE = ipaddress.ip_network("172.30.0.0/16")
_WRITERS = 4
_PATIENCE = 1800


class Fleet:
    """A daemon answers its first inventory and plugs its ports. A kubelet reports an annotated pod Running."""

    def __init__(self, server: Api, cloud: Any) -> None:
        self._server, self._cloud = server, cloud
        self._writes: queue.Queue[tuple[str, str, object] | None] = queue.Queue()
        self._tasks: list[Future[None]] = []
        self._answered: set[tuple[str, str | None]] = set()  # node and challenge
        self._pods = 0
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
        for name, address in zip(names, _NODE_RANGE.hosts(), strict=False):
            status = {
                "addresses": [{"type": "InternalIP", "address": str(address)}],
                "conditions": [{"type": "Ready", "status": "True"}],
            }
            self._writes.put(("POST", paths.NODES, {"metadata": {"name": name}, "status": status}))
        return names

    def start_pods(self, nodes: Iterable[str]) -> None:
        """Start one on each, and return when all have ports."""
        for node in nodes:
            self._pods += 1
            pod = {"metadata": {"name": f"pod-{self._pods}", "labels": {"app": "bench"}}, "spec": pod_spec(node)}
            self._writes.put(("POST", f"{paths.NAMESPACES}/default/pods", pod))
        self.wait_for(f"{self._pods} pods to have ports", lambda: len(self.holders) == self._pods)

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
        if vifs and pod["status"]["phase"] == "Pending":
            (interface,) = json.loads(vifs)["interfaces"]
            address = interface["addresses"][0].partition("/")[0]
            status = {"phase": "Running", "podIP": address, "podIPs": [{"ip": address}]}
            self._writes.put(("PATCH", f"{paths.pod('default', name)}/status", {"status": status}))
            if self.holders.setdefault(interface["portID"], name) != name:
                raise RuntimeError(f"port {interface['portID']} was given to two pods")

    def _on_inventory(self, inventory: Any) -> None:
        node, spec = inventory["metadata"]["name"], inventory["spec"]
        if (node, challenge := spec.get("challenge")) not in self._answered:
            self._answered.add((node, challenge))
            status = dump_status(Status(switch_reports=True, challenge=challenge, features=(ROUTED_LINK,)))
            self._writes.put(("PATCH", f"{paths.named(paths.INVENTORIES, node)}/status", {"status": status}))
        for port in filter(None, [*spec.get("ports", ()), spec.get("gateway")]):
            self._cloud.force(port["id"], status="ACTIVE")
        if "gateway" in spec:
            self.with_gateway.add(node)


def _feed(changes: Iterator[Any], react: Callable[[Any], None]) -> None:
    for change in changes:
        react(change)
