"""What a claim's StatefulSet means for its life: whether that owns it, and when one that is kept runs out."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime

from kuryr_pool.claims.lifetime import MADE_FOR, keep_for, stateful_set_of
from kuryr_pool.kube import paths
from kuryr_pool.model.choices import KEEP_FOR
from kuryr_pool.model.claim import PortClaim
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.reading import FormatError
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.pools.dependencies import Dependencies

_LOOKS_APART = (5.0, 3600.0)  # at its StatefulSet: a tenth of the time for which it is kept, within these bounds


@dataclass(frozen=True)
class Expiry:
    unneeded_since: str = ""
    left: float = math.inf  # seconds
    look_again: float = math.inf


def is_owned_through(deps: Dependencies, claim: PortClaim, pod: Pod, starts: bool) -> bool:
    """Whether the pod's owner is to own the claim. Kubernetes would delete it for one that has gone, or is going."""
    owner = pod.owner
    if (
        owner is None
        or owner.kind != "StatefulSet"
        or KEEP_FOR in claim.annotations
        or MADE_FOR not in claim.annotations
    ):
        return starts
    if any(one["uid"] == owner.uid for one in claim.owners):
        return True
    stored = deps.kube.find(paths.stateful_set(claim.namespace, owner.name))
    return bool(stored and stored["metadata"]["uid"] == owner.uid and "deletionTimestamp" not in stored["metadata"])


def expiry_of(deps: Dependencies, claim: PortClaim) -> Expiry:
    """For a claim that no pod has or asks for. Raises KubeError, or TroubleError."""
    try:
        seconds = keep_for(claim.annotations)
    except FormatError as error:
        raise TroubleError("InvalidClaim", f"It is kept for good, as {error}") from None
    if seconds is None or seconds == math.inf:
        return Expiry()
    gap = min(max(seconds / 10, _LOOKS_APART[0]), _LOOKS_APART[1])
    if (name := stateful_set_of(claim)) and deps.kube.find(paths.stateful_set(claim.namespace, name)):
        return Expiry(look_again=gap)
    now = deps.wall_clock()
    since = claim.status.unneeded_since or datetime.fromtimestamp(math.ceil(now), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    left = datetime.fromisoformat(since).timestamp() + seconds - now
    return Expiry(since, left, min(left, gap) if name else left)
