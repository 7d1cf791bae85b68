"""Get a claim's port ready for the pod whose turn it is. Nothing here waits."""

from kuryr_pool.claims.mover import Mover
from kuryr_pool.claims.requests import WAITS_FOR_NODE, Answer, Request
from kuryr_pool.claims.standing import Standing, served
from kuryr_pool.model.claim import PortClaim
from kuryr_pool.model.cluster import OUT_OF_SERVICE
from kuryr_pool.model.trouble import NotYetError, TroubleError
from kuryr_pool.pools.dependencies import Dependencies
from kuryr_pool.pools.record import IDLE, Purpose, Record
from kuryr_pool.pools.view import Wish


class Handover:
    def __init__(self, deps: Dependencies, mover: Mover) -> None:
        self._deps = deps
        self._mover = mover

    def take_from_pool(self, standing: Standing) -> bool:
        """Give the claim the port that its first pod has, if that has one yet. The pod may be running already."""
        claim, asking = standing.claim, [standing.request.pod] if standing.request else []
        for pod in [pod for pod, _ in served(self._deps, claim.key)] + asking:
            with self._deps.ledger.edit(str(pod.node)) as book:
                record = book.main_port_of(pod.key)
                if record and record.purpose is Purpose.POOLED:
                    book.given_to_claim(record.id, claim.id)
                    return True
        return False

    def advance(self, standing: Standing, fault: TroubleError | NotYetError | None) -> Answer:
        """Have the port brought to where it is wanted. Return what the next pod is told, or would be."""
        claim, record, request = standing.claim, standing.record, standing.request
        if record and request and request.pod.addresses and request.pod.port_ids[:1] not in ((), (record.id,)):
            # With the new port in its annotation, nothing would show that its sandbox is still on the old one.
            return TroubleError("PortLost", f"It runs on a port that PortClaim {claim.name} has lost: delete the pod")
        if record and not standing.user:
            return self._from_its_node(claim, record, None if fault else request) or fault
        if record or fault or standing.takes_from_pool:
            self._mover.want(claim, None, needed=False)
            return record.id if record else fault
        target = request.pool if request else None
        self._mover.want(claim, target, needed=bool(target or standing.user or not standing.has_port))
        return self._mover.trouble_of(claim) or (_on_its_way(claim) if target else None)

    def _from_its_node(self, claim: PortClaim, record: Record, request: Request | None) -> Answer:
        ledger, node = self._deps.ledger, record.pool.node
        with ledger.read(node) as view:
            record = view.records.get(record.id, record)
            ready = request and view.is_ready_for(record, request.pod.key, Wish((request.pool,), request.pod.addresses))
            free, gone, has_rights = view.is_free(record), view.machine.gone, view.has_rights(record)
        self._mover.want(claim, request.pool if request else None, needed=free and bool(request or gone) and not ready)
        if request and ready:
            self._check_families(claim, record, request)
            return record.id
        if record.state in IDLE:  # It arrived for a pod that has gone, and must be confirmed free like any other.
            with ledger.edit(node) as book:
                book.suspected(record.id)
        if request is None:
            return None
        if free:
            return self._mover.trouble_of(claim) or _on_its_way(claim)
        if has_rights:
            return NotYetError(f"the address of PortClaim {claim.name} has yet to lose its last pod's rights")
        return TroubleError(
            WAITS_FOR_NODE,
            f"PortClaim {claim.name} waits for node {node} to confirm that its last pod has let go of the port. That "
            f"ends when the kubelet and kuryr-daemon run there, when the Node is deleted, or when the machine is off "
            f"and the Node gets the taint {OUT_OF_SERVICE}",
        )

    def _check_families(self, claim: PortClaim, record: Record, request: Request) -> None:
        due = self._deps.cloud.subnets.versions(request.pool.profile.subnets)
        for version in due - {address.ip.version for address in record.port.addresses}:
            message = f"PortClaim {claim.name} is older than the IPv{version} subnet: delete it, to get both families"
            self._deps.events.warn(request.pod, TroubleError("ClaimLacksFamily", message))


def _on_its_way(claim: PortClaim) -> NotYetError:
    return NotYetError(f"the port of PortClaim {claim.name} is on its way")
