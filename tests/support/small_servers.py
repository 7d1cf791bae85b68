"""Servers on loopback that show what a client sends: an API server over TLS, a proxy, and Keystone with Neutron."""

import contextlib
import json
import select
import socket
import ssl
import subprocess
import threading

# Not `import http.server`: importing eventlet leaves a green copy under that attribute.
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def make_certificate(folder, name, names="IP:127.0.0.1"):
    """Write NAME.crt, which is its own CA, and NAME.key."""
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    request = f"openssl req -x509 -newkey ed25519 -nodes -subj /CN={name} -addext subjectAltName={names}".split()
    subprocess.run([*request, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    return certificate, key


@contextlib.contextmanager
def serving(answer, certificate=None, clients=()):
    """Yield the URL. `answer` takes the request's handler, and returns a status, a document and headers."""

    class Handler(BaseHTTPRequestHandler):
        def handle(self):
            with contextlib.suppress(ssl.SSLError, ConnectionError):  # a client that does not trust us
                super().handle()

        def do_GET(self):
            self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
            status, document, headers = answer(self)
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if document is None else json.dumps(document).encode())

        def do_POST(self):
            self.do_GET()

        def do_CONNECT(self):
            with socket.create_connection(answer(self)) as onward, contextlib.suppress(OSError):
                self.send_response(200)
                self.end_headers()
                other = {onward: self.connection, self.connection: onward}
                while data := (source := select.select(other, (), ())[0][0]).recv(1 << 16):
                    other[source].sendall(data)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            context.verify_mode = ssl.CERT_OPTIONAL
            for client in clients:
                context.load_verify_locations(client)
            server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        try:
            yield f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


def who_asks(request):
    """An API server's answer. It refuses the token `revoked`."""
    peer = request.connection.getpeercert() if isinstance(request.connection, ssl.SSLSocket) else None
    seen = {
        "path": request.path,
        "authorization": request.headers["Authorization"],
        "certificate": peer and peer["subject"][0][0][1],
        "as": [[name, value] for name, value in request.headers.items() if name.startswith("Impersonate-")],
    }
    return 401 if seen["authorization"] == "Bearer revoked" else 200, seen, {}


def keystone_error(status):
    return status, {"error": {"code": status, "message": "No.", "title": "No"}}, {}


class SmallCloud:
    """Keystone at /v3 and Neutron at /v2.0. A token is named for the secret that it was given for."""

    def __init__(self):
        self.secrets = {"old-secret"}
        self.endpoint = ""  # what follows the address in the catalogue
        self.may_see_projects = True
        self.spoilt = {}  # by path: the answers to give first
        self.logins, self.paths = [], []

    def __call__(self, request):
        path = request.path.partition("?")[0].rstrip("/")
        scheme = "https" if isinstance(request.connection, ssl.SSLSocket) else "http"
        root, token = f"{scheme}://{request.headers['Host']}", request.headers["X-Auth-Token"] or ""
        self.paths.append(path)
        if self.spoilt.get(path):
            return self.spoilt[path].pop(0)
        if path == "/v3":
            return 200, {"version": {"id": "v3.14", "status": "stable", "links": _links(f"{root}/v3/")}}, {}
        if path == "":
            return 200, {"versions": [{"id": "v2.0", "status": "CURRENT", "links": _links(f"{root}/v2.0/")}]}, {}
        if path == "/v3/auth/tokens":
            return self._log_in(request.body["auth"], root)
        if token.removeprefix("token-for-") not in self.secrets:
            return keystone_error(401)
        if path == "/v3/auth/projects":
            return 200, {"projects": []}, {}
        if path.startswith("/v3/projects/"):
            if not self.may_see_projects:
                return keystone_error(403)
            return (200, {"project": {"id": "shop"}}, {}) if path.lower().endswith("/shop") else keystone_error(404)
        if path in ("/v2.0/ports", "/v2.0/networks"):
            return 200, {path.removeprefix("/v2.0/"): [{"id": len(self.paths)}]}, {}
        return 404, None, {}

    def _log_in(self, login, root):
        self.logins.append(login)
        credential = login["identity"].get("application_credential")
        secret = credential["secret"] if credential else login["identity"]["password"]["user"]["password"]
        if secret not in self.secrets:
            return keystone_error(404 if credential else 401)
        catalogue = [
            {"type": kind, "endpoints": [{"interface": "public", "region_id": "one", "url": url}]}
            for kind, url in (("network", root + self.endpoint), ("identity", f"{root}/v3"))
        ]
        token = {"expires_at": "2999-01-01T00:00:00Z", "catalog": catalogue, "project": {"id": "shop"}}
        return 201, {"token": token}, {"X-Subject-Token": f"token-for-{secret}"}


def _links(url):
    return [{"rel": "self", "href": url}]
