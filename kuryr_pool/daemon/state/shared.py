"""What the daemon's threads share, under one lock: pods, ports, and the ADDs that wait for them."""

import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from kuryr_pool.daemon.errors import Code
from kuryr_pool.daemon.names import PodName, Sandbox
from kuryr_pool.daemon.state.pods import Pods
from kuryr_pool.daemon.state.port import LocalPort
from kuryr_pool.daemon.state.ports import PortTable
from kuryr_pool.model.addresses import IpRange
from kuryr_pool.model.cluster import Pod
from kuryr_pool.runtime.queue import Clock
from kuryr_pool.runtime.tasks import Wake

NODE = "node"  # the topic of all that is not one pod's or one port's: the first inventory, its key and a purge
LULL = 0.25
_LONGEST_BURST = 3.0
_STOPPING = "kuryr-daemon is stopping; try again"


@dataclass(eq=False, slots=True)
class Waiter:
    """One ADD under way. It sleeps until one of its topics, its pod or a port's id, is announced."""

    sandbox: Sandbox
    pod_name: PodName
    began: float
    wake: Wake
    topics: set[object] = field(default_factory=set)
    refusal: tuple[Code, str] | None = None
    offered: Pod | None = None


class SharedState:
    """Hold `lock` to use `pods` or `ports`, and to call `wake`. Never do I/O under it."""

    def __init__(self, clock: Clock = time.monotonic) -> None:
        self.clock = clock
        self.lock = threading.Lock()
        self.pods = Pods()
        self.ports = PortTable()
        self.address_sets: Mapping[str, tuple[IpRange, ...]] = {}  # by name; replaced whole
        self._waiters: list[Waiter] = []
        self._closed = False
        self._burst_began = self._last_add = 0.0

    @contextmanager
    def waiting(self, sandbox: Sandbox, pod_name: PodName, wake: Wake) -> Iterator[Waiter]:
        waiter = Waiter(sandbox, pod_name, self.clock(), wake)
        with self.lock:
            # The runtime has given up on an earlier ADD, which must not wake later and evict this one.
            for earlier in self._waiters:
                if earlier.sandbox == sandbox or earlier.pod_name == pod_name:
                    _refuse(earlier, "a later ADD for the pod has replaced this one")
            if self._closed:
                _refuse(waiter, _STOPPING)
            self._waiters.append(waiter)
            self._note_activity()
        try:
            yield waiter
        finally:
            with self.lock:
                self._waiters.remove(waiter)

    def offer(self, waiter: Waiter, pod: Pod) -> None:
        """Give a waiting ADD its pod by another way than the watch. The watch wins once it has the VIFs."""
        with self.lock:
            waiter.offered = pod
            waiter.wake()

    def refuse(self, waiter: Waiter, reason: str, code: Code) -> None:
        with self.lock:
            _refuse(waiter, reason, code)

    def wake(self, topics: Iterable[object]) -> None:
        announced = set(topics)
        for waiter in self._waiters:
            if not announced.isdisjoint(waiter.topics):
                waiter.wake()

    def cancel(self, sandbox: Sandbox) -> None:
        with self.lock:
            for waiter in self._waiters:
                if waiter.sandbox == sandbox:
                    _refuse(waiter, "the sandbox was deleted")

    def close(self) -> None:
        with self.lock:
            self._closed = True
            for waiter in self._waiters:
                _refuse(waiter, _STOPPING)

    def is_awaited(self, port_id: str, for_seconds: float = 0.0) -> bool:
        since = self.clock() - for_seconds
        return any(port_id in waiter.topics and waiter.began <= since for waiter in self._waiters)

    def is_asking(self, pod: Pod) -> bool:
        return any(waiter.pod_name[:2] == (pod.namespace, pod.name) for waiter in self._waiters)

    def wants_routed(self, local: LocalPort) -> bool:
        """Whether the port is to be parked for a main interface. Its pool only says what is likely."""
        if link := local.link:
            return link.routed
        claimants = [] if local.release else self.pods.claimants(local.id)
        return claimants[0].port_ids[0] == local.id if claimants else not local.direct

    def is_contested(self, port_id: str) -> bool:
        """Whether a pod names the port while another names it too, or owns it."""
        keys = {pod.key for pod in self.pods.claimants(port_id)}
        if (local := self.ports.by_id.get(port_id)) and local.owner:
            keys.add(local.owner)
        return len(keys) > 1

    @property
    def in_burst(self) -> bool:
        """Pods are starting, so work that none of them waits for should stand back. Needs no lock."""
        now = self.clock()
        return now - self._last_add < LULL and now - self._burst_began < _LONGEST_BURST

    def _note_activity(self) -> None:
        now = self.clock()
        if now - self._last_add > LULL:
            self._burst_began = now
        self._last_add = now


def _refuse(waiter: Waiter, reason: str, code: Code = Code.TRY_AGAIN) -> None:
    waiter.refusal = code, reason
    waiter.wake()
