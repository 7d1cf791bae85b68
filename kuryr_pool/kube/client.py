"""Requests to the API server, as raw JSON: the generated models cost nine times as much."""

import contextlib
import json
import threading
from collections.abc import Callable, Iterator, Mapping
from http import HTTPStatus
from typing import Any, Protocol
from urllib.parse import urlencode

import urllib3

from kuryr_pool.kube.decoding import decode
from kuryr_pool.model.reading import Json
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.runtime.throttling import RequestError, retry_after, waiting_as_told

JSON_PATCH = "application/json-patch+json"
MERGE_PATCH = "application/merge-patch+json"
_READ_TIMEOUT, _LIST_TIMEOUT = 15.0, 60.0
_PAGE_SIZE = 500
_DENIALS = 2  # a server that is starting may deny what it has, so one 404 or empty list is not believed

Query = Mapping[str, str]


class KubeError(RequestError):
    """A request failed. With no status there was no answer, and a write may yet have landed."""

    def __init__(self, message: str, status: int | None = None, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after

    @property
    def refused(self) -> bool:
        """There was an answer, and it was not to wait."""
        return self.status is not None and not self.throttled

    @property
    def expired(self) -> bool:
        """The server cannot serve a watch from that version."""
        return self.status in (HTTPStatus.GONE, HTTPStatus.GATEWAY_TIMEOUT)

    @property
    def not_found(self) -> bool:
        return self.status == HTTPStatus.NOT_FOUND

    @property
    def outdated(self) -> bool:
        """The object is no longer what the write took it for. A failed JSON-patch test is a 422."""
        return self.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY)

    def as_trouble(self) -> TroubleError:
        """For the pods that it holds up."""
        if self.throttled:
            return TroubleError("RateLimited", f"The Kubernetes API keeps telling the controller to wait: {self}")
        return TroubleError("KubernetesRefused", f"A request of the controller failed: {self}")


class _ProxyError(KubeError):
    """The answer is not the API server's, so a 504 says nothing of versions."""

    @property
    def expired(self) -> bool:
        return self.status == HTTPStatus.GONE


class Connections(Protocol):
    def urlopen(self, method: str, url: str, *, headers: dict[str, str], **options: Any) -> urllib3.BaseHTTPResponse:
        """As urllib3's PoolManager has it."""


