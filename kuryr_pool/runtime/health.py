"""/ready, /alive and /metrics."""

from collections.abc import Callable

import flask
import prometheus_client

from kuryr_pool.runtime.server import Site, listen_tcp

# Returns what is wrong, or None. It must not wait: a probe has to be answered while every worker is busy.
Check = Callable[[], str | None]


def health_sites(port: int, option: str, *, ready: Check, alive: Check) -> list[Site]:
    application = flask.Flask(__name__)

    @application.get("/<any(ready, alive):probe>")
    def answer(probe: str) -> flask.Response:
        fault = ready() if probe == "ready" else alive()
        return flask.Response(fault or "ok", 500 if fault else 200, mimetype="text/plain")

    return [Site(listen_tcp(port, option), application, blocking=False)] if port else []


def metrics_sites(port: int, option: str, registry: prometheus_client.CollectorRegistry) -> list[Site]:
    prometheus_client.ProcessCollector(registry=registry)
    application = prometheus_client.make_wsgi_app(registry)
    return [Site(listen_tcp(port, option), application, blocking=False)] if port else []
