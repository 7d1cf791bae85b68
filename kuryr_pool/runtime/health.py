"""/ready, /alive and /metrics."""

from collections.abc import Callable, Iterable
from http import HTTPStatus
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import prometheus_client

from kuryr_pool import __version__
from kuryr_pool.runtime.server import Reply, Site, listen_tcp

# Returns what is wrong, or None. It must not wait: a probe has to be answered while every worker is busy.
Check = Callable[[], str | None]


def health_sites(
    port: int, option: str, *, ready: Check, alive: Check, report: WSGIApplication | None = None
) -> list[Site]:
    probes = {"/ready": ready, "/alive": alive}

    def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if report and environ["PATH_INFO"] == "/report":
            return report(environ, start_response)
        check = probes.get(environ["PATH_INFO"])
        if check is None:
            return Reply(HTTPStatus.NOT_FOUND, b"ask for /ready or /alive").send(start_response)
        return verdict(check(), HTTPStatus.INTERNAL_SERVER_ERROR).send(start_response)

    return [Site(listen_tcp(port, option), application, public=True)] if port else []


def verdict(fault: str | None, failing: HTTPStatus) -> Reply:
    return Reply(failing, fault.encode(errors="replace")) if fault else Reply(HTTPStatus.OK, b"ok")


def metrics_sites(port: int, option: str, registry: prometheus_client.CollectorRegistry) -> list[Site]:
    prometheus_client.ProcessCollector(registry=registry)
    build = prometheus_client.Info("kuryr_build", "The release that this process runs", registry=registry)
    build.info({"version": __version__})
    application = prometheus_client.make_wsgi_app(registry)
    return [Site(listen_tcp(port, option), application, public=True)] if port else []
