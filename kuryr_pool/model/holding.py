"""Who had which port, and when. Times are milliseconds since the epoch, by the leading controller's clock."""

import base64
import zlib
from collections.abc import Iterable
from typing import Annotated, TypeVar

import msgspec

from kuryr_pool.model.claim import CLAIM_PREFIX
from kuryr_pool.model.reading import FormatError, NewerFormatError
from kuryr_pool.model.stored import Versioned

T = TypeVar("T")

VERSION = 1
FLOATING = "floating-ip"  # as an interface: the holding is of a floating IP that led to the port
_MOST_UNPACKED = 16 * 2**20
_YEAR_9000 = 221_845_392_000_000

Time = Annotated[int, msgspec.Meta(ge=0, le=_YEAR_9000)]


class Holding(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One pod's time with one port. It is stored as an array, to whose end a later release may add."""

    port: str
    mac: str
    addresses: tuple[str, ...]
    network: str
    node: str
    namespace: str
    pod: str
    uid: str
    interface: str
    began: Time
    ended: Time | None = None
    # Where no leader saw it begin or end, those two are the outer bounds, and these are the inner ones.
    began_by: Time | None = None
    ended_after: Time | None = None
    claim: str | None = None  # the name of the PortClaim that kept the port

    @property
    def identity(self) -> tuple[str, str, int]:
        return self.port, self.uid, self.began

    @property
    def subjects(self) -> tuple[str, ...]:
        """The words by which it is found."""
        of_port = () if self.interface == FLOATING else (self.mac, self.port)
        claims = [f"{CLAIM_PREFIX}{self.namespace}/{self.claim}"] if self.claim else []
        return *claims, *self.addresses, *of_port, f"{self.namespace}/{self.pod}", self.uid

    def may_overlap(self, period: "Period") -> bool:
        return self.began <= period.until and (self.ended is None or period.since <= self.ended)

    def surely_overlaps(self, period: "Period") -> bool:
        ended = self.ended if self.ended_after is None else self.ended_after
        return (self.began_by or self.began) <= period.until and (ended is None or period.since <= ended)


class Period(msgspec.Struct, frozen=True, order=True):
    """Both ends are part of it."""

    since: Time
    until: Time

    def overlaps(self, other: "Period") -> bool:
        return self.since <= other.until and other.since <= self.until


def merged(periods: Iterable[Period]) -> list[Period]:
    """Join those that overlap."""
    joined: list[Period] = []
    for period in sorted(periods):
        if joined and joined[-1].overlaps(period):
            joined[-1] = Period(joined[-1].since, max(joined[-1].until, period.until))
        else:
            joined.append(period)
    return joined


class Note(Versioned):
    """What a node's inventory tells the next leader. It rides on writes that are made anyway."""

    written: Time = 0
    complete_until: Time = 0  # every earlier take and release, on any node, is stored
    last_page: int = 0  # the number of the newest page, which shows it if that is deleted
    holdings: list[Holding] = msgspec.field(default_factory=list)  # present ones, and ended ones that are in no page
    # The gaps that are in no page:
    lost: Period | None = None  # in which holdings of this node are missing
    handovers: list[Period] = msgspec.field(default_factory=list)  # between leaders


def dump_note(note: Note) -> str:
    """One opaque string, so that neither the API server nor the node's daemon spends time on it."""
    return pack(msgspec.json.encode(note))


def parse_note(text: str) -> Note:
    """Raises FormatError."""
    data = unpack(text)
    if (version := decode(data, Versioned).version) != VERSION:
        raise NewerFormatError(f"it has format version {version}; this release reads version {VERSION}")
    return decode(data, Note)


def pack(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data)).decode()


def unpack(text: str) -> bytes:
    """Raises FormatError."""
    stream = zlib.decompressobj()
    try:
        data = stream.decompress(base64.b64decode(text), _MOST_UNPACKED)
    except (ValueError, zlib.error) as error:
        raise FormatError(f"it cannot be unpacked: {error}") from None
    if not stream.eof:
        raise FormatError("it is cut short, or too long")
    return data


def decode(data: bytes, kind: type[T]) -> T:
    """Raises FormatError."""
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise FormatError(f"it is malformed: {error}") from None
