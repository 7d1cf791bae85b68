"""A small JSON client, for the lab, the tests and the benchmark."""

import http.client
import json
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

from . import paths
from .hosts import CONTROL
from .tasks import LabError

_TIMEOUT = 300


class ApiError(LabError):
    def __init__(self, request: str, status: int, body: str) -> None:
        super().__init__(f"{request} answered {status}: {body}")
        self.status = status


@dataclass(frozen=True)
class Api:
    """Each call has a connection of its own, so any thread may make one."""

    url: str
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    ca_file: Path = paths.CERTIFICATE
    # Where to connect from. The lab's APIs do not answer on the machine's own network.
    network: Callable[[], AbstractContextManager[None]] = CONTROL.network

    def get(self, path: str, **query: object) -> Any:
        return self.call("GET", f"{path}?{urlencode(query, doseq=True)}" if query else path)

    def post(self, path: str, body: object) -> Any:
        return self.call("POST", path, body)

    def put(self, path: str, body: object = None) -> Any:
        return self.call("PUT", path, body)

    def patch(self, path: str, body: object) -> Any:
        return self.call("PATCH", path, body)

    def delete(self, path: str, body: object = None) -> Any:
        return self.call("DELETE", path, body)

    def call(self, method: str, path: str, body: object = None) -> Any:
        with self.connect() as connection:
            return connection.call(method, path, body)

    def exchange(self, method: str, path: str, body: object = None) -> tuple[http.client.HTTPMessage, str]:
        """The reply's headers and text."""
        with self.connect() as connection:
            reply = connection.send(method, path, body)
            return reply.headers, reply.read().decode()

    @contextmanager
    def connect(self, timeout: float | None = _TIMEOUT) -> Iterator["Connection"]:
        """A connection that is open before any clock starts, and is then kept."""
        url = urlsplit(self.url)
        link = http.client.HTTPConnection(url.netloc, timeout=timeout)
        if url.scheme == "https":
            trust = ssl.create_default_context(cafile=self.ca_file)
            link = http.client.HTTPSConnection(url.netloc, timeout=timeout, context=trust)
        with closing(link):
            with self.network():
                link.connect()
            yield Connection(self, link)


class Connection:
    """For one thread at a time."""

    def __init__(self, api: Api, link: http.client.HTTPConnection) -> None:
        self._api, self._link = api, link
        self._prefix = urlsplit(api.url).path

    def call(self, method: str, path: str, body: object = None) -> Any:
        content = self.send(method, path, body).read()
        return json.loads(content) if content else None

    def send(self, method: str, path: str, body: object = None) -> http.client.HTTPResponse:
        """Raises ApiError for a status of 400 or more."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Content-Type": kind, "User-Agent": "kuryr-lab", **self._api.headers}
        self._link.request(method, self._prefix + path, None if body is None else json.dumps(body).encode(), headers)
        reply = self._link.getresponse()
        if reply.status >= 400:
            raise ApiError(f"{method} {self._api.url}{path}", reply.status, reply.read().decode())
        return reply

    def watch(self, path: str) -> Iterator[Any]:
        """Begin a Kubernetes watch at once, and give every object that changes from now on."""
        version = self.call("GET", f"{path}?limit=1")["metadata"]["resourceVersion"]
        return _changes(self.send("GET", f"{path}?watch=true&resourceVersion={version}"))

    def interrupt(self) -> None:
        """End a watch from another thread."""
        socket.socket.shutdown(self._link.sock, socket.SHUT_RDWR)


def _changes(reply: http.client.HTTPResponse) -> Iterator[Any]:
    with suppress(http.client.IncompleteRead):
        for line in reply:
            event = json.loads(line)
            if event["type"] == "ERROR":
                raise ApiError("a watch", event["object"]["code"], event["object"]["message"])
            yield event["object"]
