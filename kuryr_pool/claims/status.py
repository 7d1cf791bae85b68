"""What a claim's status says."""

from kuryr_pool.claims.requests import Answer
from kuryr_pool.model.claim import ClaimState, ClaimStatus, PortClaim
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.ports import NeutronPort
from kuryr_pool.pools.record import Record

WAITS_FOR_NODE = "ClaimWaitsForNode"


def describe(claim: PortClaim, record: Record | None, seen: NeutronPort | None) -> ClaimStatus:
    """Its port, by the book or else by Neutron. What is not known now stays, and its first addresses stay for good."""
    old = claim.status
    port_id, mac, addresses, groups = old.port_id, old.mac, old.addresses, old.security_groups
    if record:
        port_id, mac, groups = record.id, record.port.mac, record.pool.profile.security_groups
        addresses = addresses or tuple(str(one.ip) for one in record.port.addresses)
    elif seen:
        port_id, mac = seen.id, seen.mac
        addresses = addresses or tuple(str(ip) for _, ip in sorted(seen.fixed_ips, key=lambda one: one[1].version))
    node = record.pool.node if record else ""
    return ClaimStatus(claim.uid, port_id=port_id, mac=mac, addresses=addresses, security_groups=groups, node=node)


def state_of(claim: PortClaim, has_port: bool, *, in_use: bool, wanted: bool, answer: Answer) -> ClaimState:
    if claim.terminating:
        return ClaimState.TERMINATING
    if in_use:
        return ClaimState.IN_USE
    if isinstance(answer, TroubleError):
        return ClaimState.WAITING if answer.reason in (WAITS_FOR_NODE, "ClaimRegrouped") else ClaimState.FAILED
    if not has_port:
        return ClaimState.PENDING
    return ClaimState.MOVING if wanted else ClaimState.UNUSED
