"""A cache of one kind of object, kept current by list and watch."""

import logging
import random
import threading
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import Generic, Protocol, TypeVar

from kuryr_pool.config.shared import Kubernetes
from kuryr_pool.kube.client import KubeClient, KubeError, Query, Watch
from kuryr_pool.model.reading import FormatError, Json

LOG = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 3.0


class Keyed(Protocol):
    @property
    def key(self) -> str: ...


T = TypeVar("T", bound=Keyed)


class Informer(Generic[T]):
    """Calls `on_change(old, new)` on its own thread, once the cache holds the change.

    Either may be None. A callback must be quick: queue a key, and read the cache when its turn comes.
    An object that `parse` refuses with FormatError keeps its last readable state.
    """

    def __init__(
        self,
        client: KubeClient,
        settings: Kubernetes,
        path: str,
        parse: Callable[[Json], T],
        on_change: Callable[[T | None, T | None], None],
        query: Query | None = None,
        optional: bool = False,
    ) -> None:
        """An `optional` kind counts as empty while its CRD is not installed."""
        self._client = client
        self._settings = settings
        self._path = path
        self._parse = parse
        self._on_change = on_change
        self._query = query or {}
        self._optional = optional
        self._items: dict[str, T] = {}
        self._keys_by_uid: dict[str, str] = {}
        self._watch: Watch | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"watch-{path.rpartition('/')[2]}", daemon=True)
        self.synced = threading.Event()  # set once the first list is in the cache
        self.unreadable: set[str] = set()  # names of the objects that `parse` refused

    def get(self, key: str) -> T | None:
        return self._items.get(key)

    def values(self) -> list[T]:
        return list(self._items.values())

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

    def refresh(self) -> str:
        """List, report every difference from the cache, and return the version to watch from."""
        seen: set[str] = set()
        version = ""
        for page in self._client.pages(self._path, self._query):
            version = page["metadata"]["resourceVersion"]
            for document in page["items"] or ():
                seen.add(document["metadata"]["uid"])
                self.apply("MODIFIED", document)
        for uid in self._keys_by_uid.keys() - seen:
            self._forget(uid)
        self.synced.set()
        return version

    def apply(self, event: str, document: Json) -> None:
        metadata = document["metadata"]
        if event == "BOOKMARK" or self._stopping.is_set():
            return
        if event == "DELETED":
            self.unreadable.discard(metadata["name"])
            self._forget(metadata["uid"])
            return
        try:
            new = self._parse(document)
        except FormatError as error:
            LOG.error("Cannot read %s/%s: %s", self._path, metadata["name"], error)
            self.unreadable.add(metadata["name"])
            return
        self.unreadable.discard(metadata["name"])
        if self._keys_by_uid.get(metadata["uid"], new.key) != new.key:
            self._forget(metadata["uid"])
        old = self._items.get(new.key)
        if old is not None and metadata["uid"] not in self._keys_by_uid:
            # A namesake took the key: the end of its forerunner must not remove it.
            self._keys_by_uid = {uid: key for uid, key in self._keys_by_uid.items() if key != new.key}
        self._keys_by_uid[metadata["uid"]] = new.key
        self._items[new.key] = new
        if new != old:
            self._on_change(old, new)

    def _forget(self, uid: str) -> None:
        if not self._stopping.is_set() and (key := self._keys_by_uid.pop(uid, None)):
            self._on_change(self._items.pop(key), None)

    def _run(self) -> None:
        version, listed, pause = "", 0.0, _FIRST_PAUSE
        period = self._settings.watch_reconcile_period
        while not self._stopping.is_set():
            began = time.monotonic()
            try:
                if not version or (period and began - listed > period):
                    version, listed = self.refresh(), began
                self._watch = self._client.watch(self._path, self._query, version, self._settings.watch_read_timeout)
                if self._stopping.is_set():
                    self._watch.interrupt()
                for event, document in self._watch:
                    self.apply(event, document)
                    version, pause = document["metadata"]["resourceVersion"], _FIRST_PAUSE
                # A server that is shutting down ends each watch at once.
                self._stopping.wait(began + _FIRST_PAUSE - time.monotonic())
            except KubeError as error:
                if error.status in (HTTPStatus.GONE, HTTPStatus.GATEWAY_TIMEOUT, HTTPStatus.NOT_FOUND):
                    version = ""
                if error.not_found and self._optional:
                    self.synced.set()
                elif not self._stopping.is_set():
                    LOG.warning("%s", error)
                self._stopping.wait(max(error.retry_after, pause * random.uniform(0.5, 1)))
                pause = min(2 * pause, _LONGEST_PAUSE)
