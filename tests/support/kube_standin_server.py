"""The Kubernetes stand-in for many threads and objects: with watches, and over HTTP."""

import bisect
import contextlib
import itertools
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from tests.support.fault_rules import Call
from tests.support.kube_standin import KubeStandIn, StatusError, locate, selects


class SharedKube(KubeStandIn):
    def __init__(self):
        super().__init__()
        self._changed = threading.Condition(threading.RLock())
        self._lists = {}  # what is left of those that are being paged, by token
        self._tokens = itertools.count()
        self._closed = False
        self.calls = []  # over HTTP: the verb, and the resource with its subresource

    def changes(self, path, selector="", version=None, seconds=1e6):
        """Return the batches of events since a version, or from now on."""
        history, deadline = self.history[locate(path)[1]], time.monotonic() + seconds
        since = self.version if version is None else int(version)

        def batches(position):
            while True:
                with self._changed:
                    while len(history) == position:
                        if self._closed or not self._changed.wait(max(0, deadline - time.monotonic())):
                            return
                batch = history[position : position + 500]
                position += len(batch)
                yield [(event if selects(selector, one) else "DELETED", one) for event, one in batch]

        return batches(bisect.bisect(history, since, key=lambda entry: int(entry[1]["metadata"]["resourceVersion"])))

    @contextlib.contextmanager
    def served(self, port=0):
        """Give its URL. It asks for no credentials."""
        with ThreadingHTTPServer(("127.0.0.1", port), type("Handler", (_Handler,), {"kube": self})) as server:
            server.socket.listen(512)
            threading.Thread(target=server.serve_forever).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}"
            finally:
                self.end_watches()
                server.shutdown()

    def end_watches(self):
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _route(self, call, content_type):
        with self._changed:
            return super()._route(call, content_type)

    def _commit(self, resource, event, new):
        self._changed.notify_all()
        return super()._commit(resource, event, new)

    def _list(self, resource, namespace, query):
        """It goes through the objects once for a list, and not for each page."""
        if "continue" in query:
            version, items = self._lists.pop(query["continue"][0])
        else:
            selector, version = query.get("fieldSelector", [""])[0], self.version
            stored = sorted(self.objects[resource].items(), key=lambda item: item[0])
            items = (one for (home, _), one in stored if namespace in ("", home) and selects(selector, one))
        limit = int(query.get("limit", [0])[0]) or None
        page, metadata = list(itertools.islice(items, limit)), {"resourceVersion": str(version)}
        if len(page) == limit:
            metadata["continue"] = str(next(self._tokens))
            self._lists[metadata["continue"]] = version, items
            if len(self._lists) > 50:  # Many a list is never read to its end.
                del self._lists[next(iter(self._lists))]
        return {"metadata": metadata, "items": page}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass

    def answer(self):
        target, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        call = Call(self.command, target.path, parse_qs(target.query), json.loads(body or "null"))
        _, resource, _, part = locate(call.path)
        verb = "watch" if "watch" in call.query else _VERBS[self.command]
        self.kube.calls.append(f"{verb} {'/'.join(filter(None, (resource, part)))}")
        if verb == "watch":
            self._watch(call)
            return
        try:
            status, document = 200, self.kube._route(call, self.headers["Content-Type"])
        except StatusError as error:
            status, document = error.document["code"], error.document
        data = json.dumps(document).encode()
        self.wfile.write(b"HTTP/1.1 %d -\r\nContent-Length: %d\r\n\r\n%s" % (status, len(data), data))

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer  # noqa: N815

    def _watch(self, call):
        query = {name: value for name, (value,) in call.query.items()}
        selector, seconds = query.get("fieldSelector", ""), int(query["timeoutSeconds"])
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        for batch in self.kube.changes(call.path, selector, query["resourceVersion"], seconds):
            data = "".join(json.dumps({"type": event, "object": one}) + "\n" for event, one in batch).encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")


_VERBS = {"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
