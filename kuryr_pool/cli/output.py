"""Results go to standard output; progress and complaints to standard error."""

import json
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import msgspec

from kuryr_pool.management.results import Named
from kuryr_pool.model.names import with_names

T = TypeVar("T")

FORMATS = TABLE, WIDE, JSON, YAML = "table", "wide", "json", "yaml"
DOCUMENTS = JSON, YAML  # the formats for programs


def show(result: T, output: str, render: Callable[[T], Iterable[str]]) -> None:
    """Print it in the format that -o has chosen. `render` gives the lines for people."""
    if output == JSON:
        print_json(result)
    elif output == YAML:
        _print_yaml(result)
    else:
        say(*render(result))


def say(*lines: str) -> None:
    for line in lines:
        print(_printable(line))


def complain(message: str) -> None:
    print(f"kuryr-pool: {_printable(message)}", file=sys.stderr)


def print_json(result: object, indent: int | None = 2) -> None:
    print(json.dumps(msgspec.to_builtins(result), indent=indent))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    from prettytable import PrettyTable

    # The headings go in as a row, since they need not be unique.
    laid_out = PrettyTable(header=False, border=False, align="l", padding_width=0, right_padding_width=2)
    laid_out.add_rows([list(headings), *([_printable(_cell(value)) for value in row] for row in rows)])
    return [line.rstrip() for line in laid_out.get_string().splitlines()]


def facts(**values: object) -> list[str]:
    return [f"{name + ':':10}{value}" for name, value in values.items() if value]


def not_checked(what: str) -> str:
    return f"? Not checked: {what}"


class Names:
    """Shows the ids in a result by the names that came with it."""

    def __init__(self, result: Named) -> None:
        self._names = result.names or {}
        self._namesakes = Counter(self._names.values())

    def short(self, ids: Iterable[str]) -> str:
        """For a table's cell."""
        return ",".join(map(self._short, ids))

    def within(self, text: object) -> str:
        return with_names(str(text), self._names)

    def _short(self, one: str) -> str:
        name = self._names.get(one)
        return one[:8] if name is None else name if self._namesakes[name] == 1 else f"{name}({one[:8]})"


class Progress:
    """One line that is rewritten on a terminal; elsewhere, a line for each change."""

    def __init__(self) -> None:
        self.last = ""

    def show(self, message: str) -> None:
        if message and message != self.last:
            self.last, line = message, _printable(message)
            sys.stderr.write(f"\r\x1b[K{line}" if sys.stderr.isatty() else f"{line}\n")
            sys.stderr.flush()

    def close(self) -> None:
        if self.last and sys.stderr.isatty():
            sys.stderr.write("\r\x1b[K")
            sys.stderr.flush()


def _print_yaml(result: object) -> None:
    import yaml

    # By way of JSON, so that both formats hold the same, and nothing becomes a YAML alias.
    document = json.loads(msgspec.json.encode(result))
    print(yaml.dump(document, Dumper=yaml.CSafeDumper, sort_keys=False), end="")


def _cell(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(value) or "-"
    return "-" if value in (None, "") else str(value)


def _printable(line: str) -> str:
    """Names and messages are other people's text, and must not drive the terminal."""
    if line.isprintable():
        return line
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line)
