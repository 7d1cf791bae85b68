"""Asking the API about a pod that the watch does not show, on threads of their own: a slow API delays no other call."""

import contextlib
import logging
from collections.abc import Callable
from concurrent.futures import Future
from typing import Protocol

from kuryr_pool.daemon.errors import CniError, Code
from kuryr_pool.daemon.names import PodName
from kuryr_pool.daemon.state.attachment import Attachment
from kuryr_pool.daemon.state.pods import may_be_static, name_of
from kuryr_pool.daemon.state.shared import SharedState, Waiter
from kuryr_pool.kube.client import KubeError
from kuryr_pool.model.cluster import Pod
from kuryr_pool.runtime.tasks import Steps, Tasks, Wake

LOG = logging.getLogger(__name__)

_THREADS = 2
_PATIENCE = 10.0


class PodSource(Protocol):
    """Ways to learn of a pod besides the watch."""

    def fetch(self, namespace: str, name: str) -> Pod | None:
        """Return the pod as it is now, or None if there is none. Raises KubeError."""

    def solicit(self, name: PodName, offer: Callable[[Pod], None]) -> None:
        """An ADD is about to wait for this pod's VIFs. Return at once; `offer` may be called from any thread."""


class Lookups:
    def __init__(self, state: SharedState, source: PodSource, on_lag: Callable[[], None]) -> None:
        """`on_lag` hears that the API has a pod which the watch has not shown."""
        self._state = state
        self._source = source
        self._on_lag = on_lag
        self._tasks = Tasks("lookup", _THREADS)
        self.queue = self._tasks.queue

    def identify(self, name: PodName, wake: Wake) -> Steps[PodName]:
        """Fill in the UID if the runtime sent none. The cache could still show an earlier pod of that name."""
        if name.uid:
            return name
        try:
            pod = yield from self._fetch(name, wake)
        except KubeError as error:
            raise CniError(Code.TRY_AGAIN, f"cannot learn the UID of pod {name}: {error}") from None
        if pod is None:
            raise CniError(Code.UNKNOWN_CONTAINER, f"there is no pod {name} on this node")
        return name_of(pod)

    def doubt_end(self, waiter: Waiter) -> Steps[None]:
        """One wrongly empty list would otherwise keep a pod from starting until the next."""
        name, pods = waiter.pod_name, self._state.pods
        with self._state.lock:
            if pods.get(name) or not pods.has_ended(name):
                return
        with contextlib.suppress(KubeError):
            pod = yield from self._fetch(name, waiter.wake)
            if pod and name_of(pod) == name and pod.needs_ports and not pod.terminating:
                with self._state.lock:
                    pods.revive(name)
                self._offer(waiter, pod)

    def solicit(self, waiter: Waiter) -> None:
        self._source.solicit(waiter.pod_name, lambda pod: self._offer(waiter, pod))

    def look_for(self, waiter: Waiter) -> Future[None]:
        """A pod that came and went while the watch was broken would never be announced."""
        return self._tasks.call(lambda: self._look_for(waiter))

    def confirms_end(self, attachment: Attachment) -> bool:
        """Whether a look-up, on this thread, agrees with the watch that the attachment's pod has ended."""
        namespace, _, name = attachment.pod_name.partition("/")
        try:
            pod = self._source.fetch(namespace, name)
        except KubeError:
            return False
        return pod is None or pod.key != attachment.pod_key or not pod.needs_ports

    def _fetch(self, name: PodName, wake: Wake) -> Steps[Pod | None]:
        answer = self._tasks.call(lambda: self._source.fetch(name.namespace, name.name))
        answer.add_done_callback(lambda _: wake())
        deadline = self._state.clock() + _PATIENCE
        while not answer.done():
            if (left := deadline - self._state.clock()) <= 0:
                answer.cancel()
                raise KubeError(f"no answer from the Kubernetes API in {_PATIENCE:.0f} s")
            yield left
        return answer.result()

    def _offer(self, waiter: Waiter, pod: Pod) -> None:
        if name_of(pod) == waiter.pod_name:
            self._state.offer(waiter, pod)

    def _look_for(self, waiter: Waiter) -> None:
        name = waiter.pod_name
        with self._state.lock:
            if self._state.pods.get(name) or may_be_static(name):
                return
        try:
            pod = self._source.fetch(name.namespace, name.name)
        except Exception as error:  # nobody waits for the future
            LOG.warning("Cannot look up pod %s: %s", name, error, exc_info=not isinstance(error, KubeError))
            return
        if pod is None or name_of(pod) != name or not pod.needs_ports:
            reason = f"there is no pod {name} with the UID {name.uid} on this node"
            self._state.refuse(waiter, reason, Code.UNKNOWN_CONTAINER)
        else:
            self._on_lag()
            self._offer(waiter, pod)
