"""Many tasks on a few threads. A task is a generator, which yields when it must wait and holds no thread meanwhile."""

import time
from collections.abc import Callable, Generator
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from kuryr_pool.runtime.queue import Clock, WorkQueue

T = TypeVar("T")

Wake = Callable[[], None]  # has the task take its next step soon; any thread may call it
Steps = Generator[float, None, T]  # each yields the most seconds until the next, which may come sooner for no reason


class _Task(Generic[T]):
    def __init__(self, begin: Callable[[Wake], Steps[T]], queue: WorkQueue["_Task[Any]"]) -> None:
        self.result: Future[T] = Future()
        self._queue = queue
        self._steps = begin(self.wake)
        self.result.add_done_callback(lambda result: self.wake() if result.cancelled() else None)

    def wake(self) -> None:
        self._queue.add(self)

    def step(self) -> None:
        if self.result.done():
            self._steps.close()
            return
        try:
            self._queue.add(self, next(self._steps))
        except StopIteration as end:
            if self.result.set_running_or_notify_cancel():
                self.result.set_result(end.value)
        except Exception as error:
            if self.result.set_running_or_notify_cancel():
                self.result.set_exception(error)


class Tasks:
    """Each step may run on another thread, so a task must hold no lock when it yields."""

    def __init__(self, name: str, threads: int, clock: Clock = time.monotonic) -> None:
        self.queue: WorkQueue[_Task[Any]] = WorkQueue(name, _Task.step, workers=threads, clock=clock)

    def submit(self, begin: Callable[[Wake], Steps[T]]) -> Future[T]:
        """If the future is cancelled, the task ends where it waits: a step that has begun is finished."""
        task = _Task(begin, self.queue)
        task.wake()
        return task.result

    def call(self, function: Callable[[], T]) -> Future[T]:
        return self.submit(lambda _: in_one_step(function))


def in_one_step(function: Callable[[], T]) -> Steps[T]:
    yield from ()
    return function()
