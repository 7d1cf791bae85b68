import itertools
import math
import threading

import pytest

from kuryr_pool.kube.client import KubeError
from kuryr_pool.runtime.queue import WorkQueue


class Bench:
    """A queue on a virtual clock. `script[key]` lists what the key's next runs do."""

    def __init__(self):
        self.now = 0.0
        self.runs = []
        self.script = {}
        self.queue = WorkQueue("test", self._reconcile, expected=(KubeError,), backoff=(1, 8), clock=lambda: self.now)

    def _reconcile(self, key):
        self.runs.append((self.now, key))
        if self.script.get(key):
            self.script[key].pop(0)()

    def run(self, until=math.inf):
        while (due := self.queue.next_due()) < math.inf and due <= until:
            self.now = max(self.now, due)
            assert self.queue.run_due()
        return self.runs


@pytest.fixture
def bench():
    return Bench()


def fail(retry_after=0.0):
    raise KubeError("down", retry_after=retry_after)


def test_duplicates_merge_and_the_earliest_time_wins(bench):
    for key, delay in (("a", 30), ("b", 10), ("a", 5), ("b", 20), ("c", 0), ("c", 0)):
        bench.queue.add(key, delay)
    assert bench.run() == [(0, "c"), (5, "a"), (10, "b")]


def test_a_key_added_while_it_runs_runs_again_afterwards(bench):
    def add_again():
        bench.queue.add("a")
        assert not bench.queue.run_due()
        bench.runs.append("done")

    bench.script["a"] = [add_again]
    bench.queue.add("a")
    assert bench.run() == [(0, "a"), "done", (0, "a")]


def test_an_urgent_key_passes_those_that_are_due(bench):
    for key in "abcd":
        bench.queue.add(key)
    bench.queue.run_due()
    bench.queue.add("d", urgent=True)
    assert [key for _, key in bench.run()] == list("adbc")


def test_urgent_keys_keep_their_order_so_that_none_starves(bench):
    bench.script["a"] = [lambda: bench.queue.add("a", urgent=True)] * 2
    bench.queue.add("idle")
    for key in "abc":
        bench.queue.add(key, urgent=True)
    assert [key for _, key in bench.run()] == [*"abcaa", "idle"]


def test_failures_back_off_to_a_cap_and_a_success_starts_afresh(bench):
    bench.script["a"] = [fail] * 6 + [lambda: bench.queue.add("a"), fail]
    bench.queue.add("a")
    pauses = [later - earlier for (earlier, _), (later, _) in itertools.pairwise(bench.run())]
    for pause, longest in zip(pauses, [1, 2, 4, 8, 8, 8, 0, 1], strict=True):
        assert 0.75 * longest <= pause <= longest


def test_a_servers_retry_after_outlasts_further_adds_and_delays_no_other_key(bench):
    bench.script["a"] = [lambda: fail(retry_after=30)]
    bench.queue.add("a")
    bench.run(until=0)
    bench.queue.add("a", urgent=True)
    bench.queue.add("b")
    assert bench.run() == [(0, "a"), (0, "b"), (30, "a")]


def test_retry_now_ends_a_back_off(bench):
    bench.script["a"] = [lambda: fail(retry_after=30)]
    bench.queue.add("a")
    bench.run(until=0)
    bench.queue.retry_now("a")
    assert bench.run() == [(0, "a"), (0, "a")]


def test_only_an_unexpected_error_is_logged_with_its_traceback(bench, caplog):
    bench.script["a"] = [fail, lambda: 1 / 0]
    bench.queue.add("a")
    assert len(bench.run()) == 3
    assert [bool(record.exc_info) for record in caplog.records] == [False, True]


def test_a_key_that_is_brought_forward_again_and_again_runs_once(bench):
    bench.queue.add("other", 2000)
    for delay in range(1000, 0, -1):
        bench.queue.add("a", delay)
    assert bench.run() == [(1, "a"), (2000, "other")]


def test_a_reconcile_that_never_returns_fails_liveness():
    now, entered, leave = [0.0], threading.Event(), threading.Event()
    queue = WorkQueue("test", lambda key: (entered.set(), leave.wait()), clock=lambda: now[0])
    queue.add("a")
    queue.start()
    assert entered.wait(10)
    assert queue.alive
    now[0] = 3600
    assert not queue.alive
    leave.set()
    queue.stop(patience=10)


def test_workers_run_different_keys_side_by_side_and_end_on_stop():
    meeting = threading.Barrier(4)
    queue = WorkQueue("sides", lambda key: meeting.wait(10), workers=3)
    queue.start()
    for key in "abc":
        queue.add(key, 0.01)
    meeting.wait(10)
    queue.stop(patience=10)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("sides")]


def test_a_delay_of_centuries_does_not_end_the_worker():
    ran = threading.Event()
    queue = WorkQueue("patient", lambda key: ran.set())
    queue.add("never", 1e12)
    queue.start()
    queue.add("soon", 0.05)
    assert ran.wait(10)
    queue.stop(patience=10)
