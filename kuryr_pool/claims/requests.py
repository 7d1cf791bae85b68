"""The pods that wait for each claim, in the order in which they came, and what each has been told."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace

from kuryr_pool.claims.lifetime import check_choices
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.port import PoolKey
from kuryr_pool.model.trouble import NotYetError, TroubleError
from kuryr_pool.runtime.queue import Clock

WAITS_FOR_NODE = "ClaimWaitsForNode"

# The id of the claim's port; None if the pod is to take one from its pool, for the claim; or why it must wait.
Answer = str | TroubleError | NotYetError | None


@dataclass(frozen=True)
class Request:
    pod: Pod
    pool: PoolKey  # what is due to its main interface
    since: float
    answer: Answer


class Requests:
    """Between the worker that serves pods and the one that keeps claims. Nothing here waits."""

    def __init__(self, clock: Clock, wake_claim: Callable[[str], None], wake_pod: Callable[[Pod], None]) -> None:
        self._clock = clock
        self._wake_claim = wake_claim
        self._wake_pod = wake_pod
        self._lock = threading.Lock()
        self._by_claim: dict[str, dict[str, Request]] = {}
        self._claims: dict[str, str] = {}  # by the pod's key

    def port_for(self, pod: Pod, pool: PoolKey) -> str | None:
        """Return the port of the pod's claim, or None if it is to take one. Raises TroubleError or NotYetError."""
        if (key := pod.claim) != self._claims.get(pod.key):
            self.withdraw(pod.key)
        try:
            check_choices(pod)
        except TroubleError:
            self.withdraw(pod.key)
            raise
        if key is None:
            return None
        with self._lock:
            line, self._claims[pod.key] = self._by_claim.setdefault(key, {}), key
            before = line.get(pod.key)
            if before and _asks_the_same(before, pod, pool):
                answer = before.answer
            else:
                answer = NotYetError(f"PortClaim {key} is being looked at")
                line[pod.key] = Request(pod, pool, before.since if before else self._clock(), answer)
                self._wake_claim(key)
        if isinstance(answer, Exception):
            raise answer.with_traceback(None)
        return answer

    def took_a_port(self, pod: Pod) -> None:
        """It may have that once its claim says so."""
        self._wake_claim(str(pod.claim))

    def withdraw(self, pod_key: str) -> None:
        if pod_key in self._claims:
            with self._lock:
                key = self._claims.pop(pod_key)
                del self._by_claim[key][pod_key]
                if not self._by_claim[key]:
                    del self._by_claim[key]
            self._wake_claim(key)

    def of(self, key: str) -> list[Request]:
        with self._lock:
            return list(self._by_claim.get(key, {}).values())

    def answer(self, request: Request, answer: Answer) -> None:
        pod = request.pod
        with self._lock:
            line = self._by_claim.get(str(pod.claim), {})
            now = line.get(pod.key)
            if not (now and _asks_the_same(now, pod, request.pool)) or repr(now.answer) == repr(answer):
                return
            line[pod.key] = replace(now, answer=answer)
        self._wake_pod(pod)


def _asks_the_same(request: Request, pod: Pod, pool: PoolKey) -> bool:
    return (request.pod.chosen, request.pod.addresses, request.pool) == (pod.chosen, pod.addresses, pool)
