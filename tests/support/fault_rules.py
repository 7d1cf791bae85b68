"""Faults to put between a client and a server, for the stand-ins and for the proxy alike.

An effect is a function of `work`, which performs the call and returns its Answer. The effect decides whether and when
the work is done, and what the caller hears of it.
"""

import json
import re
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

FOREVER = float("inf")


@dataclass(frozen=True)
class Answer:
    status: int
    body: Any = None  # a JSON document, or bytes to send as they are
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def data(self):
        if self.body is None or isinstance(self.body, bytes):
            return self.body or b""
        return json.dumps(self.body).encode()


@dataclass
class Call:
    method: str
    path: str
    query: Mapping[str, list[str]]
    body: Any
    status: int | None = None  # what the caller heard

    def __str__(self):
        return f"{self.method} {self.path}"


class ReplyLostError(Exception):
    """The connection ended with no answer."""


class Crash(BaseException):
    """The caller's process died. No `except Exception` gets to tidy up after it."""


@dataclass
class Rule:
    pattern: re.Pattern
    effect: Callable
    times: float
    when: Callable[[Call], bool]
    hits: int = 0

    def lift(self):
        self.times = 0


class Faults:
    """The faults in force, and a log of every call."""

    def __init__(self):
        self.calls = []
        self._rules = []
        self._lock = threading.Lock()

    def on(self, pattern, effect, times=1, when=lambda call: True):
        """Apply an effect to the next calls that match a regular expression such as `PUT /trunks/.*`."""
        rule = Rule(re.compile(pattern), effect, times, when)
        with self._lock:
            self._rules.append(rule)
        return rule

    def lift_all(self):
        with self._lock:
            self._rules.clear()

    def seen(self, pattern=".*"):
        return [call for call in self.calls if re.fullmatch(pattern, str(call))]

    def run(self, call, work):
        with self._lock:
            self.calls.append(call)
            due = (rule for rule in self._rules if rule.hits < rule.times and rule.pattern.fullmatch(str(call)))
            rule = next((rule for rule in due if rule.when(call)), None)
            if rule:
                rule.hits += 1
        answer = rule.effect(work) if rule else work()
        call.status = answer.status
        return answer


GATEWAY_TIMEOUT = Answer(504, b"<html><h1>504 Gateway Time-out</h1></html>", {"Content-Type": "text/html"})


def refuse(status, kind="ServiceUnavailable", retry_after=None):
    """Answer with an error, in a body that the clients of Neutron, Keystone and Kubernetes all read, and do no work."""
    body = {"NeutronError": {"type": kind, "message": kind, "detail": ""}, "message": kind, "code": status}
    if kind != "HTTPNotFound":  # that one is the web server's
        body["error"] = {"code": status}
    return lambda work: Answer(status, body, {"Retry-After": str(retry_after)} if retry_after else {})


def unreachable(work):
    raise ReplyLostError


def lose_reply(work):
    work()
    raise ReplyLostError


def time_out_at_the_gateway(work):
    work()
    return GATEWAY_TIMEOUT


def crash_before(work):
    raise Crash


def crash_after(work):
    work()
    raise Crash


def delay(seconds, sleep=time.sleep):
    return before(lambda: sleep(seconds))


def before(action):
    """Let something happen while the request is on its way."""

    def effect(work):
        action()
        return work()

    return effect


def after(action):
    """Let something happen while the answer is on its way."""

    def effect(work):
        answer = work()
        action()
        return answer

    return effect


class Late:
    """The caller gives up on the call, or dies, and the server does the work when `commit` is called."""

    def __init__(self, outcome=unreachable):
        self._outcome = outcome
        self._pending = []

    def __call__(self, work):
        self._pending.append(work)
        return self._outcome(lambda: None)

    def commit(self):
        pending, self._pending = self._pending, []
        return [work() for work in pending]
