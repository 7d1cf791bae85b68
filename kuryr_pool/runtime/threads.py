"""What a program sets up before it starts threads."""

import ctypes
import logging
import os
import threading

LOG = logging.getLogger(__name__)

EXIT_DEAD_THREAD = 1
_M_ARENA_MAX = -8


def share_one_heap() -> None:
    """glibc gives threads heaps of their own, which takes memory and gains nothing under Python's lock."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)


def exit_when_one_dies() -> None:
    """End the process, for its supervisor to restart, when an exception ends any thread."""
    threading.excepthook = _exit


def _exit(death: threading.ExceptHookArgs) -> None:
    try:
        name = death.thread.name if death.thread else "unknown"
        LOG.critical("Exiting, as the thread %s has died", name, exc_info=death.exc_value)
    finally:
        os._exit(EXIT_DEAD_THREAD)  # An orderly stop could wait for the dead thread, or for a lock that it held.
