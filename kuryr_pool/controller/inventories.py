"""Rebuild the books from what is stored, and then keep them told of it."""

import threading
from collections.abc import Callable

from kuryr_pool.kube.informer import Informer
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.inventory import Inventory
from kuryr_pool.pools.dependencies import Dependencies


class InventoryHandler:
    def __init__(
        self, deps: Dependencies, inventories: Informer[Inventory], learn: Callable[[Inventory], None]
    ) -> None:
        """`learn` is given each inventory that an earlier leader left."""
        self._deps = deps
        self._inventories = inventories
        self._learn = learn
        self._lock = threading.Lock()
        self.recovered = False
        inventories.subscribe(self._on_change)
        inventories.subscribe_unreadable(self._on_unreadable)

    def recover(self) -> None:
        """It takes only the pods and the inventories, so that pods are served with Neutron down."""
        ledger = self._deps.ledger
        pods = [(pod.node, pod) for pod in self._deps.pods.values() if pod.node and pod.needs_ports]
        with self._lock:
            for node, pod in pods:
                if _is_credible(pod, self._inventories.get(node)):
                    with ledger.edit(node) as book:
                        book.pod_names(pod.key, pod.port_ids)
            for inventory in self._inventories.values():
                self._restore(inventory)
            for node, cause in list(self._inventories.unreadable.items()):
                with ledger.edit(node) as book:
                    book.inventory_unreadable(cause)
            self.recovered = True
        for node, pod in pods:
            if not _is_credible(pod, self._inventories.get(node)):
                with ledger.edit(node) as book:
                    book.pod_mentions(pod.key, pod.newer_port_ids)
                    book.pod_runs_on(pod.addresses)

    def _restore(self, inventory: Inventory) -> None:
        if inventory.spec.draining:
            self._deps.ledger.update(draining=True)
        self._deps.cloud.subnets.remember(
            one.subnet for entry in inventory.spec.ports.values() for one in entry.port.addresses
        )
        self._learn(inventory)
        with self._deps.ledger.edit(inventory.node) as book:
            book.restored(inventory)

    def _on_change(self, old: Inventory | None, new: Inventory | None) -> None:
        ledger = self._deps.ledger
        with self._lock:
            if self.recovered and new:
                with ledger.edit(new.node) as book:
                    book.inventory_seen(new)
            elif self.recovered and old and ledger.has(old.node):
                with ledger.edit(old.node) as book:
                    book.inventory_missing()

    def _on_unreadable(self, node: str, cause: str | None) -> None:
        with self._lock:
            if not self.recovered:
                return
            inventory = self._inventories.get(node)
            with self._deps.ledger.edit(node) as book:
                if cause:
                    book.inventory_unreadable(cause)
                elif inventory:
                    book.restored(inventory)
                else:
                    book.inventory_missing()


def _is_credible(pod: Pod, inventory: Inventory | None) -> bool:
    """Whether its annotation may be a controller's. With no key stored, any may be."""
    if not (pod.vifs and inventory):
        return bool(pod.vifs)
    key, ports = inventory.spec.signing_key, inventory.spec.ports
    if key and pod.is_signed_with(key):
        return True
    released = any(ports[port_id].release for port_id in pod.port_ids if port_id in ports)
    return not released and (bool(pod.addresses) or not key)
