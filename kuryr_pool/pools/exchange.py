"""What has passed between the controller and one node, through its inventory."""

import math
import secrets
from dataclasses import dataclass, field, replace

from kuryr_pool.model.inventory import Inventory, Status

_MOST_UNANSWERED = 10  # releases; past that, the node counts as silent


@dataclass(frozen=True, slots=True)
class Exchange:
    stored: Inventory | None = None
    status: Status = field(default_factory=Status)  # the last that the node wrote
    unreadable: str | None = None  # why the stored inventory cannot be read. It is then never written.
    signing_key: str = field(default_factory=lambda: secrets.token_hex(16), repr=False)
    challenge: str | None = None
    unanswered: frozenset[str] = frozenset()  # the release tokens that were stored since the node last wrote
    last_release_stored: float = -math.inf

    @property
    def answered(self) -> bool:
        return self.stored is not None and self.stored.status is not None

    @property
    def silence(self) -> str | None:
        if self.stored and self.stored.status_fault:
            return f"has written an answer that cannot be read ({self.stored.status_fault})"
        if not self.answered:
            return "has never answered"
        silent = len(self.unanswered) >= _MOST_UNANSWERED
        return "has stopped confirming that released ports are free" if silent else None

    def is_news(self, inventory: Inventory) -> bool:
        """It comes from a watch or from the reply to a write, whichever is first."""
        return self.stored is None or int(inventory.version) > int(self.stored.version)

    def with_stored(self, inventory: Inventory, now: float) -> "Exchange":
        status, tokens = inventory.status or Status(), _tokens(inventory)
        new = tokens - _tokens(self.stored)
        explained = (entry.release for port_id, entry in inventory.spec.ports.items() if port_id in status.held)
        node_wrote = self.stored is None or inventory.status != self.stored.status
        return replace(
            self,
            stored=inventory,
            status=status,
            unreadable=None,
            signing_key=inventory.spec.signing_key or self.signing_key,
            unanswered=(new if node_wrote else new | (self.unanswered & tokens)).difference(
                status.free.values(), explained
            ),
            last_release_stored=now if new and self.stored else self.last_release_stored,
        )


def _tokens(inventory: Inventory | None) -> frozenset[str]:
    return (
        frozenset(entry.release for entry in inventory.spec.ports.values() if entry.release)
        if inventory
        else frozenset()
    )
