"""The life of a long-running program: read the configuration, start, wait for a signal, stop."""

import gc
import logging
import signal
import sys
from collections.abc import Callable
from typing import Protocol

from oslo_log import log as oslo_log

from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.config.loading import load
from kuryr_pool.config.settings import Settings

LOG = logging.getLogger(__name__)

_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
EXIT_BAD_CONFIGURATION = 2


class Program(Protocol):
    def start(self) -> None:
        """Start the program's threads and return. Raises ConfigError."""

    def reload(self, settings: Settings) -> None:
        """Apply what can change without a restart. Raises ConfigError, and then changes nothing."""

    def stop(self) -> None: ...


def run(name: str, build: Callable[[Settings], Program]) -> int:
    """Run a program until SIGTERM or SIGINT, and return its exit status.

    Every thread inherits a mask that blocks these signals and SIGHUP, and so does a child process.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    try:
        loaded = load(name, sys.argv[1:])
        # eventlet is not monkey-patched in, so its fix for logging locks would only do harm.
        oslo_log.setup(loaded.conf, name, fix_eventlet=False)
        for warning in loaded.warnings:
            LOG.warning("%s", warning)
        program = build(loaded.settings)
        program.start()
    except ConfigError as error:
        print(f"{name}: {error}", file=sys.stderr)
        return EXIT_BAD_CONFIGURATION
    gc.freeze()  # a full collection over the imported modules would stall a pod for tens of milliseconds
    while signal.sigwait(_SIGNALS) == signal.SIGHUP:
        try:
            program.reload(load(name, sys.argv[1:]).settings)
        except ConfigError as error:
            LOG.error("Keeping the running configuration: %s", error)
    LOG.info("Stopping")
    program.stop()
    return 0
