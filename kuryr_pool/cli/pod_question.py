"""The way to the controller for someone who has none of our roles, and may only read a pod."""

import time
from collections.abc import Iterator
from http import HTTPStatus

from kuryr_pool.cli.errors import CommandError, UnreachableError
from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient, KubeError
from kuryr_pool.management.protocol import unpack
from kuryr_pool.model import API_VERSION
from kuryr_pool.model.pod_question import QUESTION_POLICY, AnswerSpec, QuestionSpec, question_name
from kuryr_pool.model.reading import FormatError, Json
from kuryr_pool.model.stored import dump, load

_FIRST_POLL, _SLOWEST_POLL = 0.05, 0.5
_NEEDS_ROLE = "you need the ClusterRole kuryr-pool-viewer"


def question_about(subject: str) -> QuestionSpec | None:
    """None unless it is NAMESPACE/POD."""
    namespace, _, pod = subject.lower().partition("/")
    spec = QuestionSpec.about(namespace, pod)
    try:
        dump(spec)  # checks it
    except FormatError:
        return None
    return spec


def ask(kube: KubeClient, spec: QuestionSpec, patience: float) -> Json:
    """Return the result. The leader deletes both the question and the answer."""
    try:
        metadata = {"name": question_name(_who_am_i(kube))}
        question = {"apiVersion": API_VERSION, "kind": "PodQuestion", "metadata": metadata, "spec": dump(spec)}
        submitted = False
        for _ in _polls(patience):
            submitted = submitted or _submit(kube, question)
            if submitted and (found := kube.find(paths.named(paths.POD_ANSWERS, spec.answer))):
                return _result(load(found["spec"], AnswerSpec, "the answer"))
    except KubeError as error:
        if error.status not in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
            raise UnreachableError(f"Cannot reach the controller: {error}") from None
        if QUESTION_POLICY in str(error):
            raise UnreachableError(f"You may not get the pod {spec.namespace}/{spec.pod}, so {_NEEDS_ROLE}") from None
        raise UnreachableError(f"This cluster takes no question from you, so {_NEEDS_ROLE} ({error})") from None
    raise UnreachableError(f"No leading controller has answered in {patience:g} s: tell the cluster's operators")


def _result(answer: AnswerSpec) -> Json:
    if answer.result is None:
        raise CommandError(answer.error)
    return unpack(answer.result)


def _who_am_i(kube: KubeClient) -> str:
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    return str(kube.request("POST", paths.SELF_REVIEWS, review)["status"]["userInfo"]["username"])


def _submit(kube: KubeClient, question: Json) -> bool:
    """False while this user's last question still stands."""
    try:
        kube.request("POST", paths.POD_QUESTIONS, question)
    except KubeError as error:
        if error.status != HTTPStatus.CONFLICT:
            raise
        return False
    return True


def _polls(patience: float) -> Iterator[None]:
    deadline, pause = time.monotonic() + patience, _FIRST_POLL
    while time.monotonic() < deadline:
        yield
        time.sleep(pause)
        pause = min(1.5 * pause, _SLOWEST_POLL)
