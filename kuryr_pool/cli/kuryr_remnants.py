"""What Kuryr leaves in Kubernetes: finalizers that nobody would remove, annotations, and its own objects."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient, KubeError
from kuryr_pool.kube.writer import Unchanged, Writer
from kuryr_pool.model.cluster import KURYR_VIF_ANNOTATION
from kuryr_pool.model.kuryr import NET_ANNOTATION
from kuryr_pool.model.proof import Gate
from kuryr_pool.model.reading import Json

_FINALIZERS = ("kuryr.openstack.org/", "kuryrnetwork.finalizers.kuryr.openstack.org")
_ANNOTATIONS = (KURYR_VIF_ANNOTATION, "openstack.org/kuryr-pod-label", NET_ANNOTATION)
_KURYR_LABELS = (("name", "kuryr-controller"), ("app", "kuryr-controller"), ("app", "kuryr-cni"))
_OUR_LABEL = ("app.kubernetes.io/name", "kuryr-pool")  # our pods have Kuryr's labels too
_ATTEMPTS = 5


@dataclass(frozen=True)
class KubernetesKind:
    name: str
    collection: str
    stands_for: str = ""  # the pod or namespace with which it is spared
    obsolete: bool = False  # the object itself goes too


_KINDS = (
    KubernetesKind("Pod", paths.PODS, "pod"),
    KubernetesKind("KuryrPort", paths.KURYR_PORTS, "pod", obsolete=True),
    KubernetesKind("KuryrNetwork", paths.KURYR_NETWORKS, "namespace", obsolete=True),
    KubernetesKind("KuryrNet", paths.KURYR_NETS, "namespace", obsolete=True),
    KubernetesKind("Namespace", paths.NAMESPACES, "namespace"),
    KubernetesKind("Service", "/api/v1/services"),
    KubernetesKind("NetworkPolicy", "/apis/networking.k8s.io/v1/networkpolicies"),
    # These two stay, since they name the load balancers and security groups that the operator has to delete.
    KubernetesKind("KuryrLoadBalancer", "/apis/openstack.org/v1/kuryrloadbalancers"),
    KubernetesKind("KuryrNetworkPolicy", "/apis/openstack.org/v1/kuryrnetworkpolicies"),
)


@dataclass(frozen=True)
class KuryrRemnant:
    kind: KubernetesKind
    namespace: str | None
    name: str
    uid: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def owner(self) -> tuple[str, str]:
        if self.kind.stands_for == "namespace":
            return "namespace", self.name.removeprefix("ns-") if self.kind.name == "KuryrNet" else self.name
        return self.kind.stands_for, str(self)

    @property
    def path(self) -> str:
        group, _, plural = self.kind.collection.rpartition("/")
        scope = paths.named(f"{group}/namespaces", self.namespace) if self.namespace else group
        return paths.named(f"{scope}/{plural}", self.name)


def running_kuryr_pods(kube: KubeClient) -> list[str]:
    running = []
    for pod in kube.items(paths.PODS, {"fieldSelector": "spec.hostNetwork=true,status.phase=Running"}):
        metadata = pod["metadata"]
        labels = metadata.get("labels", {}).items()
        if _OUR_LABEL not in labels and not labels.isdisjoint(_KURYR_LABELS):
            running.append(f"{metadata['namespace']}/{metadata['name']}")
    return running


def find_remnants(kube: KubeClient, spared: Collection[tuple[str, str]]) -> Iterator[KuryrRemnant]:
    """`spared` are the pods and namespaces that were not taken over, as ("pod", "shop/web") and so on."""
    for kind in _KINDS:
        for document in kube.items_if_served(kind.collection):
            metadata = document["metadata"]
            remnant = KuryrRemnant(kind, metadata.get("namespace"), metadata["name"], metadata["uid"])
            undeleted = kind.obsolete and "deletionTimestamp" not in metadata
            if (undeleted or _cleaning(metadata)) and remnant.owner not in spared:
                yield remnant


def remove(kube: KubeClient, remnant: KuryrRemnant) -> None:
    """Safe to repeat. Raises KubeError."""
    writer = Writer(kube, Gate())
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            metadata = (kube.find(remnant.path) or {}).get("metadata", {})
            if metadata.get("uid") != remnant.uid:
                return
            if changes := _cleaning(metadata):
                # A merge patch replaces a list whole, so the version guards other people's finalizers.
                writer.merge_metadata(remnant.path, changes, Unchanged(version=metadata["resourceVersion"]))
            if remnant.kind.obsolete:
                writer.delete(remnant.path, Unchanged(remnant.uid))
            return
        except KubeError as error:
            if not (error.outdated and attempts_left):
                raise


def _cleaning(metadata: Json) -> Json:
    """Return the merge patch that takes Kuryr's marks off an object's metadata."""
    changes: Json = {}
    finalizers = metadata.get("finalizers", [])
    if (others := [one for one in finalizers if not one.startswith(_FINALIZERS)]) != finalizers:
        changes["finalizers"] = others
    if annotations := [name for name in _ANNOTATIONS if name in metadata.get("annotations", ())]:
        changes["annotations"] = dict.fromkeys(annotations)
    return changes
