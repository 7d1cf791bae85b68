"""Answer requests that are stored in Kubernetes, so that a user needs only a kubeconfig to reach the leader."""

import json
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

import msgspec

from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeError
from kuryr_pool.kube.informer import Informer
from kuryr_pool.kube.writer import Unchanged
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.operations import PAUSE, OperationRequest, Run, refusal
from kuryr_pool.management.protocol import (
    FAILED,
    MAX_REQUEST,
    RUNNING,
    SUCCEEDED,
    Failed,
    Reply,
    Running,
    Succeeded,
    check_size,
    pack,
    parse_body,
    phase_of,
)
from kuryr_pool.model.reading import FormatError, Json
from kuryr_pool.model.stored import dump, load
from kuryr_pool.model.stored_request import RequestStatus
from kuryr_pool.model.trouble import NotYetError
from kuryr_pool.runtime.queue import WorkQueue

START_WITHIN = 120.0  # its author has given up by then, and would not expect a purge tomorrow
KEEP_ANSWER = 300.0
LONGEST_RUN = 3600.0
_NEEDS_OPERATOR = "it takes a ControllerRequest, and the ClusterRole kuryr-pool-operator"
_MAX_RESULT = 1 << 20  # etcd takes 1.5 MB
_TOO_LARGE = Failed("The answer is too large for Kubernetes: name fewer nodes, or ask on the socket")
_PHASES = {Running: RUNNING, Succeeded: SUCCEEDED, Failed: FAILED}


@dataclass(frozen=True)
class RequestResource:
    """RBAC cannot see a request's operation, so looking and changing each have a resource."""

    name: str
    path: str
    may_change: bool


RESOURCES = (
    RequestResource("request", paths.CONTROLLER_REQUESTS, may_change=True),
    RequestResource("query", paths.CONTROLLER_QUERIES, may_change=False),
)


@dataclass(frozen=True)
class StoredRequest:
    key: str  # its UID
    name: str
    version: str
    created: float
    spec: bytes  # checked when it is claimed, so that its author is told what is wrong
    phase: str
    runner: str | None

    @classmethod
    def from_json(cls, document: Json) -> "StoredRequest":
        """Raises FormatError for a status that is not ours. Such a request is left as it is."""
        phase, metadata = phase_of(document), document["metadata"]
        status = load(document.get("status") or {}, RequestStatus, "the status")
        created = datetime.fromisoformat(metadata["creationTimestamp"]).timestamp()
        identity = metadata["uid"], metadata["name"], metadata["resourceVersion"]
        spec = json.dumps(document.get("spec") or {}).encode()[: MAX_REQUEST + 1]
        return cls(*identity, created, spec, phase, status.runner)


@dataclass
class _Job:
    run: Run
    reply: Reply
    written: Reply | None = None
    next_step: float = 0.0


class RequestServer:
    """A request is claimed before it is run, by a write that only one leader can win. Deleting it cancels it.

    Each resource has its own workers, so that viewers cannot hold up an operator.
    """

    def __init__(self, leader: Leader, resource: RequestResource, wall_clock: Callable[[], float] = time.time) -> None:
        self._leader = leader
        self._resource = resource
        self._wall_clock = wall_clock
        self._runner = secrets.token_hex(8)
        self._jobs: dict[str, _Job] = {}
        self._ended: dict[str, float] = {}
        self.queue = WorkQueue(
            resource.name,
            self._reconcile,
            workers=4,
            expected=(KubeError, NotYetError),
            backoff=(PAUSE, 15.0),
            clock=leader.clock,
        )
        path, parse = resource.path, StoredRequest.from_json
        self.requests = Informer(leader.kube, leader.settings.kubernetes, path, parse, optional=True)
        self.requests.subscribe(self._on_change)

    def start(self) -> None:
        self.queue.start()
        self.requests.start()

    def stop(self) -> None:
        self.requests.stop()
        self.queue.stop(patience=0)

    def _on_change(self, old: StoredRequest | None, new: StoredRequest | None) -> None:
        if request := new or old:
            self.queue.add(request.key)

    def _reconcile(self, uid: str) -> None:
        stored = self.requests.get(uid)
        try:
            if stored is None or stored.name in self.requests.unreadable:
                self._forget(uid)
            elif not self._leader.serving:
                self.queue.add(uid, PAUSE)
            elif uid in self._ended or stored.phase in (SUCCEEDED, FAILED):
                self._sweep(stored)
            elif job := self._jobs.get(uid) or self._claim(stored):
                self._advance(stored, job)
        except KubeError as error:
            if not error.outdated:
                raise
            self.queue.add(uid, PAUSE)  # the watch will bring what changed

    def _claim(self, stored: StoredRequest) -> _Job | None:
        try:
            check_size(len(stored.spec))
            request = OperationRequest.from_json(parse_body(stored.spec))
        except FormatError as error:
            self._write(stored, refusal(error))
            return None
        if request.changes and not self._resource.may_change:
            self._write(stored, Failed(f"This {request.name} changes things, so {_NEEDS_OPERATOR}"))
        # One that names us as its runner, yet has no job, is a claim whose reply was lost.
        elif stored.runner not in (None, self._runner) and not request.operation.repeatable:
            self._write(stored, Failed("The leader changed meanwhile, and a part may be done: look, then ask again"))
        elif self._wall_clock() - stored.created > (LONGEST_RUN if stored.runner else START_WITHIN):
            self._write(stored, Failed("The request was too old when a leader saw it; check the clocks"))
        else:
            claim = Running("")
            self._write(stored, claim)
            self._jobs[stored.key] = _Job(Run(self._leader, request), claim, written=claim)
        return self._jobs.get(stored.key)

    def _advance(self, stored: StoredRequest, job: _Job) -> None:
        clock = self._leader.clock
        if isinstance(job.reply, Running) and clock() >= job.next_step:
            overdue = self._wall_clock() - stored.created > LONGEST_RUN
            job.reply = Failed(f"Gave up after an hour. {job.reply.progress}") if overdue else job.run.step()
            job.next_step = clock() + PAUSE
        if job.reply != job.written:
            self._write(stored, job.reply, claimed=True)
            job.written = job.reply
        if not isinstance(job.reply, Running):
            self._forget(stored.key)
            self._ended[stored.key] = clock()
        self.queue.add(stored.key, job.next_step - clock())

    def _write(self, stored: StoredRequest, reply: Reply, claimed: bool = False) -> None:
        if isinstance(reply, Succeeded):
            packed = pack(reply.result)
            reply = Succeeded(packed) if len(packed) <= _MAX_RESULT else _TOO_LARGE
        phase = _PHASES[type(reply)]
        patch = [{"op": "test", "path": "/status/runner", "value": self._runner}] if claimed else []
        status: Json = {
            "op": "add",
            "path": "/status",
            "value": dump(RequestStatus(phase, self._runner, **msgspec.to_builtins(reply))),
        }
        proof = Unchanged(stored.key, None if claimed else stored.version)
        self._leader.writer.patch(f"{self._path(stored)}/status", [*patch, status], proof)

    def _sweep(self, stored: StoredRequest) -> None:
        now = self._leader.clock()
        due = self._ended.setdefault(stored.key, now) + KEEP_ANSWER
        if now < due:
            self.queue.add(stored.key, due - now)
            return
        self._leader.writer.delete(self._path(stored), Unchanged(stored.key))

    def _forget(self, uid: str) -> None:
        self._ended.pop(uid, None)
        if job := self._jobs.pop(uid, None):
            job.run.close()

    def _path(self, stored: StoredRequest) -> str:
        return paths.named(self._resource.path, stored.name)
