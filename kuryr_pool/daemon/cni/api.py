"""The REST API on the daemon's socket. A body is ready for the shim to print as it is."""

import json
import logging
import time
from collections.abc import Callable
from http import HTTPStatus

import flask
from prometheus_client import CollectorRegistry, Histogram
from werkzeug.exceptions import HTTPException

from kuryr_pool.daemon.cni.request import MAX_BODY, Request
from kuryr_pool.daemon.cni.verbs import Verbs
from kuryr_pool.daemon.errors import CniError, Code
from kuryr_pool.daemon.names import VERSIONS
from kuryr_pool.model.reading import Json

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


def _reply(status: int, document: Json) -> flask.Response:
    return flask.Response(json.dumps(document).encode(), status, content_type="application/json")


def _refusal(error: CniError, version: str = VERSIONS[-1], status: int | None = None) -> flask.Response:
    status = status or _STATUS.get(error.code, HTTPStatus.BAD_REQUEST)
    return _reply(status, {"cniVersion": version, "code": error.code, "msg": str(error)})


def _serve(command: str, verb: Callable[[Request], Json | None], body: bytes) -> flask.Response:
    version = VERSIONS[-1]
    try:
        request = Request.parse(body)
        version = request.version
        request.require_version(command)
        result = verb(request)
    except CniError as error:
        LOG.log(logging.DEBUG if command == "STATUS" else logging.WARNING, "%s refused: %s", command, error)
        return _refusal(error, version)
    except OSError as error:
        LOG.exception("%s failed", command)
        return _refusal(CniError(Code.IO_FAILURE, f"{command} failed on the node: {error.strerror}"), version)
    return flask.Response(status=HTTPStatus.NO_CONTENT) if result is None else _reply(HTTPStatus.ACCEPTED, result)


def build_api(verbs: Verbs, metrics: CollectorRegistry) -> flask.Flask:
    application = flask.Flask(__name__, static_folder=None)
    application.config["MAX_CONTENT_LENGTH"] = MAX_BODY
    duration = Histogram(
        "kuryr_cni_request_duration_seconds",
        "Time that the daemon took to answer a CNI request, waiting included.",
        ("command", "error"),
        buckets=_BUCKETS,
        registry=metrics,
    )

    def route(command: str, verb: Callable[[Request], Json | None]) -> None:
        def view() -> flask.Response:
            began = time.monotonic()
            response = _serve(command, verb, flask.request.get_data())
            duration.labels(command, response.status_code >= HTTPStatus.BAD_REQUEST).observe(time.monotonic() - began)
            return response

        application.add_url_rule(f"/{command.lower()}Network", command, view, methods=["POST"])

    route("ADD", verbs.add)
    route("DEL", verbs.delete)
    route("CHECK", verbs.check)
    route("GC", verbs.collect)
    route("STATUS", verbs.status)

    @application.get("/health")
    def health() -> flask.Response:
        obstacle = verbs.obstacle()
        return flask.Response(obstacle or "ok", 503 if obstacle else 200, mimetype="text/plain")

    @application.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> flask.Response:
        if error.code == HTTPStatus.INTERNAL_SERVER_ERROR:
            return _refusal(CniError(Code.INTERNAL, "kuryr-daemon failed; its log has the cause"))
        too_large = error.code == HTTPStatus.REQUEST_ENTITY_TOO_LARGE
        message = "the request is larger than 1 MiB" if too_large else error.name
        return _refusal(CniError(Code.BAD_CONFIGURATION, message), status=error.code)

    return application
