"""A queue of keys to reconcile, which merges duplicates and owns every retry."""

import heapq
import itertools
import logging
import math
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from kuryr_pool.runtime.failing import Failing

LOG = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)
Clock = Callable[[], float]

_STUCK_AFTER = 900.0  # far beyond any chain of time-outs in one reconcile
_LONGEST_WAIT = 86400.0  # a lock refuses a time-out of centuries, which an option may ask for


class WorkQueue(Generic[K]):
    """Runs `reconcile(key)` for each key added, never twice at once for one key.

    A key that is added while it runs is run again. A reconcile that raises is retried with a growing pause,
    which further adds do not shorten. `expected` errors are logged in one line, others with their traceback.
    Either start its threads, or call `run_due` by hand on a clock of your own.
    """

    def __init__(
        self,
        name: str,
        reconcile: Callable[[K], None],
        *,
        workers: int = 1,
        expected: tuple[type[Exception], ...] = (),
        backoff: tuple[float, float] = (0.1, 15.0),
        clock: Clock = time.monotonic,
    ) -> None:
        self.name = name
        self._reconcile = reconcile
        self._expected = expected
        self._first_pause, self._longest_pause = backoff
        self._clock = clock
        self._jitter = random.Random(name)
        self._changed = threading.Condition(threading.Lock())
        self._due: dict[K, float] = {}  # every key that is to run, and when
        self._timers: list[tuple[float, int, K]] = []  # entries that `_due` no longer matches are dead
        self._order = itertools.count()
        self._ready: deque[K] = deque()
        self._ready_first: deque[K] = deque()  # the urgent ones
        self._urgent: set[K] = set()
        self._running: dict[K, float] = {}
        self._failed: dict[K, tuple[float, float]] = {}  # the last pause, and when it ends
        self._failing: dict[K, Failing] = {}
        self._forgiven: set[K] = set()  # running keys whose failure would be for an old cause
        self._stopping = False
        self._threads = [
            threading.Thread(target=self._work, name=f"{name}-{number}", daemon=True) for number in range(workers)
        ]

    def add(self, key: K, delay: float = 0.0, *, urgent: bool = False) -> None:
        """Run the key after `delay` at the latest. An urgent one passes the others that are due."""
        with self._changed:
            if urgent and key not in self._urgent:
                self._urgent.add(key)
                if self._due.get(key) == -math.inf:
                    self._ready.remove(key)
                    self._ready_first.append(key)
            self._schedule(key, max(self._clock() + delay, self._failed.get(key, (0, -math.inf))[1]))

    def retry_now(self, key: K) -> None:
        """End a key's back-off, because what it failed for has changed."""
        with self._changed:
            self._failed.pop(key, None)
            if key in self._running:
                self._forgiven.add(key)
            self._schedule(key, self._clock())

    def failures(self) -> dict[K, Exception]:
        """The keys that keep failing. Each is tried again, so a failure ends with its cause."""
        with self._changed:
            return {key: cause for key, failing in self._failing.items() if (cause := failing.cause())}

    @property
    def alive(self) -> bool:
        with self._changed:
            stuck = any(self._clock() - began > _STUCK_AFTER for began in self._running.values())
        return not stuck and all(thread.is_alive() for thread in self._threads)

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self, patience: float = 1.0) -> None:
        """Start no more keys, and wait up to `patience` seconds for those that run."""
        with self._changed:
            self._stopping = True
            self._changed.notify_all()
        deadline = time.monotonic() + patience
        for thread in self._threads:
            if thread.is_alive():
                thread.join(max(0.0, deadline - time.monotonic()))

    def next_due(self) -> float:
        with self._changed:
            return min(self._due.values(), default=math.inf)

    def run_due(self) -> bool:
        """Reconcile one key on this thread, if one is due."""
        with self._changed:
            if not self._promote():
                return False
            key = self._take()
        self._run(key)
        return True

    def _schedule(self, key: K, when: float) -> None:
        if when < self._due.get(key, math.inf):
            self._due[key] = when
            if key not in self._running:
                self._set_timer(key, when)

    def _set_timer(self, key: K, when: float) -> None:
        if len(self._timers) > 4 * len(self._due) + 64:
            live = {timer[2]: timer for timer in self._timers if self._due.get(timer[2]) == timer[0]}
            self._timers = sorted(live.values())
        heapq.heappush(self._timers, (when, next(self._order), key))
        self._changed.notify()

    def _promote(self) -> bool:
        now = self._clock()
        while self._timers and self._timers[0][0] <= now:
            when, _, key = heapq.heappop(self._timers)
            if self._due.get(key) == when and key not in self._running:
                self._due[key] = -math.inf
                (self._ready_first if key in self._urgent else self._ready).append(key)
        return bool(self._ready_first or self._ready)

    def _take(self) -> K:
        key = (self._ready_first or self._ready).popleft()
        del self._due[key]
        self._urgent.discard(key)
        self._running[key] = self._clock()
        if self._ready_first or self._ready or self._timers:
            self._changed.notify()  # this thread may have been the only one that watched the timers
        return key

    def _work(self) -> None:
        while True:
            with self._changed:
                while not self._stopping and not self._promote():
                    self._changed.wait(min(self._timers[0][0] - self._clock(), _LONGEST_WAIT) if self._timers else None)
                if self._stopping:
                    return
                key = self._take()
            self._run(key)

    def _run(self, key: K) -> None:
        failure = None
        try:
            self._reconcile(key)
        except self._expected as error:
            failure = error
        except Exception as error:
            LOG.exception("%s %s failed", self.name, key)
            failure = error
        if isinstance(failure, self._expected):  # outside the handler, or oslo.log would repeat the error
            LOG.warning("%s %s: %s", self.name, key, failure)
        with self._changed:
            del self._running[key]
            if failure is None:
                self._failing.pop(key, None)
            else:
                self._failing.setdefault(key, Failing(clock=self._clock)).failed(failure)
            last_pause, _ = self._failed.pop(key, (0.0, 0.0))
            if key in self._forgiven:
                self._forgiven.remove(key)
            elif failure is not None:
                pause = min(max(2 * last_pause, self._first_pause), self._longest_pause)
                wait = max(pause * self._jitter.uniform(0.75, 1), getattr(failure, "retry_after", 0.0))
                self._due[key] = self._clock() + wait
                self._failed[key] = (pause, self._due[key])
            if key in self._due:
                self._set_timer(key, self._due[key])
