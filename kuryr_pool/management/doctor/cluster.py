"""Whether the product's parts in Kubernetes are there and well."""

from collections.abc import Iterator, Mapping, Sequence

from kuryr_pool.config.settings import Settings
from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient
from kuryr_pool.management import troubles
from kuryr_pool.management.daemons import Daemons, DaemonState, Health
from kuryr_pool.management.doctor import stored
from kuryr_pool.management.doctor.failures import failure, guarded
from kuryr_pool.management.protocol import counted, some_of
from kuryr_pool.management.results import ERROR, NOTE, OK, UNCHECKED, WARNING, Diagnosis
from kuryr_pool.model.cluster import Node
from kuryr_pool.startup.checks import ANNOTATION_POLICY

_RISKS_WITHOUT = {
    ANNOTATION_POLICY: "whoever may edit a pod can point it at another port",
    "kuryr-pool-pod-status": "the controller's account can change any pod's labels and status",
    "kuryr-pool-inventory-status": "a node can answer for others",
    "kuryr-pool-net-admin": "a pod with CAP_NET_ADMIN can use other ports",
    "kuryr-pool-pod-question": "only viewers and operators can explain a pod",
}


def check_without_leader(settings: Settings, kube: KubeClient, nodes: Sequence[Node]) -> Iterator[Diagnosis]:
    yield from guarded(troubles.DAEMONS, _ask_daemons(settings, kube, nodes))
    yield from guarded(stored.CHECK, stored.check_listed(kube))
    yield from check_admission(kube)


def check_daemons(nodes: Sequence[str], health: Mapping[str, Health], found: list[Diagnosis]) -> Iterator[Diagnosis]:
    """`health` is of the nodes on which a daemon has ever answered, and `found` is what is wrong with any."""
    check = troubles.DAEMONS
    yield from found
    if absent := [name for name in nodes if name not in health]:
        fix = "unless another plugin serves those nodes, start it there, or see its log"
        yield Diagnosis(check, NOTE if health else ERROR, f"No daemon has ever answered on {some_of(absent)}", fix)
    yield from (Diagnosis(check, UNCHECKED, what) for what in troubles.unchecked_daemons(health))
    if ready := sum(one.state is DaemonState.READY for one in health.values()):
        yield Diagnosis(check, OK, f"Ready on {ready} of {counted(len(nodes), 'node')}")


def check_admission(kube: KubeClient) -> Iterator[Diagnosis]:
    return guarded("admission policy", _admission(kube))


def _ask_daemons(settings: Settings, kube: KubeClient, nodes: Sequence[Node]) -> Iterator[Diagnosis]:
    answered = {one["metadata"]["name"] for one in kube.items(paths.INVENTORIES) if "status" in one}
    health = Daemons(settings).ask([node for node in nodes if node.name in answered])
    standing = (one for node, found in health.items() for one in troubles.of_daemon(node, found, (), draining=False))
    found = [failure(troubles.DAEMONS, one) for one in troubles.gathered(standing)]
    yield from check_daemons([node.name for node in nodes], health, found)


def _admission(kube: KubeClient) -> Iterator[Diagnosis]:
    collections = (paths.ADMISSION_POLICIES, paths.ADMISSION_BINDINGS)
    missing = [name for name in _RISKS_WITHOUT if not all(kube.find(paths.named(at, name)) for at in collections)]
    for name in missing:
        fix = "kubectl apply -f contrib/manifests/policies.yaml (Kubernetes 1.30 or later)"
        yield Diagnosis("admission policy", WARNING, f"{name} is missing or unbound, so {_RISKS_WITHOUT[name]}", fix)
    if not missing:
        yield Diagnosis("admission policy", OK, "Pods, the inventories and CAP_NET_ADMIN are guarded")
