"""Give up the ports whose claims are gone, and a second port of one claim."""

from kuryr_pool.model.claim import ClaimId, PortClaim
from kuryr_pool.model.trouble import NotYetError
from kuryr_pool.pools.claimed import may_keep
from kuryr_pool.pools.dependencies import BY_ID, Dependencies
from kuryr_pool.pools.record import Record
from kuryr_pool.pools.view import BookView


class Releaser:
    """It goes by the books and not by events, so a claim that went while nobody led is no other case.

    A port that is in no book goes as any orphan does.
    """

    def __init__(self, deps: Dependencies) -> None:
        self._deps = deps
        self.queue = deps.queue("claim-release", self._release)
        deps.claims.subscribe(self._on_change)

    def plan(self, book: BookView) -> None:
        for record in book.claimed:
            if record.claim and self._is_unwanted(record):
                self.queue.add(record.claim)

    def _on_change(self, old: PortClaim | None, new: PortClaim | None) -> None:
        """Once the status has the port, that is to be named too."""
        if old and (new is None or (new.uid, new.status.port_id) != (old.uid, old.status.port_id)):
            for node, _ in self._deps.ledger.find(old.id):
                self._deps.ledger.replan(node)

    def _is_unwanted(self, record: Record) -> bool:
        if record.holders or record.surplus:
            return False
        claims, ledger = self._deps.claims.by(BY_ID, record.claim), self._deps.ledger
        return all(one.status.port_id != record.id and ledger.find(one.status.port_id) for one in claims)

    def _release(self, claim: ClaimId) -> None:
        deps = self._deps
        for node, port_id in deps.ledger.find(claim):
            with deps.ledger.read(node) as view:
                if not (port_id in view.records and self._is_unwanted(view.records[port_id])):
                    continue
            if may_keep(deps, claim, port_id):
                raise NotYetError(f"the watch has yet to show the claim of port {port_id}")
            with deps.ledger.edit(node) as book:
                book.unclaimed(port_id)
