"""What the questions to the history return. See `results`."""

from dataclasses import dataclass

from kuryr_pool.model.holding_view import HoldingView

USUAL_LIMIT, MAX_LIMIT = 100, 1000  # holdings in one answer


@dataclass(frozen=True)
class GapView:
    """A period of which holdings may be missing."""

    since: str | None  # None: from the beginning
    until: str
    cause: str

    def __str__(self) -> str:
        return f"{f'from {self.since} to' if self.since else 'before'} {self.until}, as {self.cause}"


@dataclass(frozen=True)
class Holdings:
    subject: str
    holdings: tuple[HoldingView, ...]  # in the order in which they began
    gaps: tuple[GapView, ...]
    more: bool  # earlier ones were left out


@dataclass(frozen=True)
class HeldAt:
    subject: str
    at: str
    summary: str
    certain: bool  # that these had it or, with none, that no pod did
    holdings: tuple[HoldingView, ...]
    gaps: tuple[GapView, ...]
    previous: HoldingView | None = None  # the last holder before, if there was none then
