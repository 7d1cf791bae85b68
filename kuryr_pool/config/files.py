"""What the configuration files say, as they say it, and where."""

import argparse
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oslo_config import iniparser

from kuryr_pool.config.declaring import ConfigError

DEFAULT_FILE = "/etc/kuryr/kuryr.conf"

_OPTION_IN_MESSAGE = re.compile(r"\[(\w+)\] (\w+)")


@dataclass(frozen=True)
class Line:
    value: str
    place: str  # the file and the line
    quoted: bool = False

    @property
    def has_comment(self) -> bool:
        return not self.quoted and bool(re.search(r"(^|\s)[#;]", self.value))


Sections = Mapping[str, Mapping[str, Line]]


@dataclass(frozen=True)
class Files:
    by_path: Mapping[str, Sections]  # a later one wins

    @property
    def merged(self) -> Sections:
        merged: dict[str, dict[str, Line]] = {}
        for sections in self.by_path.values():
            for section, entries in sections.items():
                merged.setdefault(section, {}).update(entries)
        return merged

    def locate(self, error: ConfigError) -> str:
        """Return the message, and where the first option that it names is set, or is to be set."""
        named = _OPTION_IN_MESSAGE.findall(str(error))
        for section, name in named:
            if (variable := variable_for(section, name)) in os.environ:
                return f"{error} (${variable})"
            if entry := self.merged.get(section, {}).get(name):
                return f"{error} ({entry.place})"
        if "[" not in str(error):
            return str(error)
        return f"{error} ({', '.join(self.by_path) or f'there is no {DEFAULT_FILE}, and no --config-file'})"


def read_files(program: str, arguments: Sequence[str]) -> tuple[Files, list[str]]:
    """Return the files that the arguments name, and the other arguments. Raises ConfigError.

    oslo.config would open them in the locale's encoding, and would not tell which line set an option.
    """
    parser = argparse.ArgumentParser(program, add_help=False)
    parser.add_argument("--config-file", dest="given", action="append", default=[], type=lambda word: (word, False))
    parser.add_argument("--config-dir", dest="given", action="append", type=lambda word: (word, True))
    options, others = parser.parse_known_args(arguments)
    default = all(is_folder for _, is_folder in options.given) and os.path.exists(DEFAULT_FILE)
    by_path: dict[str, Sections] = {}
    try:
        for word, is_folder in [(DEFAULT_FILE, False)] * default + options.given:
            given = Path(os.path.expanduser(word))
            for path in sorted(filter(_is_configuration, given.iterdir())) if is_folder else [given]:
                by_path.pop(str(path), None)
                by_path[str(path)] = _parse(path)
    except OSError as error:
        raise ConfigError(f"{error.filename} cannot be read: {error.strerror}") from None
    return Files(by_path), others


def variable_for(section: str, name: str) -> str:
    """oslo.config lets this variable of the environment win over the files."""
    return f"OS_{section}__{name}".upper()


def section_name(word: str) -> str:
    return "DEFAULT" if word.strip().upper() == "DEFAULT" else word.strip().lower()


def _is_configuration(path: Path) -> bool:
    return path.suffix == ".conf" and not path.name.startswith(".")


def _parse(path: Path) -> Sections:
    parser = _Parser(path)
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
        # Indented, a comment would continue the value above it.
        parser.parse(line.lstrip() if line.lstrip().startswith(("#", ";")) else line for line in lines)
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"The file is not UTF-8 text: save it as UTF-8 ({path}, line {number})") from None
    except iniparser.ParseError as error:
        # Never the line itself, which may hold a password.
        fix = "write each [section], option = value and # comment on a line of its own, from the first column"
        raise ConfigError(f"{error.msg}: {fix} ({path}, line {error.lineno})") from None
    return parser.sections


class _Parser(iniparser.BaseParser):
    def __init__(self, path: Path) -> None:
        self.sections: dict[str, dict[str, Line]] = {}
        self._path = path
        self._section = ""
        self._began, self._quoted = 0, False  # of the option that is being read

    def new_section(self, section: str) -> None:
        self._section = section_name(section)

    def assignment(self, key: str, value: list[str]) -> None:
        if not self._section:
            raise iniparser.ParseError("An option stands before any section", self._began, "")
        place = f"{self._path}, line {self._began}"
        if any(re.match(r"[\w-]+\s*(=|: )", line) for line in value[1:]):
            raise ConfigError(
                f"[{self._section}] {key} is followed by an indented option, which reads as part of its value: "
                f"start that line in the first column ({place})"
            )
        self.sections.setdefault(self._section, {})[key] = Line("\n".join(value), place, self._quoted)

    def _split_key_value(self, line: str) -> Any:
        key, value = super()._split_key_value(line)
        self._began, self._quoted = self.lineno, line.endswith((f'"{value[0]}"', f"'{value[0]}'"))
        return key, value
