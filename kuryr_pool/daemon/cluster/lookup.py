"""Ways to learn of a pod besides the watch."""

from collections.abc import Callable

from kuryr_pool.daemon.cluster.direct import LeaderLine
from kuryr_pool.daemon.names import PodName
from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient, KubeError
from kuryr_pool.model.cluster import Pod

_LOOKUP_TIMEOUT = 3.0


class ApiPods:
    """Looks pods up in the Kubernetes API."""

    def __init__(self, client: KubeClient, node_name: str, leader: LeaderLine | None = None) -> None:
        self._client = client
        self._leader = leader
        self._node_name = node_name

    def fetch(self, namespace: str, name: str) -> Pod | None:
        try:
            pod = Pod.from_json(self._client.request("GET", paths.pod(namespace, name), timeout=_LOOKUP_TIMEOUT))
        except KubeError as error:
            if error.not_found:
                return None
            raise
        return pod if pod.node == self._node_name else None

    def solicit(self, name: PodName, offer: Callable[[Pod], None]) -> None:
        """Without the direct call, the watch brings the VIFs unasked."""
        if self._leader:
            self._leader.ask(name, offer)
