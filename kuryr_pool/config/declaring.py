"""Declare an option as a dataclass field, with the oslo.config option kept in its metadata."""

import dataclasses
import functools
import re
from collections.abc import Iterator
from typing import Any, TypeAlias, TypeVar

from oslo_config import cfg, types

T = TypeVar("T")
Converter: TypeAlias = "types.ConfigType[Any]"

_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32}|[0-9a-f]{64}")  # Neutron's, or Keystone's


class ConfigError(Exception):
    """The configuration cannot be used. The message is one line that names the option and the fix."""


class _Checked(types.String):
    """A string that is trimmed and put in lower case. Given `words`, it is one of them or empty."""

    def __init__(self, type_name: str, words: tuple[str, ...] = ()) -> None:
        super().__init__(quotes=True, type_name=type_name)
        self.words = words

    def __call__(self, value: object) -> str:
        word = super().__call__(str(value).strip()).lower()
        if word and self.words and word not in self.words:
            raise ValueError(f"use one of {', '.join(self.words)}")
        return word


class _Resource(types.String):
    """Something in the cloud, by its name or by its id."""

    def __init__(self) -> None:
        super().__init__(quotes=True, type_name="name or id")

    def __call__(self, value: object) -> str:
        return resource(super().__call__(str(value).strip()))


class _Many(types.List):
    """A list in which a stray comma is no item."""

    def __call__(self, value: Any) -> list[Any]:
        return [item for item in super().__call__(value) if item != ""]


class _Pairs(types.Dict):
    """key:value pairs, whose keys may be in any letter case."""

    def __call__(self, value: Any) -> dict[str, Any]:
        return {name.lower(): item for name, item in super().__call__(value).items()}


def is_id(word: str) -> bool:
    return bool(_ID.fullmatch(word))


def resource(word: str) -> str:
    """Put an id in lower case, and leave a name as it is."""
    return word.lower() if all(map(is_id, word.lower().split())) else word


def one_of(*choices: str) -> Converter:
    return _Checked(" or ".join(choices), choices)


def many(item: Converter) -> Converter:
    return _Many(item)


TEXT = types.String(quotes=True)
NAME = _Checked("name")
RESOURCE = _Resource()
FLAG = types.Boolean()
COUNT = types.Integer(min=0)
POSITIVE = types.Integer(min=1)
PORT = types.Port()
PAIRS = _Pairs(NAME)
RESOURCE_PAIRS = _Pairs(RESOURCE)


def option(kind: Converter, default: T, meaning: str, **oslo_arguments: Any) -> T:
    plain = list(default) if isinstance(default, tuple) else default
    make = functools.partial(cfg.Opt, type=kind, default=plain, help=meaning, **oslo_arguments)
    return dataclasses.field(default_factory=lambda: default, metadata={"option": make})


def options_of(section: Any) -> Iterator[cfg.Opt]:
    for field in dataclasses.fields(section):
        if "option" in field.metadata:
            yield field.metadata["option"](field.name)
