"""Read the API server's JSON, which may be nested ten times deeper than Python can follow."""

import json
import re
from typing import Any

_DEEPEST = 100  # far below anything that we read
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]|\\.)*+"|[][{}]')


def decode(data: bytes) -> Any:
    """Raises ValueError. What lies too deep becomes null, so that one object cannot spoil a whole list or watch."""
    try:
        return json.loads(data)
    except RecursionError:
        return json.loads(_pruned(data))


def _pruned(data: bytes) -> bytes:
    kept, start, depth = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(data):
        if token[0] in b"[{":
            depth += 1
            if depth == _DEEPEST:
                kept += [data[start : token.start()], b"null"]
        elif token[0] in b"]}":
            if depth == _DEEPEST:
                start = token.end()
            depth -= 1
    if depth:
        raise ValueError("the JSON is cut short")
    return b"".join([*kept, data[start:]])
