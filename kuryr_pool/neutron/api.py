"""Neutron's conventions: errors, paging and filters, under a cap on calls at once."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from http import HTTPStatus
from urllib.parse import parse_qs, urlsplit

from retrying import Retrying

from kuryr_pool.model.reading import Json
from kuryr_pool.neutron.errors import NeutronError, NoAnswerError
from kuryr_pool.neutron.transport import Query, Reply, Transport

LOG = logging.getLogger(__name__)

_PAGE_SIZE = 1000
_VALUES_PER_QUERY = 100  # 4.5 KB of the 8 KB that web servers allow a URL
_LIST_ATTEMPTS = 3

# Told of each call: its kind, its result, and the seconds that it was queued and under way.
Observer = Callable[[str, str, float, float], None]


class Api:
    """Every method raises NeutronError. No write is ever sent twice."""

    def __init__(
        self,
        transport: Transport,
        max_concurrent: int = 8,
        before_write: Callable[[], None] = lambda: None,
        observe: Observer = lambda *call: None,
    ) -> None:
        """`before_write` runs at the last moment before each write, and raises to stop it."""
        self.transport = transport
        self._slots = threading.Semaphore(max_concurrent)
        self._before_write = before_write
        self._observe = observe

    def call(
        self, method: str, path: str, body: Json | None = None, *, query: Query | None = None, revision: int = 0
    ) -> Json:
        headers = {"If-Match": f"revision_number={revision}"} if revision else {}
        reply = self._send(method, path, query or {}, body, headers)
        if reply.status >= HTTPStatus.MULTIPLE_CHOICES:
            fault = reply.document.get("NeutronError")
            kind, cause = (fault.get("type", ""), fault.get("message", "")) if isinstance(fault, dict) else ("", "")
            message = f"{method} {path}: Neutron answered {reply.status} {kind}: {cause}".rstrip(": ")
            raise NeutronError(message, reply.status, kind, reply.request_id)
        if not reply.document and method != "DELETE":
            raise NoAnswerError(f"{method} {path}: the answer is not Neutron's")
        return reply.document

    def find(self, path: str) -> Json | None:
        """Return one resource, without its envelope, or None if there is none."""
        try:
            resource: Json = next(iter(self.call("GET", path).values()))
        except NeutronError as error:
            if error.not_found:
                return None
            raise
        return resource

    def delete(self, path: str) -> None:
        """Safe to repeat."""
        try:
            self.call("DELETE", path)
        except NeutronError as error:
            if not error.not_found:
                raise

    def list(self, collection: str, fields: Sequence[str], filters: Query | None = None) -> Sequence[Json]:
        """Return every match, or raise: never a part. A page fails if the resource before it has been deleted."""
        again = Retrying(
            stop_max_attempt_number=_LIST_ATTEMPTS,
            retry_on_exception=lambda error: isinstance(error, NeutronError) and error.not_found,
        )
        found: Sequence[Json] = again.call(self._read_pages, collection, {**(filters or {}), "fields": fields})
        return found

    def list_by(self, collection: str, fields: Sequence[str], key: str, values: Collection[str]) -> Sequence[Json]:
        """Return the resources whose `key` is one of the values."""
        wanted = sorted(values)
        return [
            resource
            for start in range(0, len(wanted), _VALUES_PER_QUERY)
            for resource in self.list(collection, fields, {key: wanted[start : start + _VALUES_PER_QUERY]})
        ]

    def _read_pages(self, collection: str, query: Query) -> Sequence[Json]:
        key = collection.replace("-", "_")
        resources = []
        paging = {"limit": str(_PAGE_SIZE)}
        while True:
            page = self.call("GET", f"/{collection}", query={**query, **paging})
            resources += page[key]
            following = [link["href"] for link in page.get(f"{key}_links", ()) if link["rel"] == "next"]
            if not following:
                return resources
            # Only the marker: behind a proxy, the link may name a host that we cannot reach.
            paging["marker"] = parse_qs(urlsplit(following[0]).query)["marker"][0]

    def _send(self, method: str, path: str, query: Query, body: Json | None, headers: Mapping[str, str]) -> Reply:
        queued = time.monotonic()
        with self._slots:
            if method != "GET":
                self._before_write()
            began, result = time.monotonic(), "error"
            try:
                reply = self.transport.send(method, path, query, body, headers)
                result = _result(reply.status)
            except NeutronError as error:
                result = _result(error.status)
                raise
            finally:
                # A path is /collection/id/action. Without the id, the kinds are few.
                kind = f"{method} {'/'.join(path.split('/')[1::2])}"
                self._observe(kind, result, began - queued, time.monotonic() - began)
        level = logging.DEBUG if method == "GET" else logging.INFO
        LOG.log(
            level, "%s %s: %d in %.2f s (%s)", method, path, reply.status, time.monotonic() - began, reply.request_id
        )
        return reply


def _result(status: int | None) -> str:
    if status is None or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return "error"
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return "unauthorized"
    return "ok" if status < HTTPStatus.MULTIPLE_CHOICES else "rejected"
