"""Say where a claim's port is, and what a pod that asks for it waits for."""

from kuryr_pool.management.claims import booked_port, claim_view, unbooked_view
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.results import Explanation, Trouble
from kuryr_pool.management.snapshot import ClaimSnapshot, PortSnapshot
from kuryr_pool.management.views import port_view
from kuryr_pool.model.cluster import Pod


def explain_claim(leader: Leader, found: ClaimSnapshot, subject: str, lead: str = "") -> Explanation:
    """`lead` begins the summary."""
    port = booked_port(leader, found)
    views = [port_view(leader, port)] if port else [unbooked_view(found)] if found.unbooked else []
    return Explanation(
        subject,
        f"{lead} {_whereabouts(leader, found, port)}".strip(),
        found.node,
        troubles=tuple(filter(None, [found.trouble])),
        ports=tuple(views),
        claim=claim_view(leader, found),
    )


def explain_kept(leader: Leader, found: ClaimSnapshot, subject: str) -> Explanation:
    return explain_claim(leader, found, subject, f"It is kept for PortClaim {found.claim}.")


def _whereabouts(leader: Leader, found: ClaimSnapshot, port: PortSnapshot | None) -> str:
    if port and port.holders:
        return f"Pod {port_view(leader, port).pod} holds the port."
    if leader.cluster().draining:
        return "A purge has begun, which deletes the port."
    if port and port.has_rights:
        return "No pod holds the port. It is waiting until no NetworkPolicy admits its address."
    if port and port.awaits_node:
        return f"No pod holds the port. kuryr-daemon on {found.node} has yet to confirm that no sandbox does."
    if port:
        return f"No pod holds the port. It stays on {found.node} until a pod needs it elsewhere."
    if found.unbooked:
        return f"No pod holds the port, which is {'on its way to a node' if found.waiting else 'on no node'}."
    if found.trouble or found.claim.addresses:
        return "The claim has no port yet."
    return "The claim has no port yet: its first pod brings one."


def wait_of(leader: Leader, pod: Pod, found: ClaimSnapshot) -> str:
    """For a pod in its claim's line. It names nothing, since the pod's owner is told the same."""
    port = booked_port(leader, found)
    holders = port.holders if port else frozenset()
    if holders - {pod.key} or (not holders and found.waiting[:1] not in ((), (pod.key,))):
        return "It is waiting for its claim, which another pod has."
    if found.claim.terminating:
        return "It is waiting for its claim's deletion to end."
    if holders or not (found.port_id or found.claim.addresses):
        return "It is waiting for the controller to write its claim's status."
    if port and port.has_rights:
        return "It is waiting until its claim's address has lost the rights that NetworkPolicies gave its last pod."
    if port and port.awaits_node:
        return "It is waiting for the last node of its claim's port to confirm that no sandbox holds that."
    return "It is waiting for Neutron to bring its claim's port to its node."


def troubles_of(pod: Pod, found: ClaimSnapshot | None) -> list[Trouble]:
    """Those that a claim gives a pod that has its ports."""
    if not (pod.claim and pod.vifs and pod.addresses):
        return []
    if found is None:
        return [Trouble("ClaimNotFound", f"There is no PortClaim {pod.claim}, so its address is not kept")]
    if found.port_id not in ("", pod.port_ids[0]):
        return [Trouble("ClaimNotUsed", f"It does not run on the port of PortClaim {found.claim}: recreate the pod")]
    return [found.trouble] if found.trouble else []
