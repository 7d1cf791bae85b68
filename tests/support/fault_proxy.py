"""An HTTP proxy that puts faults in front of a real server, such as Neutron or the Kubernetes API."""

import contextlib
import http.client
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from tests.support.fault_rules import Answer, Call, Faults, ReplyLostError

_OURS_TO_SET = {"connection", "content-length", "transfer-encoding", "accept-encoding", "date", "server"}


class FaultProxy(ThreadingHTTPServer):
    """Serves plain HTTP at `url` inside a `with` block. `tls` is the SSLContext for an https upstream.

    It passes the Host header on, so that links in Neutron's answers lead back through it. A watch is relayed as it
    comes: a fault can refuse or delay it, and `cut_streams` ends it in the middle of a chunk.
    """

    daemon_threads = False  # so that closing joins them

    def __init__(self, upstream, tls=None, listener=None):
        super().__init__(("127.0.0.1", 0), _Relay, bind_and_activate=listener is None)
        if listener is not None:  # made by the caller, in another network namespace
            self.socket.close()
            self.socket = listener
        self.url = "http://{}:{}".format(*self.socket.getsockname())
        self.faults = Faults()
        self.streams = set()
        self._upstream = urlsplit(upstream).netloc
        self._tls = tls
        self._thread = threading.Thread(target=self.serve_forever, args=(0.01,), name="fault-proxy")

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self._thread.join()
        self.cut_streams()
        self.server_close()

    def cut_streams(self):
        for upstream in list(self.streams):
            with contextlib.suppress(OSError):
                upstream.shutdown(socket.SHUT_RDWR)

    def connect(self):
        if self._tls:
            return http.client.HTTPSConnection(self._upstream, timeout=300, context=self._tls)
        return http.client.HTTPConnection(self._upstream, timeout=300)


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def relay(self):
        self.close_connection = True
        target = urlsplit(self.path)
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        call = Call(self.command, target.path, parse_qs(target.query), json.loads(data or "null"))
        headers = {name: value for name, value in self.headers.items() if name.lower() not in _OURS_TO_SET}

        def work():
            with contextlib.closing(self.server.connect()) as upstream:
                upstream.request(call.method, self.path, data or None, headers)
                wire, response = upstream.sock, upstream.getresponse()
                passed = {name: value for name, value in response.getheaders() if name.lower() not in _OURS_TO_SET}
                if "watch" in call.query and response.status == 200:
                    self._stream(wire, response, passed)
                return Answer(response.status, response.read(), passed)

        with contextlib.suppress(ReplyLostError, OSError, http.client.HTTPException):
            answer = self.server.faults.run(call, work)
            self._begin(answer.status, {**answer.headers, "Content-Length": str(len(answer.data))})
            self.wfile.write(answer.data)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay  # noqa: N815

    def _stream(self, wire, response, headers):
        self.server.streams.add(wire)
        try:
            self._begin(response.status, {**headers, "Transfer-Encoding": "chunked"})
            while chunk := response.read1():
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")
        except (OSError, http.client.HTTPException):
            self.wfile.write(b'ff\r\n{"type":')
        finally:
            self.server.streams.discard(wire)
        raise ReplyLostError  # nothing is left to send

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in {**headers, "Connection": "close"}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        """The calls are in `faults.calls`."""
