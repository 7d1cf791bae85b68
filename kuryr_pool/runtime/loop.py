"""One thread for work that waits on many connections at once."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_HELPERS = 2  # threads for blocking calls, through asyncio.to_thread


class LoopThread:
    """Runs one coroutine, and the tasks that it starts, until it is stopped. It runs once."""

    def __init__(self, name: str, main: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._main = main
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._stopping = asyncio.Event()
        self._loop: asyncio.AbstractEventLoop | None = None

    def start(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(ThreadPoolExecutor(_HELPERS, self._thread.name))
        self._thread.start()

    def stop(self, patience: float = 1.0) -> None:
        self.call(self._stopping.set)
        self._thread.join(patience)

    def call(self, function: Callable[..., object], *arguments: object) -> None:
        """Have the loop's thread run a function. Returns at once, and does nothing unless the loop runs."""
        if self._loop:
            with contextlib.suppress(RuntimeError):
                self._loop.call_soon_threadsafe(function, *arguments)

    def _run(self) -> None:
        loop = self._loop
        assert loop is not None
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(self._until_stopped())

    async def _until_stopped(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            main = tasks.create_task(self._main())
            await self._stopping.wait()
            main.cancel()
