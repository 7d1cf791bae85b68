"""Answer PodQuestions, which anyone may ask. One thread takes them in turn at a fixed pace, however many there are."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from http import HTTPStatus
from typing import Any

from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeError
from kuryr_pool.kube.informer import Informer
from kuryr_pool.kube.writer import Unchanged
from kuryr_pool.management.explain_own import explain_own
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.protocol import Failed, Steps, Succeeded, pack
from kuryr_pool.management.stored_requests import START_WITHIN
from kuryr_pool.model import API_VERSION
from kuryr_pool.model.pod_question import QUESTION_POLICY, AnswerSpec, QuestionSpec
from kuryr_pool.model.reading import FormatError, Json
from kuryr_pool.model.stored import dump, load
from kuryr_pool.model.trouble import NotYetError, TroubleError
from kuryr_pool.runtime.queue import WorkQueue

LOG = logging.getLogger(__name__)

PACE = 0.1  # between steps, of which a question takes one or a few
KEEP_ANSWER = 30.0
POLICY_SETTLES = 5.0  # API servers take a moment to enforce a new policy
_TURN = "turn"
_UNGUARDED = Failed(
    f"Nothing has checked that you may read that pod: the admission policy {QUESTION_POLICY} is missing, unbound, or "
    "only seconds old. Ask again, then tell the cluster's operators"
)
_FAULT = Failed("The controller cannot answer now; its log says why")


@dataclass(frozen=True)
class _Object:
    key: str  # its UID
    name: str

    @classmethod
    def from_json(cls, document: Json) -> "_Object":
        return cls(document["metadata"]["uid"], document["metadata"]["name"])


@dataclass(frozen=True)
class _Question:
    key: str  # its UID
    name: str
    place: int  # in the line
    created: float
    spec: QuestionSpec | None  # None if it is malformed

    @classmethod
    def from_json(cls, document: Json) -> "_Question":
        try:
            spec = load(document.get("spec"), QuestionSpec, "it")
        except FormatError:
            spec = None
        metadata = document["metadata"]
        return cls(metadata["uid"], metadata["name"], int(metadata["resourceVersion"]), _created(document), spec)


class QuestionServer:
    """A question is deleted once it is answered, which lets its author ask the next, at the end of the line."""

    def __init__(self, leader: Leader, errands: WorkQueue[Any], wall_clock: Callable[[], float]) -> None:
        """`errands` is the queue behind `leader.errand`, and is started and stopped with this."""
        self._leader = leader
        self._wall_clock = wall_clock
        self._steps: Steps[None] | None = None  # of the question whose turn it is
        self._next_step = 0.0
        self._ended: set[str] = set()  # until the watch shows them gone
        expected = (KubeError, NotYetError)
        self._turns = WorkQueue("question", self._step, expected=expected, clock=leader.clock)
        self._expiries = WorkQueue("answer", self._expire, expected=expected, clock=leader.clock)
        kube, settings = leader.kube, leader.settings.kubernetes
        self._questions = Informer(kube, settings, paths.POD_QUESTIONS, _Question.from_json, optional=True)
        self._answers = Informer(kube, settings, paths.POD_ANSWERS, _Object.from_json, optional=True)
        self._questions.subscribe(lambda *_: self._turns.add(_TURN))
        self._answers.subscribe(lambda _, new: self._expiries.add(new.key, KEEP_ANSWER) if new else None)
        self.queues = [self._turns, self._expiries, errands]
        self.informers: list[Informer[Any]] = [self._questions, self._answers]

    def start(self) -> None:
        for queue in self.queues:
            queue.start()
        for informer in self.informers:
            informer.start()

    def stop(self) -> None:
        for informer in self.informers:
            informer.stop()
        for queue in self.queues:
            queue.stop(patience=0)

    def _step(self, _: str) -> None:
        now = self._leader.clock()
        if now < self._next_step or not self._leader.serving:
            self._turns.add(_TURN, PACE)
            return
        steps, self._steps = self._steps or self._begin_next(), None  # After an error, the question begins anew.
        if steps:
            self._next_step = now + PACE
            if next(steps, None) is not None:
                self._steps = steps
            self._turns.add(_TURN, PACE)

    def _begin_next(self) -> Steps[None] | None:
        questions = self._questions.values()
        self._ended &= {one.key for one in questions}
        first = min((one for one in questions if one.key not in self._ended), key=lambda one: one.place, default=None)
        return self._serve(first) if first else None

    def _serve(self, question: _Question) -> Steps[None]:
        if question.spec and self._wall_clock() - question.created < START_WITHIN:
            reply = yield from self._reply(question.spec, question.created)
            self._store(question.spec.answer, reply)
        self._delete(paths.POD_QUESTIONS, question)
        self._ended.add(question.key)

    def _reply(self, spec: QuestionSpec, asked: float) -> Steps[Succeeded | Failed]:
        try:
            if not self._was_guarded(asked):
                return _UNGUARDED
            return (yield from explain_own(self._leader, spec.namespace, spec.pod))
        except (KubeError, TroubleError, NotYetError) as error:
            LOG.warning("Cannot explain pod %s/%s: %s", spec.namespace, spec.pod, error)
        except Exception:
            LOG.exception("Cannot explain pod %s/%s", spec.namespace, spec.pod)
        return _FAULT

    def _was_guarded(self, asked: float) -> bool:
        """We cannot see who asks. Only the policy can, so it must have been in force then, and still be."""
        policy, binding = (
            self._leader.kube.find(paths.named(collection, QUESTION_POLICY))
            for collection in (paths.ADMISSION_POLICIES, paths.ADMISSION_BINDINGS)
        )
        if not (policy and binding and "Deny" in binding.get("spec", {}).get("validationActions", ())):
            return False
        return asked >= max(_created(policy), _created(binding)) + POLICY_SETTLES

    def _store(self, name: str, reply: Succeeded | Failed) -> None:
        spec = AnswerSpec(result=pack(reply.result)) if isinstance(reply, Succeeded) else AnswerSpec(error=reply.error)
        answer = {"apiVersion": API_VERSION, "kind": "PodAnswer", "metadata": {"name": name}, "spec": dump(spec)}
        try:
            self._leader.writer.create(paths.POD_ANSWERS, answer)
        except KubeError as error:
            if error.status != HTTPStatus.CONFLICT:  # An earlier try has landed.
                raise

    def _expire(self, uid: str) -> None:
        if answer := self._answers.get(uid):
            self._delete(paths.POD_ANSWERS, answer)

    def _delete(self, collection: str, one: _Object | _Question) -> None:
        try:
            self._leader.writer.delete(paths.named(collection, one.name), Unchanged(one.key))
        except KubeError as error:
            if not error.outdated:
                raise


def _created(document: Json) -> float:
    return datetime.fromisoformat(document["metadata"]["creationTimestamp"]).timestamp()
