"""Delete retired ports from Neutron."""

import logging
from collections.abc import Callable

from kuryr_pool.model.port import Trunk
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.pools.dependencies import Dependencies
from kuryr_pool.pools.proofs import Retired
from kuryr_pool.pools.rooms import Rooms
from kuryr_pool.pools.view import BookView

LOG = logging.getLogger(__name__)


class Retirer:
    """A retired port that turns out to be in use elsewhere is dropped from the book. The audit then names it."""

    def __init__(self, deps: Dependencies, rooms: Rooms, on_deleted: Callable[[], None]) -> None:
        self._deps = deps
        self._rooms = rooms
        self._on_deleted = on_deleted
        self.queue = deps.queue("delete", self._retire, deps.share_of_calls(1 / 4))

    def plan(self, book: BookView) -> None:
        if book.deletable and book.cluster.may_delete:
            self.queue.add(book.node)

    def _retire(self, node: str) -> None:
        with self._deps.ledger.read(node) as view:
            port_ids, trunk = view.deletable, view.machine.trunk
        if not (port_ids and self._deps.ledger.cluster.may_delete):
            return
        done = self._delete(node, port_ids, trunk)
        with self._deps.ledger.edit(node) as book:
            book.deleted(done)
        if done:
            self._on_deleted()
        if done != port_ids:
            raise NeutronError(f"{len(port_ids - done)} ports could not be deleted")

    def _delete(self, node: str, port_ids: set[str], trunk: Trunk | None) -> set[str]:
        """Return the ids that need no more work."""
        deps, cloud = self._deps, self._deps.cloud
        found = cloud.ports.by_id(port_ids)
        found |= {one: port for one in port_ids - found.keys() if (port := cloud.ports.find(one))}
        ports = {one: found[one] for one in sorted(found) if not Retired(deps, node, [found[one]]).objection()}
        done = port_ids - ports.keys()
        if trunk and ports:
            cloud.trunks.detach(trunk.id, ports, Retired(deps, node, ports.values()))
        for port in ports.values():
            try:
                cloud.ports.delete(port.id, Retired(deps, node, [port]))
                self._rooms.drew(port.profile, -1)
            except NeutronError as error:
                LOG.warning("Cannot delete port %s: %s", port.id, error)
                if error.outage:
                    break
                if error.kind != "PortInUseAsSubPort":
                    continue
            done.add(port.id)
        return done
