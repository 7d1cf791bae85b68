"""The two ways to a controller. Each yields its replies, and cancels the request when it is closed early."""

import contextlib
import http.client
import json
import socket
import time
from collections.abc import Generator
from http import HTTPStatus
from typing import TYPE_CHECKING

from kuryr_pool.cli.errors import CommandError, NoRoleError, UnreachableError
from kuryr_pool.management.protocol import FAILED, ROUTE, SUCCEEDED, only_looks, unpack
from kuryr_pool.model import API_VERSION
from kuryr_pool.model.reading import Json
from kuryr_pool.model.stored import load
from kuryr_pool.model.stored_request import RequestStatus

if TYPE_CHECKING:
    from kuryr_pool.kube.client import KubeClient

Replies = Generator[Json, None, None]

_FIRST_POLL, _SLOWEST_POLL = 0.02, 0.5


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
    from kuryr_pool.kube.client import KubeError

    path = _submit(kube, request)
    deadline, pause = time.monotonic() + patience, _FIRST_POLL
    try:
        while True:
            time.sleep(pause)
            pause = min(1.5 * pause, _SLOWEST_POLL)
            try:
                status = load(kube.request("GET", path).get("status") or {}, RequestStatus, "the answer")
            except KubeError as error:
                if error.not_found:
                    raise CommandError(f"Someone deleted the request {path}, which cancels it") from None
                if error.throttled:  # The client has waited for as long as --timeout allows.
                    raise
                yield {"progress": "Waiting for the Kubernetes API"}
                continue
            if status.phase == SUCCEEDED:
                yield {"result": unpack(status.result or "")}
            elif status.phase == FAILED:
                yield {"error": status.error}
            elif status.phase:
                yield {"progress": status.progress or ""}
            elif time.monotonic() > deadline:
                raise UnreachableError(f"no leader took the request in {patience:g} s: see kuryr-controller's log")
    finally:
        with contextlib.suppress(KubeError):  # the leader sweeps what we leave
            kube.request("DELETE", path)


def _submit(kube: "KubeClient", request: Json) -> str:
    """Store the request, and return its path. An operator's is always a ControllerRequest, out of viewers' reach."""
    from kuryr_pool.kube import paths
    from kuryr_pool.kube.client import KubeError

    kinds, role = {"ControllerRequest": paths.CONTROLLER_REQUESTS}, "kuryr-pool-operator"
    if only_looks(request["operation"], request["arguments"]):
        kinds["ControllerQuery"] = paths.CONTROLLER_QUERIES
        role += " or, just to look, kuryr-pool-viewer"
    for kind, collection in kinds.items():
        body = {"apiVersion": API_VERSION, "kind": kind, "metadata": {"generateName": "cli-"}, "spec": request}
        try:
            return paths.named(collection, kube.request("POST", collection, body)["metadata"]["name"])
        except KubeError as error:
            if error.not_found:
                raise UnreachableError(f"kuryr-pool is not installed in this cluster ({error})") from None
            if error.status != HTTPStatus.FORBIDDEN:
                raise UnreachableError(str(error)) from None
            refusal = error
    raise NoRoleError(f"you need the ClusterRole {role} ({refusal})")
