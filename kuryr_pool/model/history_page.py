"""The PortHistory: one numbered page of holdings that have ended, with an index that tells whether to read it."""

import hashlib
import re
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Annotated

import msgspec
from msgspec import Meta

from kuryr_pool.model import API_VERSION
from kuryr_pool.model.holding import VERSION, Holding, Period, Time, decode, pack, unpack
from kuryr_pool.model.reading import FormatError, Json
from kuryr_pool.model.stored import Stored, Versioned, dump, load_version

MOST_HOLDINGS = 1000
_NAME = re.compile(r"page-([0-9]{10})")
_OVERHEAD = 1000  # bytes: about what the API server adds to an object, with our short fields

# The index is a Bloom filter. For a full page it errs on about one subject in 500.
_INDEX_BYTES = 2**16 // 8
_POSITIONS = struct.Struct("<7H")
# Long holdings are indexed apart. One of them would otherwise make its page a candidate for any earlier time.
_LONG = 3_600_000

Positions = tuple[int, ...]


class StoredGap(Stored, omit_defaults=False):
    since: Time
    until: Time


class StoredPage(Versioned, kw_only=True):
    """Written by the controller. Which pods had which ports. Times are milliseconds since the epoch."""

    after: Annotated[Time, Meta(description="What ended before this time is in earlier pages.")]
    until: Annotated[Time, Meta(description="What ended before this time is in this page or earlier ones.")]
    complete_until: Annotated[Time, Meta(description="Until then, a crash has lost nothing.")] = 0
    brief_since: Annotated[Time, Meta(description="When the first holding of under an hour began.")] = 0
    long_since: Annotated[Time, Meta(description="When the first of the others began.")] = 0
    last_ended: Annotated[Time, Meta(description="When the last holding ended.")] = 0
    gaps: Annotated[list[StoredGap], Meta(description="Periods of which holdings may be missing.")] = msgspec.field(
        default_factory=list
    )
    count: Annotated[int, Meta(description="Of its holdings, for kubectl's columns.")] = 0
    index: Annotated[str, Meta(description="A Bloom filter of what can be asked for; zlib, then base64.")]
    holdings: Annotated[str, Meta(description="A JSON array; zlib, then base64.")]


class Subject:
    """An address, a MAC, a port's id, NAMESPACE/POD or a pod's UID, hashed once for all pages."""

    def __init__(self, word: str) -> None:
        self.word = word
        self.brief, self.long = _positions(word, is_long=False), _positions(word, is_long=True)


@dataclass(frozen=True, slots=True)
class Cover:
    """All of a page but its holdings. The leader keeps every page's in memory."""

    number: int
    after: int
    until: int = 0
    complete_until: int = 0
    brief_since: int = 0
    long_since: int = 0
    last_ended: int = 0
    gaps: tuple[Period, ...] = ()
    index: bytes = field(default=bytes(_INDEX_BYTES), repr=False)
    # Once it is stored:
    version: str | None = None
    size: int = 0

    def may_have(self, subject: Subject, period: Period) -> bool:
        if self.last_ended < period.since:
            return False
        kinds = (self.brief_since, subject.brief), (self.long_since, subject.long)
        return any(since <= period.until and self._lists(positions) for since, positions in kinds)

    def _lists(self, positions: Positions) -> bool:
        return all(self.index[position // 8] >> position % 8 & 1 for position in positions)


def page_name(number: int) -> str:
    return f"page-{number:010}"


def page_number(document: Json) -> int | None:
    """None for an object that no controller has named."""
    match = _NAME.fullmatch(document["metadata"]["name"])
    return int(match[1]) if match else None


def extended_index(index: bytes, holdings: Iterable[Holding]) -> bytes:
    bits = bytearray(index)
    for holding in holdings:
        for word in holding.subjects:
            for position in _positions(word, _is_long(holding)):
                bits[position // 8] |= 1 << position % 8
    return bytes(bits)


def dump_page(cover: Cover, holdings: Sequence[Holding]) -> Json:
    stored = StoredPage(
        version=VERSION,
        after=cover.after,
        until=cover.until,
        complete_until=cover.complete_until,
        brief_since=min((one.began for one in holdings if not _is_long(one)), default=cover.until),
        long_since=min((one.began for one in holdings if _is_long(one)), default=cover.until),
        last_ended=max((one.ended or 0 for one in holdings), default=0),
        gaps=[StoredGap(gap.since, gap.until) for gap in cover.gaps],
        count=len(holdings),
        index=pack(cover.index),
        holdings=pack(msgspec.json.encode(holdings)),
    )
    metadata = {"name": page_name(cover.number)}
    return {"apiVersion": API_VERSION, "kind": "PortHistory", "metadata": metadata, "spec": dump(stored)}


def parse_cover(number: int, document: Json) -> Cover:
    """Raises FormatError."""
    stored = _load(document)
    if len(index := unpack(stored.index)) != _INDEX_BYTES:
        raise FormatError("its index has the wrong size")
    return Cover(
        number=number,
        after=stored.after,
        until=stored.until,
        complete_until=stored.complete_until,
        brief_since=stored.brief_since,
        long_since=stored.long_since,
        last_ended=stored.last_ended,
        gaps=tuple(Period(gap.since, gap.until) for gap in stored.gaps),
        index=index,
        version=document["metadata"]["resourceVersion"],
        size=len(stored.index) + len(stored.holdings) + _OVERHEAD,
    )


def parse_holdings(document: Json) -> list[Holding]:
    """Raises FormatError."""
    return decode(unpack(_load(document).holdings), list[Holding])


def _load(document: Json) -> StoredPage:
    return load_version(document.get("spec"), StoredPage, VERSION, "it")


def _is_long(holding: Holding) -> bool:
    return holding.ended is None or holding.ended - holding.began >= _LONG


def _positions(word: str, is_long: bool) -> Positions:
    digest = hashlib.blake2b(word.encode(), digest_size=_POSITIONS.size, person=b"long" if is_long else b"brief")
    return _POSITIONS.unpack(digest.digest())
