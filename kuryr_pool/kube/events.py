"""Tell the owner of a pod, a node, a namespace, a policy or a claim what is wrong, without flooding the API server."""

import logging
import threading
from collections.abc import Callable
from datetime import UTC, datetime

from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeError
from kuryr_pool.kube.writer import Writer
from kuryr_pool.model import API_VERSION
from kuryr_pool.model.claim import PortClaim
from kuryr_pool.model.cluster import Namespace, Node, Pod
from kuryr_pool.model.trouble import NotYetError, TroubleError
from kuryr_pool.policy.policies import NetworkPolicy
from kuryr_pool.runtime.queue import Clock, WorkQueue

LOG = logging.getLogger(__name__)

_REPEAT_AFTER = 300.0
_MAX_MESSAGE = 1024
_CLUSTER = Namespace("kube-system", uid="")  # stands for the cluster as a whole

_API_VERSIONS = {NetworkPolicy: "networking.k8s.io/v1", PortClaim: API_VERSION}

_Namespaced = Pod | NetworkPolicy | PortClaim
Subject = Node | Namespace | _Namespaced
_Key = tuple[str, str]  # the subject's UID, and the reason


class Events:
    def __init__(self, writer: Writer, enabled: bool, clock: Clock, add_names: Callable[[str], str] = str) -> None:
        self._add_names = add_names
        self._writer = writer
        self._enabled = enabled
        self._clock = clock
        self._lock = threading.Lock()
        self._told: dict[_Key, float] = {}  # oldest first
        self._unsent: dict[_Key, tuple[Subject, str]] = {}
        self._refused: set[_Key] = set()
        self.queue = WorkQueue("event", self._send, expected=(KubeError, NotYetError), clock=clock)

    def warn(self, subject: Subject, trouble: TroubleError) -> None:
        """Log it and queue an Event, unless the subject was lately told the same reason. Never waits."""
        key, now = (subject.uid, trouble.reason), self._clock()
        with self._lock:
            while self._told and now - self._told[oldest := next(iter(self._told))] > _REPEAT_AFTER:
                del self._told[oldest]
                self._unsent.pop(oldest, None)
            if key in self._told:
                return
            self._told[key] = now
            if self._enabled:
                self._unsent[key] = (subject, self._add_names(str(trouble))[:_MAX_MESSAGE])
                self.queue.add(key)
        name = subject if isinstance(subject, _Namespaced) else subject.name
        LOG.warning("%s %s: %s: %s", type(subject).__name__, name, trouble.reason, trouble)

    def warn_cluster(self, trouble: TroubleError) -> None:
        self.warn(_CLUSTER, trouble)

    def _send(self, key: _Key) -> None:
        if not (unsent := self._unsent.get(key)):
            self._refused.discard(key)
            return
        subject, message = unsent
        kind = {"apiVersion": _API_VERSIONS.get(type(subject), "v1"), "kind": type(subject).__name__}
        involved = {**kind, "name": subject.name, "uid": subject.uid}
        if isinstance(subject, _Namespaced):
            involved["namespace"] = subject.namespace
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        event = {
            "metadata": {"generateName": f"{subject.name[:50].rstrip('.-')}-"},
            "involvedObject": involved,
            "type": "Warning",
            "reason": key[1],
            "message": message,
            "source": {"component": "kuryr-controller"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            self._writer.create(paths.events(involved.get("namespace", "default")), event)
        except KubeError as error:
            # A namespace that is being deleted takes no more Events, but a server that is starting says the same.
            if error.status not in (403, 404, 422) or key not in self._refused:
                self._refused.add(key)
                raise
            LOG.info("Dropped an Event: %s", error)
        self._unsent.pop(key, None)
        self._refused.discard(key)
