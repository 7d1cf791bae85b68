"""Delete ports from Neutron."""

import logging
from collections.abc import Callable, Collection

from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.pools.book import Book
from kuryr_pool.pools.workshop import Workshop

LOG = logging.getLogger(__name__)


class Retirer:
    """Deletes a port only once the stored inventory lists it as retired.

    No later leader will use such a port, so a delete does no harm however late it lands.
    """

    def __init__(self, shop: Workshop, on_deleted: Callable[[], None]) -> None:
        self._shop = shop
        self._on_deleted = on_deleted
        self.queue = shop.queue("delete", self._retire, shop.share_of_calls(1 / 4))

    def plan(self, book: Book) -> None:
        if book.deletable and self._may_delete:
            self.queue.add(book.node)

    @property
    def _may_delete(self) -> bool:
        ledger = self._shop.ledger
        return ledger.surveyed and not ledger.policy.settings.halt_deletes

    def delete(self, port_ids: Collection[str], trunk_id: str | None = None) -> set[str]:
        """Delete those of the ports that carry our mark. Return the ids that need no more work."""
        cloud = self._shop.cloud
        found = cloud.ports.by_id(port_ids)
        found |= {one: port for one in set(port_ids) - found.keys() if (port := cloud.ports.find(one))}
        ours = sorted(port.id for port in found.values() if cloud.ports.is_ours(port))
        done = set(port_ids) - set(ours)
        if trunk_id and ours and self._may_delete:
            cloud.trunks.detach(trunk_id, ours)
        for port_id in ours:
            try:
                if self._may_delete:
                    cloud.delete_port(port_id)
                    done.add(port_id)
            except NeutronError as error:
                LOG.warning("Cannot delete port %s: %s", port_id, error)
                if error.outage:
                    break
        if done:
            self._on_deleted()
        return done

    def _retire(self, node: str) -> None:
        with self._shop.ledger.open(node, replan=False) as book:
            port_ids, trunk = book.deletable, book.trunk
        if not (port_ids and self._may_delete):
            return
        done = self.delete(port_ids, trunk.id if trunk else None)
        with self._shop.ledger.open(node) as book:
            book.retired -= done
        if done != port_ids and self._may_delete:
            raise NeutronError(f"{len(port_ids - done)} ports could not be deleted")
