"""The direct call's protocol: one JSON object a line, on a TLS connection that stays open.

daemon: {"version": 1, "token": TOKEN}      controller: {"node": NAME} or {"refused": WHY}
daemon: {"pod": UID}                        controller, in any order, or never: {"pod": UID, "vifs": ANNOTATION}
"""

import json

from kuryr_pool.model import API_GROUP
from kuryr_pool.model.reading import FormatError, Json, table

VERSION = 1
ADDRESS_ANNOTATION = f"{API_GROUP}/direct-call"  # on the Lease, as HOST:PORT
AUDIENCE = API_GROUP  # so the token is worth nothing at the API server
SERVER_NAME = "kuryr-controller"
MAX_LINE = 64 * 1024
MAX_QUESTIONS = 1024  # unanswered, from one node; beyond that, the oldest is forgotten
SESSION_SECONDS = 300.0  # then the controller hangs up, and the daemon must show a valid token again
GREETING_SECONDS = 10.0


def dump_line(**fields: object) -> bytes:
    return json.dumps(fields, separators=(",", ":")).encode() + b"\n"


def parse_line(line: bytes) -> Json:
    """Raises FormatError."""
    try:
        return table(json.loads(line))
    except (ValueError, RecursionError):
        raise FormatError("a line is not a JSON object") from None
