"""A create that got no answer may be under way yet. To touch its ports then would make Neutron fail them all."""

from collections.abc import Sequence

from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.ports import NeutronPort
from kuryr_pool.pools.pace import SLOW

_LEAST_PATIENCE = 30.0


class UnansweredCreate:
    """Neutron stores a batch's ports together, and then sets up and binds one after the other."""

    def __init__(self, error: NeutronError, count: int, binds: bool, sent: float, now: float) -> None:
        self.error = error
        self._count = count
        self._binds = binds
        self._sent = sent
        self._timed_out = error.may_be_under_way and now - sent >= SLOW
        self._patience = max(2 * (now - sent), _LEAST_PATIENCE)
        self._last_seen: set[tuple[str, int]] = set()
        self._changed_at = now
        self._stored_after: float | None = None

    def include(self, other: "UnansweredCreate") -> None:
        """The ports of two creates for one pool cannot be told apart, so they end together."""
        self._count += other._count
        self._sent = min(self._sent, other._sent)
        self._timed_out |= other._timed_out
        self._patience = max(self._patience, other._patience)
        self._changed_at = max(self._changed_at, other._changed_at)

    def has_ended(self, ports: Sequence[NeutronPort], now: float) -> bool:
        """`ports` are all that it may have made, as they are now."""
        if (seen := {(port.id, port.revision) for port in ports}) != self._last_seen:
            self._last_seen, self._changed_at = seen, now
        quiet = now - self._changed_at
        half_made = self._binds and any(port.vif_type == "unbound" for port in ports)
        if half_made or (self._timed_out and len(ports) < self._count):
            return quiet > self._patience
        if self._binds or not self._timed_out:
            return True
        # Nothing shows that an unbound port is set up. Allow as long again as the first part took.
        self._stored_after = self._stored_after or now - self._sent
        return quiet >= self._stored_after
