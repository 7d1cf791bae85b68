"""What the declarations of all stored formats share. msgspec reads, checks and writes them."""

import json
from typing import Annotated, TypeVar

import msgspec

from kuryr_pool.model.reading import MAC, NEUTRON_ID, FormatError, Json, NewerFormatError

T = TypeVar("T")

# The lengths are there because `$` lets a final newline pass.
NeutronId = Annotated[str, msgspec.Meta(pattern=f"^{NEUTRON_ID.pattern}$", max_length=36)]
Mac = Annotated[str, msgspec.Meta(pattern=f"^{MAC.pattern}$", max_length=17)]


class Stored(msgspec.Struct, rename="camel", omit_defaults=True):
    """A field at its default is not written. An unknown field is ignored, so that a later release can add one."""


class Versioned(Stored):
    version: int


def load(value: object, kind: type[T], what: str) -> T:
    """Check parsed JSON against a declaration. Raises FormatError."""
    try:
        return msgspec.convert(value, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise FormatError(f"{what} is malformed: {error}") from None


def load_version(value: object, kind: type[T], supported: int, what: str) -> T:
    """The version is checked first, since another may have any shape. Raises FormatError or NewerFormatError."""
    version = load(value, Versioned, what).version
    if version != supported:
        error = NewerFormatError if version > supported else FormatError
        raise error(f"{what} has format version {version}; this release reads version {supported}")
    return load(value, kind, what)


def dump(stored: Stored) -> Json:
    """Raises FormatError for what `load` would refuse."""
    document: Json = msgspec.to_builtins(stored)
    load(document, type(stored), "what is to be written")
    return document


def from_text(text: str | bytes, what: str) -> Json:
    """Raises FormatError."""
    try:
        # Not msgspec's parser, which refuses the escapes that stand for a path's undecodable bytes.
        return msgspec.convert(json.loads(text), Json)
    except (msgspec.ValidationError, ValueError, RecursionError):
        raise FormatError(f"{what} is not a JSON object") from None


def to_text(stored: Stored) -> str:
    return json.dumps(dump(stored), separators=(",", ":"))
