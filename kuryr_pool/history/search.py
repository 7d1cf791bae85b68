"""Find a subject's holdings in the journal and the pages, and say of which times the answer may be incomplete."""

from collections.abc import Iterable
from typing import NamedTuple

from kuryr_pool.history.archive import Archive
from kuryr_pool.history.journal import Journal
from kuryr_pool.kube.client import KubeError
from kuryr_pool.model.history_page import Cover, Subject, page_name
from kuryr_pool.model.holding import Holding, Period, merged
from kuryr_pool.model.reading import FormatError


class Gap(NamedTuple):
    period: Period
    cause: str


class Findings(NamedTuple):
    holdings: list[Holding]  # in the order in which they began
    gaps: list[Gap]
    has_more: bool  # earlier ones were left out


class Search:
    def __init__(self, journal: Journal, archive: Archive) -> None:
        self._journal = journal
        self._archive = archive

    def now(self) -> int:
        return self._journal.now()

    @property
    def is_ready(self) -> bool:
        """Whether a new leader has listed the pages, or has failed to."""
        return self._archive.covers is not None or self._archive.failure is not None

    def find(self, word: str, period: Period, most: int) -> Findings:
        """Return the last holdings that may overlap the period. Raises KubeError."""
        # The journal comes first: what leaves it meanwhile is in a page by then.
        unfiled, gaps = self._journal.contents()
        covers, subject = self._archive.covers or (), Subject(word)
        causes = [*self._limits(covers), *self._recorded([*gaps, *(gap for cover in covers for gap in cover.gaps)])]
        found: dict[tuple[str, str, int], Holding] = {}
        self._collect(unfiled, word, found)
        for cover in (cover for cover in reversed(covers) if cover.may_have(subject, period)):
            if len(wanted := self._within(found.values(), period)) > most and _is_before(cover, wanted, most):
                break
            try:
                self._collect(self._archive.read(cover), word, found)
            except FormatError as error:
                cause = f"PortHistory {page_name(cover.number)} cannot be read: {error}"
                causes.append(Gap(Period(0, cover.last_ended), cause))
        wanted = self._within(found.values(), period)
        holdings = sorted(wanted[:most], key=lambda holding: (holding.began, holding.interface))
        return Findings(holdings, _telling(causes, period), len(wanted) > most)

    def _collect(self, holdings: Iterable[Holding], word: str, found: dict[tuple[str, str, int], Holding]) -> None:
        for holding in holdings:
            if word in holding.subjects:
                # Two leaders may have stored it. The one that saw it end knows best.
                found[holding.identity] = min(holding, found.get(holding.identity, holding), key=_vagueness)

    def _within(self, holdings: Iterable[Holding], period: Period) -> list[Holding]:
        """Return those that may overlap it: the present ones, and then the others from the last to end."""
        kept = Period(self._archive.kept_since, self.now())
        wanted = (one for one in holdings if one.may_overlap(period) and (one.ended or kept.until) >= kept.since)
        return sorted(wanted, key=lambda holding: (holding.ended is None, holding.ended or 0), reverse=True)

    def _limits(self, covers: tuple[Cover, ...]) -> list[Gap]:
        archive, settings = self._archive, self._archive.settings
        if archive.covers is None:
            return [Gap(Period(0, self.now()), f"the stored history cannot be read: {_advice(archive.failure)}")]
        unbroken_since = archive.unbroken_since(covers) if covers or self._journal.last_page else 0
        if unbroken_since > archive.kept_since:
            cause = f"its pages have gone to stay within [history] max_megabytes = {settings.max_megabytes}"
            return [Gap(Period(0, unbroken_since), f"{cause}, were deleted, or cannot be read")]
        if archive.kept_since:
            return [Gap(Period(0, archive.kept_since), f"it is older than [history] keep_days = {settings.keep_days}")]
        return []

    def _recorded(self, periods: Iterable[Period]) -> list[Gap]:
        interrupted = "the controller was restarted or could not store it"
        return [
            Gap(one, interrupted if one.since else "no history was kept yet, or it was lost") for one in merged(periods)
        ]


def _telling(gaps: list[Gap], period: Period) -> list[Gap]:
    """Return the gaps that touch the period, without those that lie within another."""
    kept: list[Gap] = []
    for gap in sorted(gaps, key=lambda gap: (gap.period.since, -gap.period.until)):
        if gap.period.overlaps(period) and not (kept and gap.period.until <= kept[-1].period.until):
            kept.append(gap)
    return kept


def _is_before(cover: Cover, latest_first: list[Holding], most: int) -> bool:
    """Whether nothing in the page can be among the last so many."""
    ended = latest_first[most - 1].ended
    return ended is None or cover.last_ended <= ended


def _vagueness(holding: Holding) -> tuple[bool, bool, int]:
    return holding.ended is None, holding.ended_after is not None, holding.ended or 0


def _advice(error: KubeError | None) -> str:
    return f"{error}{'; apply the CRDs and RBAC of this release' if error and error.status in (403, 404) else ''}"
