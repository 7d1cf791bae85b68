"""The direct call's protocol: one JSON object a line, on a TLS connection that stays open."""

from typing import TypeVar

from kuryr_pool.model import API_GROUP
from kuryr_pool.model.stored import Stored, Versioned, from_text, load, load_version, to_text

VERSION = 1
ADDRESS_ANNOTATION = f"{API_GROUP}/direct-call"  # on the Lease, as HOST:PORT
AUDIENCE = API_GROUP  # so the token is worth nothing at the API server
SERVER_NAME = "kuryr-controller"
MAX_LINE = 64 * 1024
MAX_QUESTIONS = 1024  # unanswered, from one node; beyond that, the oldest is forgotten
SESSION_SECONDS = 300.0  # then the controller hangs up, and the daemon must show a valid token again
GREETING_SECONDS = 10.0


L = TypeVar("L", bound=Stored)


class Greeting(Versioned):
    """The daemon's first line."""

    token: str


class Welcome(Stored):
    """The controller's first line, with one of these."""

    node: str | None = None
    refused: str | None = None


class Question(Stored):
    pod: str  # its UID


class Answer(Stored):
    """Answers come in any order, or never."""

    pod: str
    vifs: str  # the annotation


def dump_line(line: Stored) -> bytes:
    return to_text(line).encode() + b"\n"


def parse_line(line: bytes, kind: type[L]) -> L:
    """Raises FormatError."""
    document = from_text(line, "a line")
    if issubclass(kind, Versioned):
        return load_version(document, kind, VERSION, "the greeting")
    return load(document, kind, "a line")
