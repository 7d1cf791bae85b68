"""The server for PodQuestions, kept apart from all that serves operators."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from kuryr_pool.controller.leader import TermLeader
from kuryr_pool.controller.term import Term
from kuryr_pool.management.pod_questions import QuestionServer
from kuryr_pool.runtime.tasks import Tasks

T = TypeVar("T")


class _LeaderWithOwnErrands(TermLeader):
    """So that a slow cloud cannot fill the operators' threads with anyone's questions."""

    def __init__(self, term: Term) -> None:
        super().__init__(term)
        self.errands = Tasks("question-errand", 1, self.clock)

    def errand(self, question: Callable[[], T]) -> Future[T]:
        return self.errands.call(question)


def question_server(term: Term, wall_clock: Callable[[], float] = time.time) -> QuestionServer:
    leader = _LeaderWithOwnErrands(term)
    return QuestionServer(leader, leader.errands.queue, wall_clock)
