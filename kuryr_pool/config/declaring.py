"""Declare an option as a dataclass field, with the oslo.config option kept in its metadata."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias, TypeVar

from oslo_config import cfg, types

from kuryr_pool.model.reading import ip_range, neutron_id

T = TypeVar("T")
Converter: TypeAlias = "types.ConfigType[Any]"


class ConfigError(Exception):
    """The configuration cannot be used. The message is one line that names the option and the fix."""


class _Checked(types.String):
    """A string that is trimmed, put in lower case, and passed through a check unless it is empty."""

    def __init__(self, check: Callable[[str], str], type_name: str) -> None:
        super().__init__(quotes=True, type_name=type_name)
        self._check = check

    def __call__(self, value: object) -> str:
        word = super().__call__(str(value).strip()).lower()
        return self._check(word) if word else ""


class _Many(types.List):
    """A list in which a stray comma is no item."""

    def __call__(self, value: Any) -> list[Any]:
        return [item for item in super().__call__(value) if item != ""]


class _Pairs(types.Dict):
    """name:name pairs, in any letter case."""

    def __call__(self, value: Any) -> dict[str, Any]:
        return {name.lower(): item for name, item in super().__call__(value).items()}


def one_of(*choices: str) -> Converter:
    def check(word: str) -> str:
        if word not in choices:
            raise ValueError(f"use one of {', '.join(choices)}")
        return word

    return _Checked(check, " or ".join(choices))


def many(item: Converter) -> Converter:
    return _Many(item)


TEXT = types.String(quotes=True)
NAME = _Checked(str, "name")
ID = _Checked(neutron_id, "Neutron id")
RANGE = _Checked(ip_range, "address range")
FLAG = types.Boolean()
COUNT = types.Integer(min=0)
POSITIVE = types.Integer(min=1)
PORT = types.Port()
PAIRS = _Pairs(NAME)


def option(kind: Converter, default: T, meaning: str, **oslo_arguments: Any) -> T:
    plain = list(default) if isinstance(default, tuple) else default
    make = functools.partial(cfg.Opt, type=kind, default=plain, help=meaning, **oslo_arguments)
    return dataclasses.field(default_factory=lambda: default, metadata={"option": make})


def options_of(section: Any) -> Iterator[cfg.Opt]:
    for field in dataclasses.fields(section):
        if "option" in field.metadata:
            yield field.metadata["option"](field.name)
