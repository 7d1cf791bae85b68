"""Clearing a port that none of our sandboxes holds of whatever its last holder left."""

import logging
from collections.abc import Callable
from dataclasses import replace

from kuryr_pool.daemon.guard.occupants import Evidence, Occupant, Origin, objection
from kuryr_pool.daemon.links.kinds import LinkKinds
from kuryr_pool.daemon.state.port import LocalPort
from kuryr_pool.daemon.state.records import History, Records
from kuryr_pool.daemon.state.shared import SharedState
from kuryr_pool.model.port import Port

LOG = logging.getLogger(__name__)


class Resetter:
    def __init__(self, state: SharedState, records: Records, kinds: LinkKinds, pods_known: Callable[[], bool]) -> None:
        self._state = state
        self._records = records
        self._kinds = kinds
        self._pods_known = pods_known

    def reset(self, local: LocalPort, *, unplug: bool) -> bool:
        """Return False if something else is on the port."""
        kind = self._kinds.of(local.port)
        if newer := next((record for record in self._records.unreadable() if local.id in record.ids), None):
            self._found(local, Occupant(Origin.STRANGER, f"the sandbox of the record {newer.path}"))
            return False
        vacant = True
        if local.listed and local.port and (occupant := kind.occupant(local.port)):
            local, vacant = self._vacate(local, local.port, occupant)
        if unplug and (occupant := kind.unplug(local.id)) and vacant:
            self._found(local, occupant)
            return False
        if vacant:
            port = None if unplug else local.port
            left_open = port is not None and not kind.scrub(port, used=local.needs_reset, suspect=local.suspect)
            self._forget_holder(local, unplugged=unplug, left_open=left_open)
        return vacant

    def shows_pods_link(self, local: LocalPort, occupant: Occupant) -> bool:
        """Whether a running pod now shows a link of Kuryr's kind to be its own. Call with the state's lock held."""
        is_news = occupant.origin is Origin.KURYR and occupant.index != local.history.pods_link
        return is_news and local.port is not None and self._state.pods.runs_on(local.port)

    def _vacate(self, local: LocalPort, port: Port, occupant: Occupant) -> tuple[LocalPort, bool]:
        """Remove the occupant if its pod has provably ended. Return the port as it is now, and whether it is vacant."""
        kind, pods = self._kinds.of(port), self._state.pods
        with self._state.lock:
            in_use = not self._pods_known() or pods.runs_on(port) or bool(pods.claimants(port.id))
            pods_link = occupant.index if self.shows_pods_link(local, occupant) else local.history.pods_link
        evidence = Evidence(bool(local.release), in_use, pods_link)
        reason = objection(occupant, evidence)
        named = reason if not in_use and (local.release or occupant.origin is Origin.STRANGER) else None
        if named and named != local.health.objection:
            LOG.warning("Leaving port %s alone: %s", port.id, named)
        history = replace(local.history, pods_link=pods_link, open_connections=not kind.forgets_connections)
        if history != local.history or not local.needs_reset:
            self._records.mark_used(port.id)
            self._records.update(port.id, local.history, history)
        local = self._found(local, occupant, named, history)
        if reason:
            return local, False
        LOG.info("Port %s is released: removing %s, which is left on it", port.id, occupant.name)
        kind.evict(port, evidence)
        return local, kind.occupant(port) is None

    def _found(
        self, local: LocalPort, occupant: Occupant, named: str | None = None, history: History | None = None
    ) -> LocalPort:
        with self._state.lock:
            self._state.ports.found_occupied(local.id, occupant, named, history or local.history)
            # The inventory's part stays as it was when this work began.
            now = self._state.ports.by_id[local.id]
        return replace(now, port=local.port, listed=local.listed, release=local.release)

    def _forget_holder(self, local: LocalPort, *, unplugged: bool, left_open: bool) -> None:
        # Nothing looks for the occupant of a subport that has left the inventory, and it may well be there still.
        if local.needs_reset and local.port and (local.listed or not local.occupant):
            with self._state.lock:
                of_pods = {own.ip for link in self._state.ports.pod_links() for own in link.layout.addresses}
            self._kinds.forget_in_kernel(local.port, of_pods)
        old = local.history
        history = History(
            last_pod=old.last_pod if local.listed and not local.release else None,
            announced=old.announced and not unplugged,
            open_connections=(old.open_connections or left_open) and local.listed,
        )
        if local.needs_reset:
            self._records.mark_reset(local.id)
        self._records.update(local.id, old, history)
        with self._state.lock:
            self._state.ports.was_reset(local.id, history, unplugged=unplugged)
