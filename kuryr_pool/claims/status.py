"""What a claim's status says."""

from kuryr_pool.claims.requests import WAITS_FOR_NODE, Answer
from kuryr_pool.claims.standing import Standing
from kuryr_pool.model.claim import ClaimState, ClaimStatus
from kuryr_pool.model.trouble import TroubleError

_LONGEST_MESSAGE = 1024


def status_of(standing: Standing, answer: Answer, message: str, floating_ip: str, unneeded_since: str) -> ClaimStatus:
    """Its port is as the book has it, or else as Neutron had. Its first addresses stay for good."""
    record, seen, old = standing.record, standing.seen, standing.claim.status
    port_id, mac, addresses, groups = old.port_id, old.mac, old.addresses, old.security_groups
    if record:
        port_id, mac, groups = record.id, record.port.mac, record.pool.profile.security_groups
        addresses = addresses or tuple(str(one.ip) for one in record.port.addresses)
    elif seen:
        port_id, mac = seen.id, seen.mac
        addresses = addresses or tuple(str(ip) for _, ip in sorted(seen.fixed_ips, key=lambda one: one[1].version))
    user = standing.user or (standing.request.pod if standing.request and isinstance(answer, str) else None)
    return ClaimStatus(
        claim_uid=standing.claim.uid,
        state=_state(standing, answer, in_use=user is not None).value,
        message=message[:_LONGEST_MESSAGE],
        port_id=port_id,
        mac=mac,
        addresses=addresses,
        security_groups=groups,
        floating_ip=floating_ip,
        pod=user.name if user else "",
        node=record.pool.node if record else "",
        unneeded_since=unneeded_since,
    )


def _state(standing: Standing, answer: Answer, in_use: bool) -> ClaimState:
    if standing.claim.terminating:
        return ClaimState.TERMINATING
    if in_use:
        return ClaimState.IN_USE
    if isinstance(answer, TroubleError):
        return ClaimState.WAITING if answer.reason in (WAITS_FOR_NODE, "ClaimRegrouped") else ClaimState.FAILED
    if not standing.has_port:
        return ClaimState.PENDING
    return ClaimState.MOVING if standing.request else ClaimState.UNUSED
