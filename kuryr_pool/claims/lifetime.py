"""How long a claim lasts. Kubernetes deletes one with its owner; we delete one that is kept for a time."""

import math
from collections.abc import Mapping

from kuryr_pool.model import API_GROUP
from kuryr_pool.model.choices import FIXED_ADDRESS, KEEP_FOR, PORT_CLAIM, claim_name
from kuryr_pool.model.claim import FINALIZER, PortClaim
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.reading import FormatError, Json
from kuryr_pool.model.times import duration_in
from kuryr_pool.model.trouble import TroubleError

MADE_FOR = f"{API_GROUP}/made-for"  # KIND/NAME, on a claim that we made
_FOREVER = "forever"
_LONGEST = 100 * 365 * 86400.0


def keep_for(annotations: Mapping[str, str]) -> float | None:
    """Return the seconds for which a claim is kept once nothing needs it, if that is said. Raises FormatError."""
    if (written := annotations.get(KEEP_FOR)) is None:
        return None
    if written.strip().lower() == _FOREVER:
        return math.inf
    if (milliseconds := duration_in(written[:100])) is None:
        raise FormatError(f'{KEEP_FOR} must be "{_FOREVER}" or a time such as 90m, 12h or 7d, not {written!r:.60}')
    return milliseconds / 1000 if milliseconds / 1000 < _LONGEST else math.inf


def check_choices(pod: Pod) -> None:
    """Raises TroubleError if what the pod says of its claim is wrong."""
    choices = pod.choices
    try:
        claim_name(pod.name, choices)
        if keep_for(choices) is not None and FIXED_ADDRESS not in choices:
            raise FormatError(f"{KEEP_FOR} goes with {FIXED_ADDRESS}, or on the PortClaim itself")
    except FormatError as error:
        raise TroubleError("InvalidClaim", f"The pod's annotations are wrong: {error}") from None


def makes_its_claim(pod: Pod) -> bool:
    return PORT_CLAIM not in pod.choices


def stateful_set_of(claim: PortClaim) -> str | None:
    kind, _, name = claim.annotations.get(MADE_FOR, "").partition("/")
    return name if kind == "StatefulSet" and name else None


def metadata_for(pod: Pod) -> Json:
    """That of the claim which is made for it."""
    blank = PortClaim(pod.namespace, pod.name, "", annotations={MADE_FOR: ""})
    return metadata_changes(blank, pod, starts=True, owns=True, protected=True)


def metadata_changes(claim: PortClaim, pod: Pod | None, *, starts: bool, owns: bool, protected: bool) -> Json:
    """`pod` has the claim, or `starts` with it. If its owner `owns` the claim, that is to be said."""
    annotations, owners = dict(claim.annotations), list(claim.owners)
    others = [one for one in owners if f"{one['kind']}/{one['name']}" != annotations.get(MADE_FOR)]
    if pod and makes_its_claim(pod) and MADE_FOR in annotations and not claim.terminating:
        if KEEP_FOR in pod.choices and (starts or KEEP_FOR not in annotations):
            annotations[KEEP_FOR] = pod.choices[KEEP_FOR]
        if owns:
            owner = pod.owner
            annotations[MADE_FOR] = f"{owner.kind}/{owner.name}" if owner else f"Pod/{pod.name}"
            own = [dict(zip(("apiVersion", "kind", "name", "uid"), owner, strict=True))] if owner else []
            owners = others + own
    if KEEP_FOR in annotations:  # even a malformed one
        owners = others
    finalizers = [one for one in claim.finalizers if one != FINALIZER or protected]
    finalizers += [FINALIZER] if protected and FINALIZER not in finalizers and not claim.terminating else []
    changes = {
        "annotations": (annotations, claim.annotations),
        "ownerReferences": (owners, list(claim.owners)),
        "finalizers": (finalizers, list(claim.finalizers)),
    }
    return {field: new for field, (new, old) in changes.items() if new != old}
