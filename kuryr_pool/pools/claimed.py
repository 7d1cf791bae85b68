"""Tell a claim's port from one that may be pooled or deleted."""

from kuryr_pool.kube import paths
from kuryr_pool.model.claim import ClaimId, claim_in
from kuryr_pool.neutron.ports import NeutronPort
from kuryr_pool.pools.dependencies import BY_ID, Dependencies


def is_kept(deps: Dependencies, port: NeutronPort) -> bool:
    """Whether a claim has it, or has none and made it. By the cache, and never during a purge."""
    if deps.ledger.cluster.draining:
        return False
    makers = deps.claims.by(BY_ID, claim_in(port.name))
    return bool(deps.claims.by(BY_ID, port.id)) or any(not one.status.port_id for one in makers)


def may_keep(deps: Dependencies, claim: ClaimId, port_id: str) -> bool:
    """Ask the API server, since a cache's word is not enough for a deletion. Raises KubeError."""
    if deps.ledger.cluster.draining:
        return False
    stored = (one for one in deps.kube.items(paths.port_claims(claim.namespace)) if one["metadata"]["uid"] == claim.uid)
    return any((one.get("status") or {}).get("portID", port_id) == port_id for one in stored)
