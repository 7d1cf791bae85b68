"""Serve WSGI applications. The only importer of eventlet, which is deprecated upstream.

Nothing is monkey-patched: that breaks netlink and network namespaces, which belong to real threads.
"""

import contextlib
import errno
import io
import logging
import os
import resource
import select
import socket
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from kuryr_pool.config.declaring import ConfigError

os.environ.setdefault("EVENTLET_NO_GREENDNS", "yes")  # its resolver would take 15 MB, unused
with warnings.catch_warnings(action="ignore"):
    import eventlet
    import eventlet.event
    import eventlet.greenio
    import eventlet.hubs
    import eventlet.tpool
    import eventlet.wsgi

LOG = logging.getLogger(__name__)

_CLIENT_TIMEOUT = 30.0
_ACCEPT_PAUSE = 0.1
_SMALL_BODY = 8 << 10
_LISTENER_GONE = (errno.EBADF, errno.EINVAL, errno.ENOTSOCK)


@dataclass(frozen=True)
class Site:
    """An application on a listening socket. It runs on the server's thread, which it must never block.

    One that takes time is wrapped in `on_thread_pool` or made by `deferred`. A `public` one answers at once.
    """

    listener: socket.socket
    application: WSGIApplication
    public: bool = False

    @property
    def max_connections(self) -> int:
        """Each site has its own, so that a crowd at one keeps nobody from another."""
        return min(64, descriptor_share(16)) if self.public else min(1024, descriptor_share(8))


@dataclass(frozen=True)
class Reply:
    status: HTTPStatus
    body: bytes = b""
    content_type: str = "text/plain; charset=utf-8"

    def send(self, start_response: StartResponse) -> list[bytes]:
        headers = [("Content-Type", self.content_type), ("Content-Length", str(len(self.body)))]
        start_response(f"{self.status.value} {self.status.phrase}", headers)
        return [self.body]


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

    def __init__(self, sites: Iterable[Site], threads: int = 0) -> None:
        """`threads` serve the applications that are `on_thread_pool`."""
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
        if self._threads:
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
                site.application,
                log=_Quiet(),
                protocol=_Protocol,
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
        if self._site.public:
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


class _Protocol(eventlet.wsgi.HttpProtocol):  # type: ignore[misc]
    def finish(self) -> None:
        """If the client has gone, eventlet skips this, and its descriptor stays until the collector runs."""
        self.rfile.close()
        super().finish()


class _Quiet:
    """eventlet's log, with its chatter demoted."""

    info = debug = staticmethod(LOG.debug)
    error = staticmethod(LOG.error)


def deferred(begin: Callable[[str, str, bytes | None], Future[Reply]], max_body: int) -> WSGIApplication:
    """Return an application whose requests hold no thread while their replies are due.

    `begin` gets the method, the path and the body, which is None if too large. The large bodies that are in hand add
    up to `max_body` at most, and further ones stay unread until there is room.
    """
    budget = _Budget(max_body)

    def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        source = environ["wsgi.input"]
        size = max_body if source.chunked_input else source.content_length or 0
        with budget.taken(size if _SMALL_BODY < size <= max_body else 0):
            body, length = _read_body(environ, max_body)
            due = begin(environ["REQUEST_METHOD"], environ["PATH_INFO"], body if length <= max_body else None)
            reply = _await(due, source.get_socket())
        return reply.send(start_response)

    return application


class _Budget:
    """For the server's thread alone."""

    def __init__(self, size: int) -> None:
        self._left = size
        self._freed = eventlet.event.Event()

    @contextlib.contextmanager
    def taken(self, amount: int) -> Iterator[None]:
        while amount > self._left:
            self._freed.wait()
        self._left -= amount
        try:
            yield
        finally:
            self._left += amount
            freed, self._freed = self._freed, eventlet.event.Event()
            freed.send()


def _await(reply: Future[Reply], client: socket.socket) -> Reply:
    """A client that closes its unix socket cancels the reply. One that only ends its sending still wants it."""
    signal = os.eventfd(0)
    reply.add_done_callback(lambda _: os.eventfd_write(signal, 1))
    with select.epoll() as either:
        either.register(signal, select.EPOLLIN)
        either.register(client, select.EPOLLHUP)
        eventlet.hubs.trampoline(either.fileno(), read=True)
        if signal not in dict(either.poll(0)):
            reply.cancel()
            eventlet.hubs.trampoline(signal, read=True)
    os.close(signal)  # only now: the callback must not write to a number that is another's
    return Reply(HTTPStatus.REQUEST_TIMEOUT) if reply.cancelled() else reply.result()


def _read_body(environ: WSGIEnvironment, limit: int) -> tuple[bytes, int]:
    """Return the body and its length. Of one that is past the limit, only the length counts."""
    source = environ["wsgi.input"]
    declared = source.content_length or 0
    body = source.read(limit + 1) if declared <= limit else b""
    length = declared if declared > limit else len(body)
    if length > limit:  # A client reads the refusal only once it has sent everything.
        environ["eventlet.posthooks"].append((_discard, (source,), {}))
    return body, length


def on_thread_pool(blocking: WSGIApplication, max_body: int = 1 << 20) -> WSGIApplication:
    """The application must itself refuse a CONTENT_LENGTH that is past `max_body`."""

    def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        body, length = _read_body(environ, max_body)  # here, since the connection belongs to this thread
        environ.update({"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(length)})
        environ.pop("HTTP_TRANSFER_ENCODING", None)
        streams = False

        def start(status: str, headers: list[tuple[str, str]], *error: object) -> object:
            nonlocal streams
            streams = not any(name == "Content-Length" for name, _ in headers)
            return start_response(status, headers)

        chunks: Iterable[bytes] = eventlet.tpool.execute(blocking, environ, start)
        return _pulled_on_thread_pool(iter(chunks)) if streams else chunks

    return application


def _discard(_: WSGIEnvironment, source: eventlet.wsgi.Input) -> None:
    with contextlib.suppress(OSError, ValueError):
        while source.read(1 << 16):
            pass


def _pulled_on_thread_pool(chunks: Iterator[bytes]) -> Iterator[bytes]:
    while (chunk := eventlet.tpool.execute(next, chunks, None)) is not None:
        yield chunk
