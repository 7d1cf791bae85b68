"""Serve WSGI applications. The only importer of eventlet, which is deprecated upstream.

Nothing is monkey-patched: that breaks netlink and network namespaces, which belong to real threads.
"""

import contextlib
import errno
import io
import logging
import os
import resource
import socket
import threading
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from kuryr_pool.config.declaring import ConfigError

os.environ.setdefault("EVENTLET_NO_GREENDNS", "yes")  # its resolver would take 15 MB, unused
with warnings.catch_warnings(action="ignore"):
    import eventlet
    import eventlet.greenio
    import eventlet.hubs
    import eventlet.tpool
    import eventlet.wsgi

LOG = logging.getLogger(__name__)

_CLIENT_TIMEOUT = 30.0
_ACCEPT_PAUSE = 0.1
_LISTENER_GONE = (errno.EBADF, errno.EINVAL, errno.ENOTSOCK)


@dataclass(frozen=True)
class Site:
    """An application on a listening socket.

    A `blocking` one runs on the thread pool, with its body read beforehand. Any other runs on the
    server's own thread and must never wait.
    """

    listener: socket.socket
    application: WSGIApplication
    blocking: bool = True
    max_body: int = 1 << 20

    @property
    def max_connections(self) -> int:
        """Each site has its own, so that a crowd at one keeps nobody from another."""
        return min(1024, descriptor_share(8)) if self.blocking else min(64, descriptor_share(16))


def descriptor_share(parts: int) -> int:
    """Return one of so many equal parts of the descriptors that the process may open."""
    return max(2, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // parts)


def listen_tcp(port: int, option: str) -> socket.socket:
    both = socket.has_dualstack_ipv6()
    try:
        return socket.create_server(("", port), family=socket.AF_INET6 if both else socket.AF_INET, dualstack_ipv6=both)
    except OSError as error:
        raise ConfigError(f"{option} = {port}: {os.strerror(error.errno or 0)}; choose another port") from None


def listen_unix(path: str, option: str) -> socket.socket:
    """Listen on a socket that only this user can open, in place of a dead process's."""
    listener = socket.socket(socket.AF_UNIX)
    try:
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(path) == 0:
                raise OSError("another process listens there")
        Path(path).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if Path(path).is_socket():
            os.unlink(path)
        os.fchmod(listener.fileno(), 0o600)  # bind gives the file this mode, so it is never open to others
        listener.bind(path)
        listener.listen(1024)
    except OSError as error:
        listener.close()
        raise ConfigError(f"{option}: cannot listen on {path} ({error}); choose another path") from None
    return listener


class Server:
    """All of a process's sites, on one thread. There is one at a time, since eventlet has one thread pool."""

    def __init__(self, sites: Iterable[Site], threads: int) -> None:
        self._threads = threads
        self._stop_reader, self._stop_writer = socket.socketpair()
        self._thread = threading.Thread(target=self._run, name="server", daemon=True)
        self._listeners = [_Listener(site) for site in sites]

    @property
    def alive(self) -> bool:
        """Whether every site still accepts connections."""
        return self._thread.is_alive() and not any(listener.failed for listener in self._listeners)

    def start(self) -> None:
        self._thread.start()

    def stop(self, patience: float = 5.0) -> None:
        """Accept no more requests, and wait up to `patience` seconds for those under way."""
        self._stop_writer.close()
        self._thread.join(patience)

    def _run(self) -> None:
        eventlet.tpool.set_num_threads(self._threads)
        eventlet.tpool.setup()  # or the first request would wait for every thread to start
        servers = [eventlet.spawn(listener.serve) for listener in self._listeners]
        eventlet.sleep(0)  # lets them start: one that is stopped first would never close its socket
        with self._stop_reader:
            eventlet.hubs.trampoline(self._stop_reader, read=True)
        for server in servers:
            server.kill(SystemExit)  # eventlet.wsgi then finishes its open requests
        for server in servers:
            with contextlib.suppress(SystemExit):
                server.wait()
        eventlet.tpool.killall()


class _Listener:
    """A site's socket as eventlet.wsgi sees it, which would close it for good at the first failed accept."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._limit = site.max_connections
        self._clients: list[Any] = []  # oldest first
        self.failed = False
        self.family, self.getsockname = site.listener.family, site.listener.getsockname

    def serve(self) -> None:
        site = self._site
        try:
            self._socket = eventlet.greenio.GreenSocket(site.listener)
            eventlet.wsgi.server(
                self,
                _on_thread_pool(site) if site.blocking else site.application,
                log=_Quiet(),
                max_size=self._limit,
                log_output=False,
                debug=False,
                keepalive=False,
                socket_timeout=_CLIENT_TIMEOUT,
                minimum_chunk_size=0,
            )
        except Exception:
            self.failed = True
            LOG.exception("A listener has died")

    def accept(self) -> tuple[Any, object]:
        client, address = self._next_client()
        if not self._site.blocking:
            self._make_room()
            self._clients.append(client)
        return client, address

    def close(self) -> None:
        self._socket.close()

    def _next_client(self) -> Any:
        complained = False
        while True:
            try:
                return self._socket.accept()
            except OSError as error:
                if error.errno in _LISTENER_GONE:
                    self.failed = True  # now: eventlet first waits for the open requests
                    raise
                if not complained:
                    LOG.warning("Cannot accept connections on %s for now: %s", self.getsockname(), error)
                    complained = True
            eventlet.sleep(_ACCEPT_PAUSE)

    def _make_room(self) -> None:
        """This application answers at once, so whoever stays is idle or slow, and must not keep a probe out."""
        eventlet.sleep(0)  # answers those who have asked
        self._clients = [client for client in self._clients if client.fileno() >= 0]
        if len(self._clients) >= self._limit:
            with contextlib.suppress(OSError):
                self._clients.pop(0).shutdown(socket.SHUT_RDWR)


class _Quiet:
    """eventlet's log, with its chatter demoted."""

    info = debug = staticmethod(LOG.debug)
    error = staticmethod(LOG.error)


def _on_thread_pool(site: Site) -> WSGIApplication:
    def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        # The connection belongs to this thread. One byte too many lets the application refuse the rest.
        source = environ["wsgi.input"]
        declared = source.content_length or 0
        body = source.read(site.max_body + 1) if declared <= site.max_body else b""
        length = declared if declared > site.max_body else len(body)
        if length > site.max_body:  # A client reads the refusal only once it has sent everything.
            environ["eventlet.posthooks"].append((_discard, (source,), {}))
        environ.update({"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(length)})
        environ.pop("HTTP_TRANSFER_ENCODING", None)
        streams = False

        def start(status: str, headers: list[tuple[str, str]], *error: object) -> object:
            nonlocal streams
            streams = not any(name == "Content-Length" for name, _ in headers)
            return start_response(status, headers)

        chunks: Iterable[bytes] = eventlet.tpool.execute(site.application, environ, start)
        return _pulled_on_thread_pool(iter(chunks)) if streams else chunks

    return application


def _discard(_: WSGIEnvironment, source: eventlet.wsgi.Input) -> None:
    with contextlib.suppress(OSError, ValueError):
        while source.read(1 << 16):
            pass


def _pulled_on_thread_pool(chunks: Iterator[bytes]) -> Iterator[bytes]:
    while (chunk := eventlet.tpool.execute(next, chunks, None)) is not None:
        yield chunk
