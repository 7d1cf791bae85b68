"""The daemon's two kinds of failure, apart from the kernel's OSError."""

from enum import IntEnum


class NodeError(Exception):
    """The node cannot do its part just now. No port is to blame, so replacing one would not help."""


class Code(IntEnum):
    """The error codes of the CNI specification, and ours from 100 on."""

    INCOMPATIBLE_VERSION = 1
    UNKNOWN_CONTAINER = 3
    BAD_VARIABLE = 4
    IO_FAILURE = 5
    UNDECODABLE = 6
    BAD_CONFIGURATION = 7
    TRY_AGAIN = 11
    UNAVAILABLE = 50
    CHECK_FAILED = 100
    INTERNAL = 999


class CniError(Exception):
    """A refusal that the container runtime shows in the pod's events."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code


class UnprovenError(NodeError):
    """Something is in the way that cannot be shown to be ours and unused, so it is left alone."""
