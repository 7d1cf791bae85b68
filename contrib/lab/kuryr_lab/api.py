"""A small JSON client for the lab's APIs, which answer only on the control host's network."""

import http.client
import json
import ssl
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode, urlsplit

from . import paths
from .hosts import CONTROL
from .tasks import LabError

_TIMEOUT = 180


class ApiError(LabError):
    def __init__(self, request: str, status: int, body: str) -> None:
        super().__init__(f"{request} answered {status}: {body}")
        self.status = status


@dataclass(frozen=True)
class Api:
    url: str
    headers: dict[str, str] = field(default_factory=dict, repr=False)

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
        _, content = self.exchange(method, path, body)
        return json.loads(content) if content else None

    def exchange(self, method: str, path: str, body: object = None) -> tuple[http.client.HTTPMessage, str]:
        """The reply's headers and text. Raises ApiError for a status of 400 or more."""
        url = urlsplit(self.url)
        connection = http.client.HTTPConnection(url.netloc, timeout=_TIMEOUT)
        if url.scheme == "https":
            trust = ssl.create_default_context(cafile=paths.CERTIFICATE)
            connection = http.client.HTTPSConnection(url.netloc, timeout=_TIMEOUT, context=trust)
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Content-Type": kind, "User-Agent": "kuryr-lab", **self.headers}
        try:
            with CONTROL.network():
                connection.connect()
            connection.request(method, url.path + path, None if body is None else json.dumps(body), headers)
            reply = connection.getresponse()
            content = reply.read().decode()
        finally:
            connection.close()
        if reply.status >= 400:
            raise ApiError(f"{method} {self.url}{path}", reply.status, content)
        return reply.headers, content
