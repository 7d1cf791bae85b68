"""Neutron's conventions: errors, paging and filters, under a cap on calls at once."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from http import HTTPStatus
from typing import Literal, TypeVar
from urllib.parse import parse_qs, urlsplit

from retrying import Retrying

from kuryr_pool.model.proof import Gate, Proof
from kuryr_pool.model.reading import Json
from kuryr_pool.neutron.errors import NeutronError, NoAnswerError, ThrottledError
from kuryr_pool.neutron.limits import IDS_A_CALL, PAGE_SIZE
from kuryr_pool.neutron.transport import Query, Reply, Transport
from kuryr_pool.runtime.throttling import waiting_as_told

LOG = logging.getLogger(__name__)

T = TypeVar("T")

_LIST_ATTEMPTS = 3
_DENIALS = 2  # a Neutron that is starting may deny what it has, so one 404 or empty list is not believed

# Told of each call: its kind, its result, and the seconds that it was queued and under way.
Observer = Callable[[str, str, float, float], None]


class Api:
    """Every method raises NeutronError, and a write what the gate raises. No write that may have landed is repeated."""

    def __init__(
        self,
        transport: Transport,
        max_concurrent: int = 8,
        gate: Gate | None = None,
        observe: Observer = lambda *call: None,
        patience: float = 60.0,
    ) -> None:
        """`patience` is how long a call waits in all while it is answered with 429."""
        self.waits = 0  # for a rate limit, so far
        self._patience = patience
        self.transport = transport
        self._slots = threading.Semaphore(max_concurrent)
        self._gate = gate or Gate()
        self._observe = observe

    def call(self, method: Literal["GET"], path: str, *, query: Query | None = None) -> Json:
        return self._exchange(method, path, query=query)

    def find(self, path: str) -> Json | None:
        """Return one resource, without its envelope, or None if there is none."""
        for _ in range(_DENIALS):
            try:
                resource: Json = next(iter(self._exchange("GET", path).values()))
            except NeutronError as error:
                if not error.not_found:
                    raise
            else:
                return resource
        return None

    def list(
        self, collection: str, fields: Sequence[str], filters: Query | None = None, *, doubt_empty: bool = True
    ) -> Sequence[Json]:
        """Return every match, or raise: never a part. A page fails if the resource before it has been deleted.

        Turn `doubt_empty` off only where a wrong empty list does no harm.
        """
        return self.list_as(lambda resource: resource, collection, fields, filters, doubt_empty=doubt_empty)

    def list_as(
        self,
        parse: Callable[[Json], T],
        collection: str,
        fields: Sequence[str],
        filters: Query | None = None,
        *,
        doubt_empty: bool = True,
    ) -> Sequence[T]:
        """Likewise, but only one page's JSON is in memory at a time."""
        again = Retrying(
            stop_max_attempt_number=_LIST_ATTEMPTS,
            retry_on_exception=lambda error: isinstance(error, NeutronError) and error.not_found,
        )
        found: Sequence[T] = ()
        for _ in range(_DENIALS if doubt_empty else 1):
            if found := again.call(self._read_pages, parse, collection, {**(filters or {}), "fields": fields}):
                break
        return found

    def list_by(
        self, collection: str, fields: Sequence[str], key: str, values: Collection[str], *, doubt_empty: bool = True
    ) -> Sequence[Json]:
        """Return the resources whose `key` is one of the values."""
        wanted = sorted(values)
        parts = (wanted[start : start + IDS_A_CALL] for start in range(0, len(wanted), IDS_A_CALL))
        return [one for part in parts for one in self.list(collection, fields, {key: part}, doubt_empty=doubt_empty)]

    def create(self, collection: str, body: Json) -> Json:
        return self._exchange("POST", f"/{collection}", body, self._gate.admit_addition)

    def add_to(self, path: str, body: Json) -> Json:
        """An action that takes nothing away from a resource."""
        return self._exchange("PUT", path, body, self._gate.admit_addition)

    def change(self, path: str, body: Json, proof: Proof, revision: int | None = None) -> Json:
        """Given a revision, fail with status 412 if the resource has changed since."""
        return self._exchange("PUT", path, body, lambda: self._gate.admit_change(proof), revision=revision)

    def remove_from(self, path: str, body: Json, proof: Proof) -> None:
        self._exchange("PUT", path, body, lambda: self._gate.admit_removal(proof))

    def delete(self, path: str, proof: Proof, revision: int | None = None) -> None:
        """Safe to repeat."""
        self._delete(path, lambda: self._gate.admit_removal(proof), revision)

    def add_tag(self, path: str) -> None:
        self._exchange("PUT", path, None, self._gate.admit_addition)

    def remove_tag(self, path: str) -> None:
        """For a tag that only we set, and that changes nothing but our own records. Safe to repeat."""
        self._delete(path, self._gate.admit_addition)

    def _delete(self, path: str, admit: Callable[[], None], revision: int | None = None) -> None:
        for _ in range(_DENIALS):
            try:
                self._exchange("DELETE", path, None, admit, revision=revision)
            except NeutronError as error:
                if not error.not_found:
                    raise
            else:
                return

    def _exchange(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        admit: Callable[[], None] = lambda: None,
        *,
        query: Query | None = None,
        revision: int | None = None,
    ) -> Json:
        headers = {} if revision is None else {"If-Match": f"revision_number={revision}"}

        def attempt() -> Reply:
            queued = time.monotonic()
            try:
                with self._slots:
                    admit()
                    return self._send(method, path, query or {}, body, headers, queued)
            except ThrottledError:
                self.waits += 1
                raise

        reply = waiting_as_told(attempt, self._patience)
        if reply.status >= HTTPStatus.MULTIPLE_CHOICES:
            fault = reply.document.get("NeutronError")
            kind, cause = (fault.get("type", ""), fault.get("message", "")) if isinstance(fault, dict) else ("", "")
            message = f"{method} {path}: Neutron answered {reply.status} {kind}: {cause}".rstrip(": ")
            raise NeutronError(message, reply.status, kind, reply.request_id)
        if not reply.document and (method == "GET" or body is not None):
            raise NoAnswerError(f"{method} {path}: the answer is not Neutron's")
        return reply.document

    def _read_pages(self, parse: Callable[[Json], T], collection: str, query: Query) -> Sequence[T]:
        key = collection.replace("-", "_")
        resources: list[T] = []
        paging = {"limit": str(PAGE_SIZE)}
        while True:
            page = self.call("GET", f"/{collection}", query={**query, **paging})
            resources += map(parse, page[key])
            following = [link["href"] for link in page.get(f"{key}_links", ()) if link["rel"] == "next"]
            if not following:
                return resources
            # Only the marker: behind a proxy, the link may name a host that we cannot reach.
            paging["marker"] = parse_qs(urlsplit(following[0]).query)["marker"][0]

    def _send(
        self, method: str, path: str, query: Query, body: Json | None, headers: Mapping[str, str], queued: float
    ) -> Reply:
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
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return "throttled"
    return "ok" if status < HTTPStatus.MULTIPLE_CHOICES else "rejected"
