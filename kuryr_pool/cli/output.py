"""Results go to standard output; progress and complaints to standard error."""

import json
import sys
from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec

from kuryr_pool.management.results import Named
from kuryr_pool.model.names import with_names


def say(*lines: str) -> None:
    for line in lines:
        print(_printable(line))


def complain(message: str) -> None:
    print(f"kuryr-pool: {_printable(message)}", file=sys.stderr)


def print_json(result: object, indent: int | None = 2) -> None:
    print(json.dumps(msgspec.to_builtins(result), indent=indent))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    cells = [list(headings), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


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


def _cell(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(value) or "-"
    return "-" if value in (None, "") else str(value)


def _printable(line: str) -> str:
    """Names and messages are other people's text, and must not drive the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line)
