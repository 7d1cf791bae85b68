"""The REST API on the daemon's socket. A body is ready for the shim to print as it is."""

import json
import logging
import time
from concurrent.futures import Future
from http import HTTPStatus

from prometheus_client import CollectorRegistry, Histogram

from kuryr_pool.daemon.cni.request import Request
from kuryr_pool.daemon.cni.verbs import Verbs
from kuryr_pool.daemon.errors import CniError, Code
from kuryr_pool.daemon.names import LOOPBACK, VERSIONS
from kuryr_pool.model.reading import Json
from kuryr_pool.runtime.health import verdict
from kuryr_pool.runtime.server import Reply
from kuryr_pool.runtime.tasks import Steps, Tasks, Wake

LOG = logging.getLogger(__name__)

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 30, 60, 120, 180)
_STATUS = {
    Code.UNKNOWN_CONTAINER: HTTPStatus.GONE,
    Code.CHECK_FAILED: HTTPStatus.CONFLICT,
    Code.TRY_AGAIN: HTTPStatus.GATEWAY_TIMEOUT,
    Code.UNAVAILABLE: HTTPStatus.SERVICE_UNAVAILABLE,
    Code.IO_FAILURE: HTTPStatus.INTERNAL_SERVER_ERROR,
    Code.INTERNAL: HTTPStatus.INTERNAL_SERVER_ERROR,
}


def _reply(status: HTTPStatus, document: Json) -> Reply:
    return Reply(status, json.dumps(document).encode(), "application/json")


def _refusal(error: CniError, version: str = VERSIONS[-1], status: HTTPStatus | None = None) -> Reply:
    status = status or _STATUS.get(error.code, HTTPStatus.BAD_REQUEST)
    return _reply(status, {"cniVersion": version, "code": error.code, "msg": str(error)})


def _bad_request(status: HTTPStatus, message: str | None = None) -> Reply:
    return _refusal(CniError(Code.BAD_CONFIGURATION, message or status.phrase), status=status)


class Api:
    def __init__(self, verbs: Verbs, calls: Tasks, metrics: CollectorRegistry) -> None:
        self._verbs = verbs
        self._calls = calls
        self._others = {"DEL": verbs.delete, "CHECK": verbs.check, "GC": verbs.collect, "STATUS": verbs.status}
        self._commands = {f"/{command.lower()}Network": command for command in ("ADD", *self._others)}
        self._duration = Histogram(
            "kuryr_cni_request_duration_seconds",
            "Time that the daemon took to answer a CNI request, waiting included.",
            ("command", "error"),
            buckets=_BUCKETS,
            registry=metrics,
        )

    def begin(self, method: str, path: str, body: bytes | None) -> Future[Reply]:
        began = time.monotonic()
        return self._calls.submit(lambda wake: self._route(method, path, body, began, wake))

    def _route(self, method: str, path: str, body: bytes | None, began: float, wake: Wake) -> Steps[Reply]:
        if (method, path) == ("GET", "/health"):
            return verdict(self._verbs.obstacle(), HTTPStatus.SERVICE_UNAVAILABLE)
        if (command := self._commands.get(path)) is None:
            return _bad_request(HTTPStatus.NOT_FOUND)
        if method != "POST":
            return _bad_request(HTTPStatus.METHOD_NOT_ALLOWED)
        if body is None:
            return _bad_request(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "the request is larger than 1 MiB")
        reply = yield from self._serve(command, body, wake)
        self._duration.labels(command, reply.status >= HTTPStatus.BAD_REQUEST).observe(time.monotonic() - began)
        return reply

    def _serve(self, command: str, body: bytes, wake: Wake) -> Steps[Reply]:
        version = VERSIONS[-1]
        try:
            request = Request.parse(body)
            version = request.version
            request.require_version(command)
            if request.config.get("type") == LOOPBACK:
                result = self._verbs.serve_loopback(command, request)
                return _reply(HTTPStatus.ACCEPTED, result) if result else Reply(HTTPStatus.NO_CONTENT)
            if command == "ADD":
                return _reply(HTTPStatus.ACCEPTED, (yield from self._verbs.add(request, wake)))
            self._others[command](request)
            return Reply(HTTPStatus.NO_CONTENT)
        except CniError as error:
            LOG.log(logging.DEBUG if command == "STATUS" else logging.WARNING, "%s refused: %s", command, error)
            return _refusal(error, version)
        except OSError as error:
            LOG.exception("%s failed", command)
            return _refusal(CniError(Code.IO_FAILURE, f"{command} failed on the node: {error.strerror}"), version)
        except Exception:
            LOG.exception("%s failed", command)
            return _refusal(CniError(Code.INTERNAL, "kuryr-daemon failed; its log has the cause"), version)
