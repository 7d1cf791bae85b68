"""A program that has lost a thread must not live on as if it worked."""

import logging
import os
import threading

LOG = logging.getLogger(__name__)

EXIT_DEAD_THREAD = 1


def exit_when_one_dies() -> None:
    """End the process, for its supervisor to restart, when an exception ends any thread."""
    threading.excepthook = _exit


def _exit(death: threading.ExceptHookArgs) -> None:
    try:
        name = death.thread.name if death.thread else "unknown"
        LOG.critical("Exiting, as the thread %s has died", name, exc_info=death.exc_value)
    finally:
        os._exit(EXIT_DEAD_THREAD)  # An orderly stop could wait for the dead thread, or for a lock that it held.
