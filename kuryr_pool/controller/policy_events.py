"""Tell the owners of policies, pods and namespaces wherever a NetworkPolicy does not hold as it is written."""

from collections.abc import Callable

from kuryr_pool.model.cluster import Namespace, Pod
from kuryr_pool.model.inventory import NETWORK_POLICY, Status
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.policy.coverage import is_audited, mode_fault, why_unfiltered
from kuryr_pool.policy.policies import NetworkPolicy, in_force, selecting
from kuryr_pool.pools.dependencies import BY_NAMESPACE, Dependencies
from kuryr_pool.pools.view import BookView

_NAMESPACE, _NODE = "namespace", "node"
_BATCH = 1.0
_REMIND_AFTER = 600.0  # the API server keeps an Event for an hour
_ALLOWS_NOTHING = "It isolates the pods that it selects, and allows nothing"


class PolicyEvents:
    def __init__(self, deps: Dependencies, reconsider_pods: Callable[[], None]) -> None:
        self._deps = deps
        self._reconsider_pods = reconsider_pods
        self._reports: dict[str, object] = {}  # of the nodes that report anything amiss
        self.queue = deps.queue("policy-events", self._reconcile)
        deps.policies.subscribe(self._on_policy)
        deps.namespaces.subscribe(self._on_namespace)
        deps.pods.subscribe(self._on_pod)

    def plan(self, book: BookView) -> None:
        if self._deps.settings.network_policy.enabled:
            report = _report(book.status) if book.exchange.answered and not book.machine.gone else None
            if report != self._reports.pop(book.node, None):
                self.queue.add((_NODE, book.node))
            if report:
                self._reports[book.node] = report

    def _on_policy(self, old: NetworkPolicy | None, new: NetworkPolicy | None) -> None:
        if policy := new or old:
            self.queue.add((_NAMESPACE, policy.namespace), _BATCH)

    def _on_namespace(self, old: Namespace | None, new: Namespace | None) -> None:
        if new and self._deps.settings.network_policy.enabled and new.annotations != (old.annotations if old else {}):
            self.queue.add((_NAMESPACE, new.name), _BATCH)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        changed = old and new and (old.labels, old.addresses) != (new.labels, new.addresses)
        if changed and new and (new.node in self._reports or new.wired_by_kuryr):
            self.queue.add((_NAMESPACE, new.namespace), _BATCH)

    def _reconcile(self, key: tuple[str, str]) -> None:
        kind, name = key
        self._reconsider_pods()
        tell = self._of_namespace if kind == _NAMESPACE else self._of_node
        if tell(name):
            self.queue.add(key, _REMIND_AFTER)

    def _of_namespace(self, name: str) -> bool:
        deps, told = self._deps, False
        policies, namespace = in_force(deps.policies.by(BY_NAMESPACE, name)), deps.namespaces.get(name)
        if namespace and (fault := mode_fault(namespace, deps.settings.network_policy.audit_namespaces)):
            deps.events.warn(namespace, TroubleError("AuditModeRefused", f"Its policies are enforced: {fault}"))
            told = True
        for policy in (policy for policy in policies if policy.fault):
            deps.events.warn(policy, TroubleError("PolicyRefused", f"{_ALLOWS_NOTHING}: {policy.fault}"))
            told = True
        for pod in deps.pods.by(BY_NAMESPACE, name) if policies else ():
            told |= self._of_pod(pod)
        return told

    def _of_node(self, name: str) -> bool:
        deps = self._deps
        with deps.ledger.read(name) as book:
            refused, keys = book.status.refused_policies, list(book.bookings)
        for key, cause in refused.items():
            if policy := deps.policies.get(key):
                message = f"{_ALLOWS_NOTHING} on node {name}, which cannot install it: {cause}"
                deps.events.warn(policy, TroubleError("PolicyRefused", message))
        told = [self._of_pod(pod) for pod in map(deps.pods.get, keys) if pod]
        return bool(refused) or any(told)

    def _of_pod(self, pod: Pod) -> bool:
        if not (pod.node and pod.needs_ports and pod.addresses):
            return False
        with self._deps.ledger.read(pod.node) as book:
            status, answered = book.status, book.exchange.answered
        cause = why_unfiltered(pod, status.features, status.direct_ports) if answered or not pod.vifs else None
        if cause and (policies := _enforced_on(self._deps, pod)):
            message = f"NetworkPolicy {policies[0].name} selects it, but its node does not enforce that, as {cause}"
            self._deps.events.warn(pod, TroubleError("PolicyNotEnforced", message))
            return True
        if closed := [vif.name for vif in pod.vifs if vif.port_id in status.closed_ports]:
            why = "on a pod subnet, it would be a way around the policy"
            message = f"{', '.join(closed)} is taken away while a NetworkPolicy selects the pod: {why}"
            self._deps.events.warn(pod, TroubleError("InterfaceClosed", message))
        return bool(closed)


def require_filtering(deps: Dependencies, pod: Pod) -> None:
    """Raises TroubleError for a new pod that a policy selects, on a node that would leave it open."""
    with deps.ledger.read(str(pod.node)) as book:
        filters = NETWORK_POLICY in book.status.features or not book.exchange.answered
    if not (filters or pod.addresses) and (policies := _enforced_on(deps, pod)):
        raise TroubleError(
            "PolicyNotEnforceable",
            f"NetworkPolicy {policies[0].name} selects it, and kuryr-daemon on {pod.node} does not filter: upgrade "
            "that, or see its options and its log",
        )


def _enforced_on(deps: Dependencies, pod: Pod) -> list[NetworkPolicy]:
    if is_audited(deps.namespaces.get(pod.namespace), deps.settings.network_policy.audit_namespaces):
        return []
    return selecting(deps.policies.by(BY_NAMESPACE, pod.namespace), pod.labels)


def _report(status: Status) -> object:
    report = NETWORK_POLICY not in status.features, status.direct_ports, status.refused_policies, status.closed_ports
    return report if any(report) else None
