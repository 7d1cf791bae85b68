"""What the daemon's threads share, under one lock: pods, ports, and the ADDs that wait for them."""

import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from kuryr_pool.daemon.names import PodName, Sandbox
from kuryr_pool.daemon.state.pods import Pods
from kuryr_pool.daemon.state.port import LocalPort
from kuryr_pool.daemon.state.ports import PortTable
from kuryr_pool.model.addresses import IpRange
from kuryr_pool.model.cluster import Pod
from kuryr_pool.runtime.queue import Clock

NODE = "node"  # the topic of all that is not one pod's or one port's: the first inventory, its key and a purge
LULL = 0.25
_LONGEST_BURST = 3.0


@dataclass(eq=False, slots=True)
class Waiter:
    """One ADD under way. It sleeps until one of its topics, its pod or a port's id, is announced."""

    sandbox: Sandbox
    pod_name: PodName
    began: float
    topics: set[object] = field(default_factory=set)
    woken: threading.Event = field(default_factory=threading.Event)
    cancelled: str | None = None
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
        self._closed: str | None = None
        self._burst_began = self._last_add = 0.0

    @contextmanager
    def waiting(self, sandbox: Sandbox, pod_name: PodName) -> Iterator[Waiter]:
        waiter = Waiter(sandbox, pod_name, self.clock())
        with self.lock:
            # The runtime has given up on an earlier ADD, which must not wake later and evict this one.
            for earlier in self._waiters:
                if earlier.sandbox == sandbox or earlier.pod_name == pod_name:
                    _cancel(earlier, "a later ADD for the pod has replaced this one")
            waiter.cancelled = self._closed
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
            waiter.woken.set()

    def wake(self, topics: Iterable[object]) -> None:
        announced = set(topics)
        for waiter in self._waiters:
            if not announced.isdisjoint(waiter.topics):
                waiter.woken.set()

    def cancel(self, sandbox: Sandbox) -> None:
        with self.lock:
            for waiter in self._waiters:
                if waiter.sandbox == sandbox:
                    _cancel(waiter, "the sandbox was deleted")

    def close(self) -> None:
        with self.lock:
            self._closed = "kuryr-daemon is stopping; try again"
            for waiter in self._waiters:
                _cancel(waiter, self._closed)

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


def _cancel(waiter: Waiter, reason: str) -> None:
    waiter.cancelled = reason
    waiter.woken.set()
