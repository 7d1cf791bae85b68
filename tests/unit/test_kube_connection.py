"""The credentials that reach the API server."""

import http.server
import json
import threading

from kuryr_pool.config.shared import Kubernetes
from kuryr_pool.kube.connection import connect


class Echo(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"seen": self.headers["Authorization"]}).encode())


def test_each_request_bears_the_token_that_is_in_the_file_at_the_time(tmp_path):
    token = tmp_path / "token"
    token.write_text("stale")
    with http.server.HTTPServer(("127.0.0.1", 0), Echo) as server:
        client = connect(Kubernetes(api_root=f"http://127.0.0.1:{server.server_port}", token_file=str(token)), "test")
        for text in ("first", "second"):
            token.write_text(f"{text}\n")
            answering = threading.Thread(target=server.handle_request)
            answering.start()
            assert client.request("GET", "/") == {"seen": f"Bearer {text}"}
            answering.join()
