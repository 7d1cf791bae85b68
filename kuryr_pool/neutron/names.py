"""What the cloud calls the things that we know by id. Only people need it, so nothing waits long for it."""

import re
from collections.abc import Callable, Iterable, Mapping

from kuryr_pool.model.names import ID, with_names
from kuryr_pool.neutron.catalogue import Catalogue

_KEPT_FOR = 600.0
_OF_A_NAMESPACE = re.compile(r"^[0-9a-f-]{36}/|/[0-9a-f-]{36}$")  # see `network_name`


class Names:
    def __init__(self, catalogue: Catalogue, clock: Callable[[], float]) -> None:
        self._catalogue = catalogue
        self._clock = clock
        self._known: dict[str, tuple[float, str]] = {}  # by id: when it was read, and the name, which may be empty

    def due(self, collections: Mapping[str, str], older_than: float = _KEPT_FOR) -> dict[str, str]:
        """Return those that are to be read. `collections` has the collection of each id."""
        since = self._clock() - older_than
        return {one: kind for one, kind in collections.items() if one not in self._known or self._known[one][0] < since}

    def read(self, collections: Mapping[str, str]) -> None:
        """Raises NeutronError."""
        for collection in sorted(set(collections.values())):
            ids = [one for one, kind in collections.items() if kind == collection]
            found, now = self._catalogue.names(collection, ids), self._clock()
            self._known |= {one: (now, _OF_A_NAMESPACE.sub("", found.get(one, ""))) for one in ids}

    def forget_all_but(self, ids: Iterable[str]) -> None:
        self._known = {one: known for one in ids if (known := self._known.get(one))}

    def of(self, ids: Iterable[str]) -> dict[str, str]:
        return {one: name for one in ids if (name := self._known.get(one, (0.0, ""))[1])}

    def mention(self, text: str) -> str:
        return with_names(text, self.of(ID.findall(text)))
