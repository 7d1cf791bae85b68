"""The two ways to a controller. Each yields its replies, and cancels the request when it is closed early."""

import contextlib
import http.client
import json
import socket
import time
from collections.abc import Generator
from http import HTTPStatus
from typing import TYPE_CHECKING

from kuryr_pool.cli.errors import CommandError, UnreachableError
from kuryr_pool.controller.management.protocol import FAILED, ROUTE, SUCCEEDED, unpack
from kuryr_pool.model import API_VERSION
from kuryr_pool.model.reading import Json

if TYPE_CHECKING:
    from kuryr_pool.kube.client import KubeClient

Replies = Generator[Json, None, None]

_FIRST_POLL, _SLOWEST_POLL = 0.02, 0.5
_HINTS: dict[int | None, str] = {
    HTTPStatus.NOT_FOUND: "kuryr-pool is not installed in this cluster",
    HTTPStatus.FORBIDDEN: "you need the ClusterRole kuryr-pool-operator",
}


def over_socket(path: str, request: Json, timeout: float) -> Replies:
    with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(timeout)
        try:
            connection.sock.connect(path)
        except OSError as error:
            raise UnreachableError(f"its socket {path} cannot be opened ({error.strerror or error})") from None
        try:
            connection.request("POST", ROUTE, json.dumps(request), {"Content-Type": "application/json"})
            with connection.getresponse() as response:
                if response.status == HTTPStatus.SERVICE_UNAVAILABLE:
                    raise UnreachableError(f"the controller at {path} does not lead")
                yield from map(json.loads, response)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise CommandError(f"The controller at {path} did not answer in full: {error}") from None


def over_kubernetes(kube: "KubeClient", request: Json, patience: float) -> Replies:
    """`patience` is how long a leader may take to start on the request."""
    from kuryr_pool.kube import paths
    from kuryr_pool.kube.client import KubeError

    body = {"apiVersion": API_VERSION, "kind": "ControllerRequest", "metadata": {"generateName": "cli-"}}
    try:
        name = kube.request("POST", paths.CONTROLLER_REQUESTS, {**body, "spec": request})["metadata"]["name"]
    except KubeError as error:
        raise UnreachableError(f"{_HINTS[error.status]} ({error})" if error.status in _HINTS else str(error)) from None
    path, deadline, pause = paths.named(paths.CONTROLLER_REQUESTS, name), time.monotonic() + patience, _FIRST_POLL
    try:
        while True:
            time.sleep(pause)
            pause = min(1.5 * pause, _SLOWEST_POLL)
            try:
                status = kube.request("GET", path).get("status") or {}
            except KubeError as error:
                if error.not_found:
                    raise CommandError(f"Someone deleted the ControllerRequest {name}, which cancels it") from None
                yield {"progress": "Waiting for the Kubernetes API"}
                continue
            if status.get("phase") == SUCCEEDED:
                yield {"result": unpack(status["result"])}
            elif status.get("phase") == FAILED:
                yield {"error": status["error"]}
            elif status:
                yield {"progress": status.get("progress", "")}
            elif time.monotonic() > deadline:
                raise UnreachableError(f"no leader took the request in {patience:g} s: see kuryr-controller's log")
    finally:
        with contextlib.suppress(KubeError):  # the leader sweeps what we leave
            kube.request("DELETE", path)
