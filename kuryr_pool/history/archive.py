"""The stored pages. Only the newest is ever rewritten, and only the oldest are deleted."""

import logging
import math
from dataclasses import replace

from kuryr_pool.config.history import History
from kuryr_pool.history.journal import Journal
from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient, KubeError
from kuryr_pool.kube.writer import Unchanged, Writer
from kuryr_pool.model import API_VERSION
from kuryr_pool.model.history_page import (
    MOST_HOLDINGS,
    Cover,
    dump_page,
    extended_index,
    page_name,
    page_number,
    parse_cover,
    parse_holdings,
)
from kuryr_pool.model.holding import Holding, merged
from kuryr_pool.model.reading import FormatError

LOG = logging.getLogger(__name__)

PAGES = f"/apis/{API_VERSION}/porthistories"
_DAY = 86_400_000
_PAGES_A_REQUEST = 20  # a few megabytes
_MOST_GAPS = 100  # in a page


class Archive:
    """One thread loads, files and expires. Any may read."""

    def __init__(self, settings: History, kube: KubeClient, writer: Writer, journal: Journal) -> None:
        self.settings = settings
        self._kube = kube
        self._writer = writer
        self._journal = journal
        self.covers: tuple[Cover, ...] | None = None  # of the readable pages, oldest first; None until they are listed
        self.failure: KubeError | None = None  # of the last try to list them
        self._newest: tuple[Cover, list[Holding]] | None = None  # the page to add to, if we are sure of it

    @property
    def kept_since(self) -> int:
        return max(0, self._journal.now() - self.settings.keep_days * _DAY)

    @property
    def must_begin_anew(self) -> bool:
        """The newest page is gone or cannot be read, so nothing is covered until another says from when."""
        return bool(self._newest and self._newest[0].after and not self._newest[0].version)

    def unbroken_since(self, covers: tuple[Cover, ...]) -> int:
        """A page that is missing may have had holdings of any earlier time."""
        since, wanted = self._journal.now(), max(self._journal.last_page, covers[-1].number if covers else 0)
        for cover in reversed(covers):
            if cover.number != wanted:
                break
            since, wanted = cover.after, wanted - 1
        return since

    def read(self, cover: Cover) -> list[Holding]:
        """Raises KubeError or FormatError."""
        if (document := self._kube.find(_path(cover))) is None:
            raise FormatError("it has been deleted")
        return parse_holdings(document)

    def load(self) -> None:
        """List the pages, unless that is done and nobody else has written since. Raises KubeError."""
        if self._newest:
            return
        try:
            covers, highest = self._list()
            self._newest = self._page_to_add_to(covers, max(highest, self._journal.last_page))
        except KubeError as error:
            self.failure = error
            raise
        if covers:
            self._journal.pages_read(covers[-1].until, covers[-1].complete_until, self._newest[1])
        self.covers, self.failure = tuple(covers), None

    def file(self) -> None:
        """Add the journal's next batch to the newest page, or to a new one. Raises KubeError."""
        self.load()
        assert self._newest
        cover, holdings = self._newest
        # No page spans more than a day, so none is kept much longer than its oldest holding should be.
        is_old = holdings and (holdings[0].ended or 0) < self._journal.now() - _DAY
        if is_old or len(holdings) >= MOST_HOLDINGS or len(cover.gaps) >= _MOST_GAPS:
            cover, holdings = Cover(cover.number + 1, after=cover.until), []
        batch = self._journal.batch(MOST_HOLDINGS - len(holdings))
        known = {holding.identity for holding in holdings}  # as after a write whose answer was lost
        added = [holding for holding in batch.holdings if holding.identity not in known]
        holdings = [*holdings, *added]
        cover = replace(
            cover,
            until=batch.until,
            complete_until=batch.complete_until,
            gaps=tuple(merged([*cover.gaps, *batch.gaps])),
            index=extended_index(cover.index, added),
        )
        cover = self._write(cover, holdings)
        self._newest = cover, holdings
        self.covers = (*(one for one in self.covers or () if one.number != cover.number), cover)
        self._journal.filed(batch, cover.number)

    def expire(self) -> float:
        """Delete what is too old or too much, and return the seconds until more is. Raises KubeError.

        The newest page stays, since it says how far the history is complete.
        """
        size = sum(cover.size for cover in self.covers or ())
        while self.covers and len(self.covers) > 1:
            oldest = self.covers[0]
            if size <= self.settings.max_megabytes * 10**6 and (left := oldest.until - self.kept_since) > 0:
                return left / 1000 + 1
            try:
                self._writer.delete(_path(oldest), Unchanged(version=oldest.version))
            except KubeError as error:
                if not error.not_found:
                    self._doubt(error)
                    raise
            self.covers, size = self.covers[1:], size - oldest.size
        return math.inf

    def _list(self) -> tuple[list[Cover], int]:
        """Return the pages that can be read, and the highest number of any."""
        covers, highest = [], 0
        for document in self._kube.items(PAGES, {"limit": str(_PAGES_A_REQUEST)}):
            if (number := page_number(document)) is not None:
                highest = max(highest, number)
                try:
                    covers.append(parse_cover(number, document))
                except FormatError as error:
                    LOG.warning("PortHistory %s is left as it is, and counts as a gap: %s", page_name(number), error)
        return sorted(covers, key=lambda cover: cover.number), highest

    def _page_to_add_to(self, covers: list[Cover], highest: int) -> tuple[Cover, list[Holding]]:
        if covers and covers[-1].number == highest:
            try:
                return covers[-1], self.read(covers[-1])
            except FormatError as error:
                LOG.warning("PortHistory %s is left as it is, and counts as a gap: %s", page_name(highest), error)
                covers.pop()
        # With no page before it, the journal's gaps say where the history begins.
        return Cover(highest + 1, after=self._journal.now() if highest else 0), []

    def _write(self, cover: Cover, holdings: list[Holding]) -> Cover:
        document = dump_page(cover, holdings)
        try:
            if cover.version:
                answer = self._writer.replace(_path(cover), document, Unchanged(version=cover.version))
            else:
                answer = self._writer.create(PAGES, document)
        except KubeError as error:
            self._doubt(error)
            raise
        return parse_cover(cover.number, answer)

    def _doubt(self, error: KubeError) -> None:
        """An earlier leader's write has landed late, or one of ours unanswered, or someone has edited the pages."""
        if error.outdated:
            self._newest = None


def _path(cover: Cover) -> str:
    return paths.named(PAGES, page_name(cover.number))
