"""The management socket. Whoever can open it may do everything, so only its owner can."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from http import HTTPStatus
from typing import cast
from urllib.parse import urlsplit
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import flask
import msgspec

from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.config.settings import Settings
from kuryr_pool.management import kuryr_routes
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.operations import PAUSE, OperationRequest, Run, refusal
from kuryr_pool.management.protocol import (
    MAX_REQUEST,
    ROUTE,
    Failed,
    OperationError,
    Reply,
    Running,
    check_size,
    parse_body,
)
from kuryr_pool.model.reading import FormatError, Json
from kuryr_pool.runtime.server import Site, listen_unix, on_thread_pool

LOG = logging.getLogger(__name__)

_NOT_LEADING = "This controller does not lead, or is still recovering its pools"
_KURYR_PATIENCE = 900.0  # its replies are not streamed, so we cannot tell that a client has left


def management_sites(settings: Settings, leading: Callable[[], Leader | None]) -> list[Site]:
    if not settings.kubernetes.enable_manager:
        return []
    try:
        listener = listen_unix(settings.pool_manager.sock_file, "[pool_manager] sock_file")
    except ConfigError as error:
        # Pods do not need it, and the command has another way.
        LOG.warning("Going on without a management socket: %s", error)
        return []
    return [Site(listener, on_thread_pool(SocketApi(leading).application(), MAX_REQUEST))]


class SocketApi:
    def __init__(self, leading: Callable[[], Leader | None], pause: Callable[[float], object] = time.sleep) -> None:
        self._leading = leading
        self._pause = pause

    def application(self) -> WSGIApplication:
        app = flask.Flask(__name__, static_folder=None)
        app.add_url_rule(ROUTE, view_func=self._request, methods=["POST"])
        for path, route in kuryr_routes.ROUTES.items():
            app.add_url_rule(path, path, self._kuryr_request, methods=[route.method])
        for status in (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED):
            app.register_error_handler(status, lambda _: _plain("Method not allowed.", HTTPStatus.METHOD_NOT_ALLOWED))

        def with_any_target(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
            # Kuryr's client asks for http://localhost/listPools, not for /listPools.
            with contextlib.suppress(ValueError):
                environ["PATH_INFO"] = urlsplit(environ["PATH_INFO"]).path
            return app(environ, start_response)

        return with_any_target

    def _request(self) -> flask.Response:
        try:
            request = OperationRequest.from_json(_body())
        except FormatError as error:
            return flask.make_response(msgspec.to_builtins(refusal(error)), HTTPStatus.BAD_REQUEST)
        leader = self._leading()
        if not (leader and leader.serving):
            return flask.make_response({"error": _NOT_LEADING}, HTTPStatus.SERVICE_UNAVAILABLE)
        # Even unchanged progress is written: a failing write is how we learn that the client has left.
        lines = (msgspec.json.encode(reply) + b"\n" for reply in self._replies(leader, request))
        return flask.Response(lines, mimetype="application/x-ndjson")

    def _kuryr_request(self) -> flask.Response:
        leader = self._leading()
        if not (leader and leader.serving):
            return _plain(f"{_NOT_LEADING}.", HTTPStatus.SERVICE_UNAVAILABLE)

        def call(operation: str, arguments: Json) -> object:
            request = OperationRequest.from_json({"operation": operation, "arguments": arguments})
            deadline = time.monotonic() + _KURYR_PATIENCE
            for reply in self._replies(leader, request):
                if isinstance(reply, Failed):
                    raise OperationError(reply.error)
                if not isinstance(reply, Running):
                    return reply.result
                if time.monotonic() > deadline:
                    break
            raise OperationError(f"Gave up waiting. {cast(Running, reply).progress}")

        try:
            return _plain(*kuryr_routes.ROUTES[flask.request.path].answer(call, _body()))
        except FormatError as error:
            return _plain(refusal(error).error, HTTPStatus.BAD_REQUEST)
        except OperationError as error:
            return _plain(str(error), HTTPStatus.CONFLICT)

    def _replies(self, leader: Leader, request: OperationRequest) -> Iterator[Reply]:
        with contextlib.closing(Run(leader, request)) as run:
            while isinstance(reply := run.step(), Running):
                yield reply
                self._pause(PAUSE)
        yield reply


def _body() -> Json:
    check_size(flask.request.content_length or 0)  # the server has not read one that is too long
    return parse_body(flask.request.get_data())


def _plain(text: str, status: HTTPStatus) -> flask.Response:
    return flask.Response(text, status, mimetype="text/plain")
