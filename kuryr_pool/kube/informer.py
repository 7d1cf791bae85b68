"""A cache of one kind of object, kept current by list and watch."""

import logging
import random
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Generic, Protocol, TypeVar

from kuryr_pool.config.shared import Kubernetes
from kuryr_pool.kube.client import KubeClient, KubeError, Query, Watch
from kuryr_pool.kube.idle_limit import IdleLimit
from kuryr_pool.model.reading import FormatError, Json
from kuryr_pool.runtime.failing import Failing

LOG = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 3.0
_CHECK_TIMEOUT = 5.0
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


class Keyed(Protocol):
    @property
    def key(self) -> str: ...


T = TypeVar("T", bound=Keyed)


OnChange = Callable[[T | None, T | None], None]
OnUnreadable = Callable[[str, str | None], None]
Index = Callable[[T], Iterable[Hashable]]


class Informer(Generic[T]):
    """Subscribers are called on its own thread, in order, once the cache holds the change.

    They must be quick: queue a key, and read the cache when its turn comes.
    An object that `parse` refuses keeps its last readable state, if it had one, and is listed in `unreadable`.
    """

    def __init__(
        self,
        client: KubeClient,
        settings: Kubernetes,
        path: str,
        parse: Callable[[Json], T],
        *,
        query: Query | None = None,
        optional: bool = False,
        indexes: Mapping[str, Index[T]] | None = None,
    ) -> None:
        """An `optional` kind counts as empty while its CRD is not installed. An index gives an object's values."""
        self._client = client
        self._settings = settings
        self._path = path
        self._parse = parse
        self._query = query or {}
        self._optional = optional
        self._indexes = indexes or {}
        self._on_change: list[OnChange[T]] = []
        self._on_unreadable: list[OnUnreadable] = []
        self._lock = threading.Lock()  # keeps the items and their indexes in step
        self._items: dict[str, T] = {}
        self._indexed: dict[str, dict[Hashable, dict[str, None]]] = {name: {} for name in self._indexes}
        self._keys_by_uid: dict[str, str] = {}
        self._unreadable: dict[str, str] = {}
        self._newest = 0  # the highest version that the server has shown since the last list
        self._last_object = ("", 0)  # the UID and version of the last one applied
        self._outdated = threading.Event()
        self._watch: Watch | None = None
        self._idle_limit = IdleLimit(settings.watch_read_timeout)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"watch-{path.rpartition('/')[2]}", daemon=True)
        self.synced = threading.Event()  # set once the first list is in the cache
        self.listed: Query | None = None  # the query of the last list
        self._in_touch = False
        self.failing = Failing()

    def subscribe(self, on_change: OnChange[T]) -> None:
        """From now on call it with the old and the new object. Either may be None."""
        self._on_change.append(on_change)

    def subscribe_unreadable(self, on_unreadable: OnUnreadable) -> None:
        """From now on call it with a name and a cause, or with None once that object is readable or gone."""
        self._on_unreadable.append(on_unreadable)

    def get(self, key: str) -> T | None:
        return self._items.get(key)

    def values(self) -> list[T]:
        return list(self._items.values())

    def by(self, index: str, value: Hashable) -> list[T]:
        with self._lock:
            return [self._items[key] for key in self._indexed[index].get(value, ())]

    @property
    def unreadable(self) -> Mapping[str, str]:
        """The cause for each object that `parse` refused, by its name, or by NAMESPACE/NAME."""
        return self._unreadable

    @property
    def in_touch(self) -> bool:
        """Whether it has listed, is not about to list anew, and no request has failed since one last worked."""
        return not self._outdated.is_set() and self._in_touch

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if watch := self._watch:
            watch.interrupt()
        if self._thread.is_alive():
            # A list under way cannot be interrupted, but it changes nothing once we are stopping.
            self._thread.join(timeout=1)

    def relist(self) -> None:
        """Have its thread give up the watch and list anew."""
        self._outdated.set()
        if watch := self._watch:
            watch.interrupt()

    def select(self, query: Query) -> None:
        """Follow other objects from now on."""
        self._query = query
        self.relist()

    def is_ahead_of_server(self) -> bool:
        """Whether the server now shows an earlier state than it has shown us. Raises KubeError.

        Only versions of one kind are compared, since another may be in another etcd.
        """
        if not self.synced.is_set() or not self._newest:
            return False
        newest, (uid, version) = self._newest, self._last_object
        page = self._client.request("GET", self._path, query={**self._query, "limit": "1"}, timeout=_CHECK_TIMEOUT)
        # The list's version may have caught up with ours, but an object's stays until it is written again.
        reverted = any(one["metadata"]["uid"] == uid and _version(one) < version for one in page["items"] or ())
        self._newest = max(self._newest, _version(page))
        return reverted or _version(page) < newest

    def refresh(self) -> str:
        """List, report every difference from the cache, and return the version to watch from."""
        seen: set[str] = set()
        names: set[str] = set()
        version, query = "", self._query
        for page in self._client.pages(self._path, query):
            version = page["metadata"]["resourceVersion"]
            for document in page["items"] or ():
                seen.add(document["metadata"]["uid"])
                names.add(_name(document))
                self.apply("MODIFIED", document)
        for uid in self._keys_by_uid.keys() - seen:
            self._forget(uid)
        for name in self._unreadable.keys() - names:
            self._note_unreadable(name, None)
        self._newest, self.listed, self._in_touch = int(version), query, True
        self.synced.set()
        return version

    def apply(self, event: str, document: Json) -> None:
        metadata = document["metadata"]
        self._newest = max(self._newest, _version(document))
        if event == "BOOKMARK" or self._stopping.is_set():
            return
        self._last_object = metadata["uid"], _version(document)
        if event == "DELETED":
            self._forget(metadata["uid"])
            self._note_unreadable(_name(document), None)
            return
        try:
            new = self._parse(document)
        except _MALFORMED as error:
            self._note_unreadable(_name(document), str(error) if isinstance(error, FormatError) else repr(error))
            return
        if self._keys_by_uid.get(metadata["uid"], new.key) != new.key:
            self._forget(metadata["uid"])
        old = self._items.get(new.key)
        if old is not None and metadata["uid"] not in self._keys_by_uid:
            # A namesake took the key: the end of its forerunner must not remove it.
            self._keys_by_uid = {uid: key for uid, key in self._keys_by_uid.items() if key != new.key}
        self._keys_by_uid[metadata["uid"]] = new.key
        self._replace(new.key, new)
        self._note_unreadable(_name(document), None)

    def _forget(self, uid: str) -> None:
        if not self._stopping.is_set() and (key := self._keys_by_uid.pop(uid, None)):
            self._replace(key, None)

    def _replace(self, key: str, new: T | None) -> None:
        with self._lock:
            old = self._items.get(key)
            if new is None:
                del self._items[key]
            else:
                self._items[key] = new
            for name, index in self._indexes.items():
                before, after = (set(() if one is None else index(one)) for one in (old, new))
                keys = self._indexed[name]
                for value in before - after:
                    del keys[value][key]
                    if not keys[value]:
                        del keys[value]
                for value in after - before:
                    keys.setdefault(value, {})[key] = None
        if new != old:
            for on_change in self._on_change:
                on_change(old, new)

    def _note_unreadable(self, name: str, cause: str | None) -> None:
        if self._unreadable.get(name) == cause or self._stopping.is_set():
            return
        # A new mapping each time, since other threads walk it.
        others = {other: why for other, why in self._unreadable.items() if other != name}
        self._unreadable = others if cause is None else others | {name: cause}
        if cause is not None:
            LOG.error("Cannot read %s in %s: %s", name, self._path, cause)
        for on_unreadable in self._on_unreadable:
            on_unreadable(name, cause)

    def _run(self) -> None:
        version, listed, pause = "", 0.0, _FIRST_PAUSE
        period = self._settings.watch_reconcile_period
        while not self._stopping.is_set():
            began = time.monotonic()
            try:
                if self._outdated.is_set():
                    self._in_touch = False
                    self._outdated.clear()
                    version = ""
                if not version or (period and began - listed > period):
                    version, listed = self.refresh(), began
                self._watch = self._client.watch(self._path, self._query, version, self._idle_limit.begin())
                self._in_touch = True
                self.failing.worked()
                if self._stopping.is_set() or self._outdated.is_set():
                    self._watch.interrupt()
                for event, document in self._until_cut(self._watch):
                    self.apply(event, document)
                    version, pause = document["metadata"]["resourceVersion"], _FIRST_PAUSE
                # A server that is shutting down ends each watch at once.
                self._stopping.wait(began + _FIRST_PAUSE - time.monotonic())
            except KubeError as error:
                self._in_touch = False
                if self._outdated.is_set() and error.status is None:  # `relist` has cut the watch.
                    continue
                if error.expired or error.not_found:
                    version = ""
                if error.not_found and self._optional:
                    self._newest, self.listed = 0, self._query
                    self.synced.set()
                    self.failing.worked()
                elif not self._stopping.is_set():
                    self.failing.failed(error)
                    LOG.log(logging.INFO if error.throttled else logging.WARNING, "%s", error)
                self._stopping.wait(max(error.retry_after, pause * random.uniform(0.5, 1)))
                pause = min(2 * pause, _LONGEST_PAUSE)

    def _until_cut(self, watch: Watch) -> Iterator[tuple[str, Json]]:
        """The cut of a quiet watch is no failure. If the server has gone, the next request says so."""
        self._idle_limit.heard()
        try:
            for event in watch:
                self._idle_limit.heard()
                yield event
        except KubeError as error:
            if error.status or self._outdated.is_set() or not self._idle_limit.ended():
                raise
            LOG.debug("Resuming after %s", error)
        else:
            self._idle_limit.ended()


def _version(document: Json) -> int:
    return int(document["metadata"]["resourceVersion"])


def _name(document: Json) -> str:
    metadata = document["metadata"]
    return "/".join(filter(None, (metadata.get("namespace"), metadata["name"])))
