"""Keys as people type them. A near miss is taken as meant, or refused: it never falls back to a default."""

import difflib
import re
from collections.abc import Collection, Iterable

from kuryr_pool.model import API_GROUP
from kuryr_pool.model.reading import FormatError, Json


def respelt(document: Json, known: Collection[str]) -> Json:
    """Return the document with its keys as `known` spells them, whatever their case, hyphens and underscores.

    Raises FormatError for a key that comes twice, or that is only like a known one.
    """
    by_letters = {_letters(key): key for key in known}
    result: Json = {}
    for key, value in document.items():
        meant = by_letters.get(_letters(key))
        # With a dot, it is a vendor's own key.
        if meant is None and "." not in key and (like := _resembled(_letters(key), by_letters)):
            raise FormatError(f"{key!r:.60} is not a key: did you mean {by_letters[like]!r}?")
        if meant in result:
            raise FormatError(f"{meant!r} is given twice")
        result[meant or key] = value
    return result


def misspelling(key: str, present: Iterable[str]) -> str | None:
    """Return the annotation that was probably meant to be this one."""
    by_letters = {_letters(one): one for one in present}
    name = _letters(key.rpartition("/")[2])
    # The right name under a wrong prefix, or under none.
    same_name = [
        letters for letters in by_letters if letters == name or ("kuryr" in letters and letters.endswith(name))
    ]
    close = same_name or difflib.get_close_matches(_letters(key), by_letters, n=1, cutoff=0.92)
    return by_letters[close[0]] if close else None


def nearest_name(key: str, known: Collection[str], strictly: bool = False) -> str | None:
    """Return the known annotation that is most like this one after its prefix, if any is."""
    by_letters = {_letters(one.rpartition("/")[2]): one for one in known}
    name = _letters(key.rpartition("/")[2])
    close = difflib.get_close_matches(name, by_letters, n=1, cutoff=0.9 if strictly else 0.5)
    like = (None if strictly else _resembled(name, by_letters)) or next(iter(close), None)
    return by_letters[like] if like else None


def is_meant_for_us(key: str) -> bool:
    """Whether an annotation has our prefix, or one that is nearly it."""
    prefix = key.rpartition("/")[0]
    # Kuryr's own, which a cluster that was taken over still has, is nearly ours too.
    return (
        "kuryr" in prefix
        and prefix != "kuryr.openstack.org"
        and difflib.SequenceMatcher(None, prefix, API_GROUP).ratio() > 0.85
    )


def _letters(key: str) -> str:
    return re.sub(r"[\s_-]", "", key).casefold()


def _resembled(word: str, known: Collection[str]) -> str | None:
    word = word[:64]
    close = difflib.get_close_matches(word, known, n=1, cutoff=0.75)
    shortened = re.compile(".*".join(map(re.escape, word)))  # as ns is of namespace
    related = [one for one in known if word.startswith(one) or (len(word) > 1 and shortened.match(one))]
    return next(iter(close + related), None)
