"""Tell a failure that lasts from one wrong answer."""

import time
from collections.abc import Callable


class Failing:
    """Any thread may use it. It has a cause once failures have spanned `lasting` seconds with no success between."""

    def __init__(self, lasting: float = 3.0, clock: Callable[[], float] = time.monotonic) -> None:
        self._lasting = lasting
        self._clock = clock
        self._run: tuple[float, float, Exception] | None = None  # the first failure's time, and the last failure

    def failed(self, error: Exception) -> None:
        now, run = self._clock(), self._run
        self._run = (run[0] if run else now), now, error

    def worked(self) -> None:
        self._run = None

    def cause(self) -> Exception | None:
        if (run := self._run) is None:
            return None
        first, last, error = run
        return error if last - first >= self._lasting else None
