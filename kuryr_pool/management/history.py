"""Say who had an address, a MAC or a port at some time, and what a pod had."""

import contextlib
import ipaddress
import re
from collections.abc import Sequence

from kuryr_pool.history.search import Gap
from kuryr_pool.management.history_results import MAX_LIMIT, USUAL_LIMIT, GapView, HeldAt, Holdings
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.protocol import OperationError, Steps, some_of
from kuryr_pool.model.addresses import address_text
from kuryr_pool.model.claim import CLAIM_PREFIX
from kuryr_pool.model.holding import Holding, Period
from kuryr_pool.model.holding_view import HoldingView
from kuryr_pool.model.reading import FormatError, mac_address, typed
from kuryr_pool.model.times import parse_time, time_text

_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")  # of a port or a pod
_POD = re.compile(r"(?:([a-z0-9][-a-z0-9]*)/)?(?![0-9.]+$)([a-z0-9][-a-z0-9.]*)")
_CLOCKS_DIFFER_BY = 5000  # so that the asker's "now" is not refused


def limit(value: object) -> int:
    count = typed(value, int, "it")
    if not 1 <= count <= MAX_LIMIT:
        raise FormatError(f"it must be from 1 to {MAX_LIMIT}")
    return count


def holdings(
    leader: Leader, subject: str = "", since: str = "", until: str = "", limit: int = USUAL_LIMIT
) -> Steps[Holdings]:
    word, now = _word(subject), leader.history.now()
    period = Period(_time(since, now).since if since else 0, _time(until, now).until if until else now)
    if period.since > period.until:
        raise OperationError(f"--since, {time_text(period.since)}, is later than --until, {time_text(period.until)}")
    yield from _wait_for_pages(leader)
    found = leader.history.find(word, period, limit)
    return Holdings(word, tuple(map(HoldingView.of, found.holdings)), _views(found.gaps), found.has_more)


def held_at(leader: Leader, subject: str = "", at: str = "") -> Steps[HeldAt]:
    word, period = _word(subject), _time(at, leader.history.now())
    yield from _wait_for_pages(leader)
    found, when = leader.history.find(word, period, MAX_LIMIT), time_text(period.since)
    sure = [one for one in found.holdings if one.surely_overlaps(period)]
    taken = {one.port for one in sure}
    possible = [one for one in found.holdings if one.port not in taken]
    previous = []
    if found.holdings:
        summary = " ".join(filter(None, (_sure(word, sure, when), _possible(possible, when))))
    elif found.gaps:
        summary = f"The history does not cover {when}, as {found.gaps[0].cause}."
    elif "/" in word and not word.startswith(CLAIM_PREFIX):
        summary = f"It had no port at {when}."
    else:
        summary = f"No pod had it at {when}."
        # The sandbox of a pod that was deleted by force may have outlived it.
        previous = leader.history.find(word, Period(0, period.since), 1).holdings
    return HeldAt(
        subject=word,
        at=when,
        summary=summary,
        certain=not possible and bool(sure or not found.gaps),
        holdings=tuple(map(HoldingView.of, (*sure, *possible))),
        gaps=_views(found.gaps),
        previous=HoldingView.of(previous[0]) if previous else None,
    )


def _sure(word: str, sure: Sequence[Holding], when: str) -> str:
    if not sure:
        return ""
    if word in (sure[0].uid, _name(sure[0])):
        return f"It had {', '.join(address for one in sure for address in one.addresses)} at {when}."
    if len(sure) == 1:
        return f"Pod {_name(sure[0])} had it at {when}."
    how = "on different networks" if len({one.network for one in sure}) == len(sure) else "within that second"
    return f"Pods {some_of(list(map(_name, sure)))} had it at {when}, {how}."


def _possible(possible: Sequence[Holding], when: str) -> str:
    def doubt(holding: Holding) -> str:
        if holding.began_by is not None and when < time_text(holding.began_by):
            return f"took it between {time_text(holding.began)} and {time_text(holding.began_by)}"
        return f"gave it back between {time_text(holding.ended_after or 0)} and {time_text(holding.ended or 0)}"

    return " ".join(f"Pod {_name(one)} may have had port {one.port} at {when}: it {doubt(one)}." for one in possible)


def _name(holding: Holding) -> str:
    return f"{holding.namespace}/{holding.pod}"


def _wait_for_pages(leader: Leader) -> Steps[None]:
    while not leader.history.is_ready:
        yield "The controller has just begun to lead, and is reading the history"


def _word(subject: str) -> str:
    """Return the subject as a holding spells it."""
    with contextlib.suppress(ValueError):
        return address_text(ipaddress.ip_interface(subject).ip)
    with contextlib.suppress(FormatError):
        return mac_address(subject)
    if _ID.fullmatch(subject):
        return subject
    prefix = CLAIM_PREFIX if subject.startswith(CLAIM_PREFIX) else ""
    if match := _POD.fullmatch(subject.removeprefix(prefix)):
        return f"{prefix}{match[1] or 'default'}/{match[2]}"
    raise OperationError(f"{subject!r:.80} is not NAMESPACE/POD, an IP address, a MAC address or a port's whole id")


def _time(text: str, now: int) -> Period:
    try:
        period = parse_time(text, now)
    except FormatError as error:
        raise OperationError(str(error)) from None
    if period.since > now + _CLOCKS_DIFFER_BY:
        raise OperationError(f"{text.upper()} is in the future: by the controller's clock it is {time_text(now)}")
    return Period(min(period.since, now), min(period.until, now))


def _views(gaps: Sequence[Gap]) -> tuple[GapView, ...]:
    return tuple(
        GapView(time_text(period.since) if period.since else None, time_text(period.until), cause)
        for period, cause in gaps
    )
