"""The life of a long-running program: read the configuration, start, wait for a signal, stop."""

import functools
import gc
import logging
import signal
import sys
from collections.abc import Callable
from typing import Protocol

from kuryr_pool import __version__
from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.config.loading import Loaded, load
from kuryr_pool.config.settings import Settings
from kuryr_pool.model.trouble import NotYetError
from kuryr_pool.runtime import logs

LOG = logging.getLogger(__name__)

_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
_RETRY_START_AFTER = 3.0
EXIT_BAD_CONFIGURATION = 2


class Program(Protocol):
    def start(self) -> None:
        """Start the program's threads and return. Raises ConfigError, or NotYetError to be called again."""

    def reload(self, settings: Settings) -> None:
        """Apply what can change without a restart. Raises ConfigError, and then changes nothing."""

    def stop(self) -> None: ...


def run(name: str, build: Callable[[Settings], Program], *, logs_in: bool = True) -> int:
    """Run a program until SIGTERM or SIGINT, and return its exit status.

    Every thread inherits a mask that blocks these signals and SIGHUP, and so does a child process.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    read = functools.partial(load, name, sys.argv[1:], logs_in=logs_in)
    try:
        loaded = read()
    except ConfigError as error:
        return _refuse(name, str(error))
    try:
        logs.set_up(loaded.conf, name)
        LOG.info("Starting %s %s", name, __version__)
        for warning in loaded.warnings:
            LOG.warning("%s", warning)
        program = build(loaded.settings)
        started = _start(read, program)
    except ConfigError as error:
        return _refuse(name, loaded.files.locate(error))
    gc.freeze()  # a full collection over the imported modules would stall a pod for tens of milliseconds
    while started and signal.sigwait(_SIGNALS) == signal.SIGHUP:
        _reload(read, program)
    LOG.info("Stopping")
    program.stop()
    return 0


def _refuse(name: str, cause: str) -> int:
    print(f"{name}: {' '.join(cause.splitlines())}", file=sys.stderr)
    return EXIT_BAD_CONFIGURATION


def _start(read: Callable[[], Loaded], program: Program) -> bool:
    """Return False if it is told to stop before it could start."""
    obstacle = None
    while True:
        try:
            program.start()
            return True
        except ConfigError:
            if obstacle is not None:  # it has been running
                program.stop()
            raise
        except NotYetError as error:
            obstacle = str(error)
        LOG.warning("Waiting to start: %s", obstacle)
        if received := signal.sigtimedwait(_SIGNALS, _RETRY_START_AFTER):
            if received.si_signo != signal.SIGHUP:
                return False
            _reload(read, program)


def _reload(read: Callable[[], Loaded], program: Program) -> None:
    loaded = None
    try:
        loaded = read()
        for warning in loaded.warnings:
            LOG.warning("%s", warning)
        program.reload(loaded.settings)
        return
    except ConfigError as error:
        cause = loaded.files.locate(error) if loaded else str(error)
    LOG.error("Keeping the running configuration: %s", cause)
