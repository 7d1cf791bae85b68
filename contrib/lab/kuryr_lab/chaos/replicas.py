"""Pods with a fixed address, which keep coming back on any node. One has a floating IP too."""

import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from ..api import Api
from ..pods import Namespace, pod_spec
from ..tasks import wait_for
from .looking import API_GROUP, OUTAGE

_LIFE = (2.0, 10.0)
_PROFILES = f"/apis/{API_GROUP}/v1/networkprofiles"


class Replicas:
    def __init__(self, namespace: Namespace, nodes: Sequence[str], external_network: str, seed: int) -> None:
        self.counts: Counter[str] = Counter()
        self._namespace, self._nodes = namespace, nodes
        self._chance = random.Random(seed)
        fixed = {f"{API_GROUP}/fixed-address": "true"}
        self._annotations = {"replica-0": fixed | {f"{API_GROUP}/floating-ip": external_network}, "replica-1": fixed}
        self._ends: dict[str, float] = {}
        self._last_node: dict[str, str] = {}

    def step(self) -> None:
        with suppress(*OUTAGE):
            present = {pod["metadata"]["name"]: pod for pod in self._namespace.read_pods()}
            for name in self._annotations:
                if name not in present:
                    self._create(name)
                elif present[name]["status"]["phase"] == "Running" and self._has_lived(name):
                    self._namespace.delete_pod(name, force=self._chance.random() < 0.5)

    def _create(self, name: str) -> None:
        node = self._chance.choice(self._nodes)
        self._ends.pop(name, None)
        self._namespace.create_pod(name, pod_spec(node), annotations=self._annotations[name])
        last, self._last_node[name] = self._last_node.get(name), node
        self.counts["first pods" if last is None else "on the same node" if last == node else "moves"] += 1

    def _has_lived(self, name: str) -> bool:
        return time.monotonic() > self._ends.setdefault(name, time.monotonic() + self._chance.uniform(*_LIFE))


@contextmanager
def allowed_floating_ips(kube: Api, namespace: Namespace, external_network: str) -> Iterator[None]:
    """Afterwards the namespace has no pods and no claims."""
    selector = {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}}
    spec = {"namespaceSelector": selector, "allowed": {"externalNetworks": [external_network]}}
    kind = {"apiVersion": f"{API_GROUP}/v1", "kind": "NetworkProfile"}
    kube.post(_PROFILES, {**kind, "metadata": {"name": namespace.name}, "spec": spec})
    claims = f"/apis/{API_GROUP}/v1/namespaces/{namespace.name}/portclaims"
    try:
        yield
    finally:
        namespace.empty()
        kube.delete(claims)
        wait_for("the claims to go", lambda: not kube.get(claims)["items"])
        kube.delete(f"{_PROFILES}/{namespace.name}")
