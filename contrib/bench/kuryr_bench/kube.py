"""A Kubernetes connection that is opened before the clock starts, and then kept."""

import http.client
import json
import socket
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from kuryr_lab import addresses, paths
from kuryr_lab.api import ApiError

_TIMEOUT = 300


class Connection:
    """For one thread at a time."""

    def __init__(self, link: http.client.HTTPSConnection, token: str) -> None:
        self._link, self._token = link, token

    def call(self, method: str, path: str, body: object = None) -> Any:
        return json.load(self._send(method, path, body))

    def watch(self, path: str) -> Iterator[Any]:
        """Begin at once, and give every object that changes from now on."""
        version = self.call("GET", f"{path}?limit=1")["metadata"]["resourceVersion"]
        return _changes(self._send("GET", f"{path}?watch=true&resourceVersion={version}"))

    def interrupt(self) -> None:
        """End a watch from another thread."""
        socket.socket.shutdown(self._link.sock, socket.SHUT_RDWR)

    def _send(self, method: str, path: str, body: object = None) -> http.client.HTTPResponse:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
        self._link.request(method, path, None if body is None else json.dumps(body).encode(), headers)
        reply = self._link.getresponse()
        if reply.status >= 400:
            raise ApiError(f"{method} {path}", reply.status, reply.read().decode())
        return reply


def _changes(reply: http.client.HTTPResponse) -> Iterator[Any]:
    with suppress(http.client.IncompleteRead):
        for line in reply:
            event = json.loads(line)
            if event["type"] == "ERROR":
                raise ApiError("a watch", event["object"]["code"], event["object"]["message"])
            yield event["object"]


@dataclass(frozen=True)
class Server:
    url: str
    token: str = field(repr=False)
    trust: ssl.SSLContext

    @classmethod
    def of_the_lab(cls) -> "Server":
        trust = ssl.create_default_context(cafile=paths.CERTIFICATE)
        return cls(addresses.KUBERNETES_URL, paths.ADMIN_TOKEN.read_text(), trust)

    @contextmanager
    def connect(self, timeout: float | None = _TIMEOUT) -> Iterator[Connection]:
        link = http.client.HTTPSConnection(urlsplit(self.url).netloc, timeout=timeout, context=self.trust)
        with closing(link):
            link.connect()
            yield Connection(link, self.token)
