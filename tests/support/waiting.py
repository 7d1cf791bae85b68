"""Waiting for conditions."""

import inspect
import time

_USUAL_INTERVAL, _LONGEST_PAUSE = 0.1, 2.0


def eventually(check, *, timeout=90, interval=_USUAL_INTERVAL):
    """Return the first true result of `check`.

    A check may also use `assert`, for a better message; it must then end by returning something true.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        began = time.monotonic()
        late = began > deadline
        try:
            result = check()
        except AssertionError:
            if late:
                raise
        else:
            if result:
                return result
            if late:
                raise AssertionError(f"still {result!r} after {timeout} s: {_describe(check)}")
        # A costly check leaves the processor to what it waits for, unless it is to catch a moment.
        for_others = min(2 * (time.monotonic() - began), _LONGEST_PAUSE) if interval >= _USUAL_INTERVAL else 0
        time.sleep(max(interval, for_others))


def throughout(check, *, seconds, interval=0.1):
    """Assert that `check` stays true, for showing that something does not happen."""
    __tracebackhide__ = True
    deadline = time.monotonic() + seconds
    while True:
        assert check(), f"did not stay true for {seconds} s: {_describe(check)}"
        if time.monotonic() > deadline:
            return
        time.sleep(interval)


def _describe(check):
    return inspect.getsource(check).strip() if inspect.isfunction(check) else repr(check)
