"""Writes the node's answers to the status of its PortInventory."""

import time
from collections.abc import Callable
from dataclasses import replace

from kuryr_pool.kube import paths
from kuryr_pool.kube.client import JSON_PATCH, KubeClient, KubeError
from kuryr_pool.model.inventory import Inventory, Status
from kuryr_pool.model.inventory_format import dump_status
from kuryr_pool.runtime.failing import Failing
from kuryr_pool.runtime.queue import Clock, WorkQueue

_PROMPT = 0.01
_BATCH = 0.2


def _is_news(status: Status, stored: Status | None) -> bool:
    """An old entry in `free` is no reason to write: its token will never match again."""
    if stored is None or not status.free.items() <= stored.free.items():
        return True
    return replace(status, free={}) != replace(stored, free={})


class Reporter:
    def __init__(
        self,
        client: KubeClient,
        node_name: str,
        current: Callable[[bool], Status | None],
        clock: Clock = time.monotonic,
    ) -> None:
        """`current` gets the stored `switch_reports`, and returns the status, or None while it is unknown."""
        self._client = client
        self._node_name = node_name
        self._current = current
        self._exists = False
        self._claim_waits = False  # for its port to be confirmed free, and so perhaps does its next pod
        self.failing = Failing(clock=clock)
        self._stored: Status | None = None
        self.queue = WorkQueue(
            "inventory", self._reconcile, expected=(KubeError, OSError), backoff=(0.2, 5.0), clock=clock
        )

    def review(self) -> None:
        self.queue.add("status", _PROMPT if self._claim_waits else _BATCH)

    def saw(self, inventory: Inventory | None) -> None:
        self._exists, self._stored = inventory is not None, inventory.status if inventory else None
        free, entries = self._stored.free if self._stored else {}, inventory.spec.ports.items() if inventory else ()
        self._claim_waits = any(one.claim and one.release not in (None, free.get(port_id)) for port_id, one in entries)
        self.review()

    def _reconcile(self, _: str) -> None:
        try:
            self._write()
        except KubeError as error:
            self.failing.failed(error)
            raise
        self.failing.worked()

    def _write(self) -> None:
        if not self._exists:
            return
        stored = self._stored
        status = self._current(bool(stored and stored.switch_reports))
        if status and _is_news(status, stored):
            path = paths.named(paths.INVENTORIES, self._node_name) + "/status"
            patch = [{"op": "add", "path": "/status", "value": dump_status(status)}]
            self._client.request("PATCH", path, patch, content_type=JSON_PATCH)
            if self._stored is stored:  # The watch may have brought something newer.
                self._stored = status
