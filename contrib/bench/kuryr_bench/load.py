"""Other people's work for the API server."""

import secrets
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from kuryr_lab.api import Api

_PAYLOAD_BYTES = 8192


@contextmanager
def api_load(server: Api, namespace_path: str, clients: int) -> Iterator[None]:
    """Meanwhile, each client rewrites a ConfigMap and lists them all, as fast as it is answered."""
    path, stop = f"{namespace_path}/configmaps", threading.Event()

    def client() -> None:
        with server.connect() as api:
            name = api.call("POST", path, {"metadata": {"generateName": "load-"}})["metadata"]["name"]
            while not stop.is_set():
                api.call("PATCH", f"{path}/{name}", {"data": {"text": secrets.token_hex(_PAYLOAD_BYTES // 2)}})
                api.call("GET", path)
            api.call("DELETE", f"{path}/{name}")

    with ThreadPoolExecutor(clients or 1) as threads:
        running = [threads.submit(client) for _ in range(clients)]
        try:
            yield
        finally:
            stop.set()
    for one in running:
        one.result()
