"""Checked access to JSON documents, so that a wrong one fails at the edge with one kind of error."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

Json = dict[str, Any]
T = TypeVar("T")

NEUTRON_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
MAC = re.compile(r"[0-9a-f]{2}(:[0-9a-f]{2}){5}")


class FormatError(ValueError):
    """A document does not follow its format."""


class NewerFormatError(FormatError):
    """A later release wrote the document. Leave it as it is."""


def typed(value: object, kind: type[T], what: str) -> T:
    # Not isinstance: JSON's true must not pass for a number.
    if type(value) is not kind:
        raise FormatError(f"{what} must be of type {kind.__name__}")
    return value


def read(document: Json, key: str, kind: type[T], default: T | None = None) -> T:
    """Return one field. It is required unless there is a default."""
    value = document.get(key)
    if value is None and default is not None:
        return default
    return typed(value, kind, repr(key))


def read_each(document: Json, key: str, convert: Callable[[Any], T]) -> tuple[T, ...]:
    return tuple(convert(item) for item in read(document, key, list, []))


def read_table(document: Json, key: str, convert: Callable[[Any], T]) -> dict[str, T]:
    return {name: convert(item) for name, item in read(document, key, dict, {}).items()}


def text(value: object) -> str:
    return typed(value, str, "a value")


def table(value: object) -> Json:
    return typed(value, dict, "a value")


def neutron_id(value: object) -> str:
    if not NEUTRON_ID.fullmatch(text(value)):
        raise FormatError(f"{value!r:.60} is not a Neutron id")
    return text(value)


def ids_in(document: str) -> tuple[str, ...]:
    """Return whatever looks like a Neutron id, whichever version of whichever format holds it."""
    return tuple(match[0] for match in NEUTRON_ID.finditer(document))


def mac_address(value: object) -> str:
    if not MAC.fullmatch(text(value)):
        raise FormatError(f"{value!r:.60} is not a MAC address")
    return text(value)
