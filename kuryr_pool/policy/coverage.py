"""Where policies are not enforced: in a namespace that only tries them out, and on a pod that no node filters."""

from collections.abc import Collection

from kuryr_pool.model.cluster import Namespace, Pod
from kuryr_pool.model.inventory import NETWORK_POLICY

MODE_ANNOTATION = "pool.kuryr.openstack.org/network-policy"
AUDIT, ENFORCE = "audit", "enforce"


def is_audited(namespace: Namespace | None, listed: Collection[str]) -> bool:
    """`listed` are the namespaces that the operator lets use audit mode."""
    return namespace is not None and _mode(namespace) == AUDIT and ("*" in listed or namespace.name in listed)


def mode_fault(namespace: Namespace, listed: Collection[str]) -> str | None:
    """Why its annotation has no effect."""
    if _mode(namespace) == ENFORCE or is_audited(namespace, listed):
        return None
    if _mode(namespace) == AUDIT:
        return "it asks for audit mode, but is not in [network_policy] audit_namespaces"
    return f"its annotation {MODE_ANNOTATION} is {_mode(namespace)!r:.40}, and not {AUDIT} or {ENFORCE}"


def why_unfiltered(pod: Pod, features: Collection[str], direct_ports: Collection[str]) -> str | None:
    """Of a running pod, by what its node reports."""
    if not pod.vifs or pod.port_ids[0] in direct_ports:
        return "it has the direct link of an earlier release or of Kuryr: recreate it"
    if NETWORK_POLICY not in features:
        return f"kuryr-daemon on {pod.node} does not filter: upgrade it, or see its options and its log"
    return None


def _mode(namespace: Namespace) -> str:
    return namespace.annotations.get(MODE_ANNOTATION, "").strip().lower() or ENFORCE
