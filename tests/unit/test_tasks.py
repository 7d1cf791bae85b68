"""Tasks that wait without a thread, and the server that answers from them."""

import contextlib
import queue
import socket
import threading
from concurrent.futures import Future
from http import HTTPStatus

import pytest

from kuryr_pool.runtime.server import Reply, Server, Site, deferred
from kuryr_pool.runtime.tasks import Tasks
from tests.support.waiting import eventually

LIMIT = 1 << 20


@pytest.fixture
def tasks():
    tasks = Tasks("test", threads=1)
    tasks.queue.start()
    yield tasks
    tasks.queue.stop()


def test_many_tasks_wait_on_one_thread_and_each_goes_on_when_woken(tasks):
    wakes, may_end = {}, set()

    def task(number, wake):
        wakes[number] = wake
        while number not in may_end:
            yield 3600
        return number

    results = [tasks.submit(lambda wake, number=number: task(number, wake)) for number in range(100)]
    eventually(lambda: len(wakes) == 100)
    may_end.add(7)
    wakes[7]()

    assert results[7].result(10) == 7
    assert sum(result.done() for result in results) == 1


def test_a_wake_during_a_step_is_not_lost_and_one_after_the_end_does_nothing(tasks):
    def task(wake):
        wake()
        yield 3600
        wake()
        return "done"

    assert tasks.submit(task).result(10) == "done"
    assert tasks.call(lambda: "next").result(10) == "next"


def test_a_task_goes_on_by_itself_when_its_time_is_up_and_its_error_reaches_the_caller(tasks):
    def task(_):
        yield 0.01
        raise KeyError("late")

    with pytest.raises(KeyError, match="late"):
        tasks.submit(task).result(10)


def test_a_task_that_is_cancelled_before_its_turn_never_runs(tasks):
    gate, ran = threading.Event(), []
    tasks.call(gate.wait)
    assert tasks.call(lambda: ran.append("cancelled")).cancel()
    gate.set()

    tasks.call(lambda: ran.append("next")).result(10)
    assert ran == ["next"]


def test_a_task_that_is_cancelled_while_it_waits_ends_at_once(tasks):
    waits, ended = threading.Event(), threading.Event()

    def task(_):
        try:
            waits.set()
            yield 3600
        finally:
            ended.set()

    result = tasks.submit(task)
    assert waits.wait(10)

    assert result.cancel()
    assert ended.wait(10)


def test_large_requests_are_taken_in_one_by_one_and_small_ones_pass_them():
    begun = queue.Queue()

    def begin(method, path, body):
        begun.put((len(body), reply := Future()))
        return reply

    def send(size):
        client = cleanup.enter_context(socket.create_connection(listener.getsockname(), timeout=20))
        client.sendall(b"POST / HTTP/1.0\r\nContent-Length: %d\r\n\r\n" % size)
        threading.Thread(target=client.sendall, args=(bytes(size),)).start()
        return client

    with contextlib.ExitStack() as cleanup:
        server = Server([Site(listener := socket.create_server(("127.0.0.1", 0)), deferred(begin, LIMIT))])
        server.start()
        cleanup.callback(server.stop)
        clients = [send(LIMIT) for _ in range(20)]
        for _ in clients:
            size, large = begun.get(timeout=20)
            small_client = send(100)
            small_size, small = begun.get(timeout=20)
            small.set_result(Reply(HTTPStatus.OK, b"small"))
            assert small_client.makefile("rb").read().endswith(b"small")
            assert (size, small_size, begun.qsize()) == (LIMIT, 100, 0)
            large.set_result(Reply(HTTPStatus.OK, b"large"))
        assert all(client.makefile("rb").read().endswith(b"large") for client in clients)