class KubeClient:
    """Safe to share between threads. It repeats no write that may have landed: callers know which they can."""

    def __init__(
        self,
        pool: Connections,
        root: str,
        headers: Callable[[], dict[str, str]],
        connect_timeout: float,
        patience: float = 0.0,
    ) -> None:
        """`patience` is how long a request waits in all while it is answered with 429."""
        self._patience = patience
        self._pool = pool
        self._root = root
        self._headers = headers
        self._connect_timeout = connect_timeout

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Query | None = None,
        content_type: str = "application/json",
        timeout: float | None = None,
        admit: Callable[[], None] = lambda: None,
    ) -> Json:
        """Return the answer's document. Raises KubeError, or what `admit` does, which is called before each try.

        A `timeout` also bounds the waits for a rate limit.
        """
        patience = min(self._patience, timeout or self._patience)
        data = self._fetch(method, path, body, query, content_type, timeout or _READ_TIMEOUT, patience, admit)
        with _translating_errors(method, path):
            answer: Json = decode(data)
            return answer

    def text(self, path: str, query: Query | None = None) -> str:
        """For a container's log. Raises KubeError."""
        data = self._fetch("GET", path, None, query, "application/json", _LIST_TIMEOUT, self._patience, lambda: None)
        return data.decode(errors="replace")

    def find(self, path: str) -> Json | None:
        """Return an object as it is now, or None if there is none."""
        for _ in range(_DENIALS):
            try:
                return self.request("GET", path)
            except KubeError as error:
                if not error.not_found:
                    raise
        return None

    def pages(self, path: str, query: Query | None = None) -> Iterator[Json]:
        """Yield the pages of one consistent list."""
        query = {"limit": str(_PAGE_SIZE), **(query or {})}
        for _ in range(_DENIALS):
            page = self.request("GET", path, query=query, timeout=_LIST_TIMEOUT)
            if page["items"]:
                break
        yield page
        while following := page["metadata"].get("continue"):
            page = self.request("GET", path, query={**query, "continue": following}, timeout=_LIST_TIMEOUT)
            yield page

    def items(self, path: str, query: Query | None = None) -> Iterator[Json]:
        for page in self.pages(path, query):
            yield from page["items"] or ()

    def items_if_served(self, path: str, query: Query | None = None) -> list[Json]:
        """A kind whose CRD is not installed has none."""
        for _ in range(_DENIALS):
            try:
                return list(self.items(path, query))
            except KubeError as error:
                if not error.not_found:
                    raise
        return []

    def watch(self, path: str, query: Query, version: str, seconds: int) -> "Watch":
        """Open a watch that the server ends after `seconds`; a longer silence is a dead connection."""
        options = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        query = {**query, **options, "resourceVersion": version}
        with _translating_errors("WATCH", path):
            return Watch(path, self._send("GET", path, None, query, "application/json", seconds + 5))

    def _fetch(
        self,
        method: str,
        path: str,
        body: object,
        query: Query | None,
        content_type: str,
        timeout: float,
        patience: float,
        admit: Callable[[], None],
    ) -> bytes:
        def attempt() -> bytes:
            admit()
            with _translating_errors(method, path):
                return self._send(method, path, body, query, content_type, timeout).data

        return waiting_as_told(attempt, patience)

    def _send(
        self, method: str, path: str, body: object, query: Query | None, content_type: str, timeout: float
    ) -> urllib3.BaseHTTPResponse:
        response = self._pool.urlopen(
            method,
            f"{self._root}{path}?{urlencode(query)}" if query else self._root + path,
            body=None if body is None else json.dumps(body, separators=(",", ":")).encode(),
            headers={**self._headers(), "Accept": "application/json", "Content-Type": content_type},
            timeout=urllib3.Timeout(connect=min(self._connect_timeout, timeout), read=timeout),
            retries=False,
            redirect=False,
            preload_content=False,
        )
        if response.status >= HTTPStatus.MULTIPLE_CHOICES:
            raise _refusal(method, path, response)
        return response


class Watch:
    """The events of one watch request. Another thread may interrupt it."""

    def __init__(self, path: str, response: urllib3.BaseHTTPResponse) -> None:
        self._path = path
        self._response = response
        self._closing = threading.Lock()

    def __iter__(self) -> Iterator[tuple[str, Json]]:
        """Yield each event's type and object. An error event raises KubeError with its code."""
        unfinished = b""
        try:
            with _translating_errors("WATCH", self._path):
                while chunk := self._response.read1():
                    *lines, unfinished = (unfinished + chunk).split(b"\n")
                    for event in map(decode, lines):
                        document = event["object"]
                        if event["type"] == "ERROR":
                            raise KubeError(f"WATCH {self._path}: {document.get('message')}", document.get("code"))
                        yield event["type"], document
        finally:
            with self._closing:
                self._response.close()
                self._response.release_conn()

    def interrupt(self) -> None:
        # urllib3 refuses when the response has ended already.
        with self._closing, contextlib.suppress(OSError, RuntimeError, ValueError):
            self._response.shutdown()


@contextlib.contextmanager
def _translating_errors(method: str, path: str) -> Iterator[None]:
    try:
        yield
    except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
        raise KubeError(f"{method} {path}: no answer from the Kubernetes API: {error}") from error


def _refusal(method: str, path: str, response: urllib3.BaseHTTPResponse) -> KubeError:
    try:
        kind, cause = KubeError, json.loads(response.data)["message"]
    except (ValueError, KeyError, TypeError):
        kind, cause = _ProxyError, response.reason
    return kind(f"{method} {path}: {response.status} {cause}", response.status, retry_after(response.headers))
