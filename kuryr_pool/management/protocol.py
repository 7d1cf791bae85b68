"""What the controller and the kuryr-pool command agree on. The command imports it, so it stays light.

A request is {"operation": NAME, "arguments": {...}}. It is answered by any number of {"progress": TEXT}
and then one {"result": {...}} or {"error": TEXT}.
"""

import base64
import json
import zlib
from collections.abc import Generator, Mapping
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from kuryr_pool.model.reading import FormatError, Json, NewerFormatError, table
from kuryr_pool.model.stored import load
from kuryr_pool.model.stored_request import RequestStatus

T = TypeVar("T")

ROUTE = "/v1/requests"
MAX_REQUEST = 64 * 1024
MAX_ORDER = 1000  # ports for one pool in one request
_NODES_A_STEP = 50

RUNNING, SUCCEEDED, FAILED = "Running", "Succeeded", "Failed"  # a ControllerRequest's phases

# An operation that takes time never sleeps. It yields what it waits for, and is resumed a moment later.
Steps = Generator[str, None, T]


@dataclass(frozen=True)
class Running:
    progress: str


@dataclass(frozen=True)
class Succeeded:
    result: object  # one of `results`


@dataclass(frozen=True)
class Failed:
    error: str


Reply = Running | Succeeded | Failed


class OperationError(Exception):
    """An operation was refused or has failed. The message is for the operator, and says what to do."""


def only_looks(operation: str, arguments: Mapping[str, object]) -> bool:
    """Whether a viewer may ask for it. A new operation, or a new option of audit, is for operators until named here."""
    match operation:
        case (
            "status"
            | "usage"
            | "explain"
            | "reach"
            | "pools.list"
            | "pools.show"
            | "ports.list"
            | "purge.plan"
            | "version"
        ):
            return True
        case "history" | "history.at":
            return True
        case "audit":
            return arguments.get("dry_run") is True or not any(arguments.values())
        case "migrate" | "pools.free":
            return arguments.get("dry_run") is True
        case _:  # doctor too, which makes a port to try its rights
            return False


def pause_after(nodes: int, progress: str) -> Steps[None]:
    """Wait before looking at so many nodes again: a large cluster's snapshot is too dear to take at every step."""
    for _ in range(1 + nodes // _NODES_A_STEP):
        yield progress


def phase_of(request: Json) -> str:
    """Empty until a leader takes the stored request. Raises FormatError."""
    phase = load(request.get("status") or {}, RequestStatus, "it").phase or ""
    if phase not in ("", RUNNING, SUCCEEDED, FAILED):
        raise NewerFormatError(f"this release has no phase {phase!r:.60}")
    return phase


def check_size(length: int) -> None:
    if length > MAX_REQUEST:
        raise FormatError(f"it is longer than {MAX_REQUEST} bytes")


def parse_body(body: bytes) -> Json:
    """Raises FormatError."""
    try:
        return table(json.loads(body.strip() or b"{}"))
    except (ValueError, RecursionError):
        raise FormatError("it is not a JSON object") from None


def pack(result: object) -> str:
    """A large cluster's results would not fit a Kubernetes object as they are."""
    return base64.b64encode(zlib.compress(msgspec.json.encode(result))).decode()


def unpack(packed: str) -> Json:
    return table(json.loads(zlib.decompress(base64.b64decode(packed))))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def some_of(names: list[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
