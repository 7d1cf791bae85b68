"""What is written to Kubernetes about floating IPs."""

from dataclasses import replace

from kuryr_pool.kube import paths
from kuryr_pool.kube.writer import Unchanged, Writer
from kuryr_pool.model.choices import FLOATING_IP, FLOATING_IP_ADDRESS
from kuryr_pool.model.claim import PortClaim
from kuryr_pool.model.cluster import Pod

_ASKED_BY = f"{FLOATING_IP}-asked-by"  # on a claim: the UID of the last pod that had the annotation


def annotate_pod(writer: Writer, pod: Pod, address: str | None) -> None:
    """Raises KubeError."""
    if pod.choices.get(FLOATING_IP_ADDRESS) != address:
        changes = {"annotations": {FLOATING_IP_ADDRESS: address}}
        writer.merge_metadata(paths.pod_status(pod.namespace, pod.name), changes, Unchanged(pod.uid))


def hand_wish_to_claim(writer: Writer, pod: Pod, claim: PortClaim) -> PortClaim:
    """Keep a pod's wish on its claim, for the time between pods. Raises KubeError.

    A later pod without the annotation changes nothing. Only removing it from a pod that had it ends the wish.
    """
    written = pod.choices.get(FLOATING_IP)
    if claim.spec.floating_ip is not None or (written is None and claim.annotations.get(_ASKED_BY) == pod.uid):
        due: dict[str, str | None] = {FLOATING_IP: None, _ASKED_BY: None}
    else:
        due = {} if written is None else {FLOATING_IP: written, _ASKED_BY: pod.uid}
    if all(claim.annotations.get(key) == value for key, value in due.items()):
        return claim
    path = paths.named(paths.port_claims(claim.namespace), claim.name)
    writer.merge_metadata(path, {"annotations": due}, Unchanged(claim.uid))
    merged = {**claim.annotations, **due}
    return replace(claim, annotations={key: value for key, value in merged.items() if value is not None})
