"""The notes on subnets that status and usage share."""

from collections.abc import Iterator, Sequence

from kuryr_pool.cli.output import Names
from kuryr_pool.management.protocol import counted
from kuryr_pool.management.results import FamilyView, LeftBehind

_MOST_SHOWN = 5


def subnet_notes(nearly_full: Sequence[FamilyView], left_behind: Sequence[LeftBehind], names: Names) -> Iterator[str]:
    for one in nearly_full[:_MOST_SHOWN]:
        subject = (
            f"subnet {names.short(one.subnets)} is"
            if len(one.subnets) == 1
            else f"subnets {names.short(one.subnets)} are"
        )
        yield f"! The {subject} nearly spent: {'at most ' * one.partial}{one.free} of {one.size} addresses free"
    if rest := nearly_full[_MOST_SHOWN:]:
        yield f"! Addresses are nearly spent in {counted(len(rest), 'more case')}: see -o json"
    for left in left_behind[:_MOST_SHOWN]:
        kinds = ", ".join(f"{kind} {count}" for kind, count in sorted(left.ports.items()))
        yield f"! The subnet {names.short([left.subnet])} is being drained. Ports left on it: {kinds}"
    if more := left_behind[_MOST_SHOWN:]:
        yield f"! Also being drained: {counted(len(more), 'more subnet')}; see -o json"
