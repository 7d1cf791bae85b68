"""How a claim stands at one moment: where its port is, which pod has that, and whose turn it is."""

from dataclasses import dataclass

from kuryr_pool.claims.requests import Request
from kuryr_pool.model.claim import PortClaim
from kuryr_pool.model.cluster import Pod
from kuryr_pool.neutron.ports import NeutronPort
from kuryr_pool.pools.dependencies import BY_CLAIM, Dependencies
from kuryr_pool.pools.record import Purpose, Record


@dataclass(frozen=True)
class Standing:
    claim: PortClaim
    record: Record | None
    seen: NeutronPort | None  # its port, if Neutron has been asked
    user: Pod | None  # the pod that has its port
    request: Request | None  # of the pod whose turn it is

    @property
    def has_port(self) -> bool:
        return bool(self.record or self.seen or self.claim.status.port_id)

    @property
    def takes_from_pool(self) -> bool:
        """Its first pod is to bring its port."""
        return not (self.has_port or self.claim.addresses)


def standing_of(deps: Dependencies, claim: PortClaim, seen: NeutronPort | None, requests: list[Request]) -> Standing:
    record = record_of(deps, claim, seen)
    if record:
        user = next(map(deps.pods.get, record.holders), None)
    else:  # The books may have yet to learn of the port.
        user = next((pod for pod, _ in served(deps, claim.key) if pod.port_ids[0] == claim.status.port_id), None)
    request = next((one for one in requests if user is None or one.pod.key == user.key), None)
    return Standing(claim, record, seen, user, request)


def record_of(deps: Dependencies, claim: PortClaim, seen: NeutronPort | None) -> Record | None:
    """A book that takes the claim's port for a pooled one is told better."""
    ledger = deps.ledger
    for node, port_id in ledger.find(seen.id if seen else claim.status.port_id or claim.id):
        with ledger.read(node) as view:
            record = view.records.get(port_id)
        if record and record.purpose is Purpose.POOLED and _is_at_home(deps, claim, record):
            with ledger.edit(node) as book:
                book.given_to_claim(port_id, claim.id)
                record = book.records.get(port_id)
        if record and record.claim == claim.id and not record.surplus:
            return record
    return None


def served(deps: Dependencies, key: str) -> list[tuple[Pod, Record | None]]:
    """Return the pods that name the claim and have their ports, each with its main one."""
    found = []
    for pod in deps.pods.by(BY_CLAIM, key):
        with deps.ledger.read(str(pod.node)) as book:
            if pod.vifs and book.bookings.get(pod.key) == pod.port_ids:
                found.append((pod, book.records.get(pod.port_ids[0])))
    return found


def _is_at_home(deps: Dependencies, claim: PortClaim, record: Record) -> bool:
    """Where two leaders overlapped, another namespace's pod may have the port."""
    return all(pod.namespace == claim.namespace for pod in map(deps.pods.get, record.holders) if pod)
