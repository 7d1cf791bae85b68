"""Give each pod its ports, and take them back."""

import logging
from collections import OrderedDict
from collections.abc import Callable, Sequence

from kuryr_pool.drivers.dues import Dues
from kuryr_pool.kube import paths
from kuryr_pool.kube.client import JSON_PATCH, KubeError
from kuryr_pool.model.annotation import VIFS_ANNOTATION, Vif, dump_vifs
from kuryr_pool.model.attachments import Interface, dump_network_status
from kuryr_pool.model.cluster import NETWORK_STATUS_ANNOTATION, Pod
from kuryr_pool.model.port import PoolKey, Port
from kuryr_pool.model.reading import Json
from kuryr_pool.model.trouble import NotYetError, TroubleError
from kuryr_pool.pools.book import Wish
from kuryr_pool.pools.workshop import Workshop

LOG = logging.getLogger(__name__)

_Ref = tuple[str, str]  # the node, and the pod's key: all that a release needs
_DEPARTED_KEPT = 10_000
_REMIND_AFTER = 600.0  # the API server keeps an Event for an hour


class PodHandler:
    def __init__(
        self,
        shop: Workshop,
        dues: Dues,
        observe_latency: Callable[[float], None],
        announce: Callable[[Pod], None] | None = None,
    ) -> None:
        """`announce` is given each pod as the API server has stored it with its ports."""
        self._announce = announce
        self._shop = shop
        self._dues = dues
        self._observe_latency = observe_latency
        self._first_seen: dict[_Ref, float] = {}  # of the pods that have no ports yet
        self._written: dict[str, int] = {}  # the version that our patch made, until the cache has it
        self.refused: dict[_Ref, TroubleError | NotYetError] = {}  # pods for which nothing can be ordered yet
        self.departed: OrderedDict[str, str] = OrderedDict()  # names by key, to tell who last had a port
        self.queue = shop.queue("pod", self._reconcile, workers=8, first_pause=0.05)

    def on_change(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        if pod is None or pod.node is None or pod.host_network:
            return
        if new is None:
            self.departed[pod.key] = str(pod)
            if len(self.departed) > _DEPARTED_KEPT:
                self.departed.popitem(last=False)
        settled = old and new and new.vifs and (old.vifs, old.finished) == (new.vifs, new.finished)
        if not settled or pod.key in self._written:
            self.queue.add((pod.node, pod.key))

    def reconsider_waiting(self) -> None:
        """A node, a namespace or a network has changed, and with it perhaps what is due to a pod."""
        for ref in list(self._first_seen):
            self.queue.add(ref)

    def _reconcile(self, ref: _Ref) -> None:
        shop, (node, key) = self._shop, ref
        pod = shop.pods.get(key)
        if pod is None or not pod.needs_ports:
            self._forget(ref)
            self._written.pop(key, None)
            with shop.ledger.open(node) as book:
                book.release(key)
            return
        if int(pod.version) < self._written.get(key, 0):
            return
        self._written.pop(key, None)
        if pod.vifs and self._keeps_its_ports(node, pod):
            self._forget(ref)
        elif pod.vifs or not pod.wired_by_kuryr:
            self._provide(ref, pod)

    def _forget(self, ref: _Ref) -> None:
        self.refused.pop(ref, None)
        self._first_seen.pop(ref, None)

    def _keeps_its_ports(self, node: str, pod: Pod) -> bool:
        with self._shop.ledger.open(node) as book:
            complaint = book.complaint(pod.key, pod.port_ids)
            kept = book.keep(pod.key, pod.port_ids)
        if complaint:
            outlook = "delete the pod to give it a working one" if kept or pod.addresses else "the pod gets another"
            self._shop.events.warn(pod, TroubleError(complaint.reason, f"{complaint}; {outlook}"))
        return kept

    def _provide(self, ref: _Ref, pod: Pod) -> None:
        shop, (node, key) = self._shop, ref
        began = self._first_seen.setdefault(ref, shop.ledger.clock())
        try:
            driver, interfaces = self._due_to(node, pod)
        except (TroubleError, NotYetError) as refusal:
            self.refused[ref] = refusal
            with shop.ledger.open(node) as book:
                book.waiting.pop(key, None)
            if isinstance(refusal, TroubleError):
                shop.events.warn(pod, refusal)
                self.queue.add(ref, _REMIND_AFTER)
            return
        self.refused.pop(ref, None)
        wish = Wish(tuple(PoolKey(node, driver, interface.profile) for interface in interfaces), pod.addresses)
        with shop.ledger.open(node) as book:
            missed_before = key in book.waiting
            ports = book.acquire(key, wish)
            troubles = [] if ports else [book.pool(pool).trouble for pool in wish.pools]
            troubles += [book.trouble, None if ports else shop.ledger.trouble]
        for trouble in filter(None, troubles):
            shop.events.warn(pod, trouble)
        if ports is None:
            if not missed_before:
                LOG.info("Pool %s has no available ports for pod %s", wish.pools[0], pod)
        elif self._annotate(pod, interfaces, ports):
            self._observe_latency(shop.ledger.clock() - began)
            LOG.info("Pod %s has port %s", pod, ", ".join(port.id for port in ports))
            self._warn_of_what_will_not_work(pod)

    def _due_to(self, node: str, pod: Pod) -> tuple[str, list[Interface]]:
        shop = self._shop
        with shop.ledger.open(node, replan=False) as book:
            driver, trouble = book.driver, book.trouble
        if shop.ledger.policy.draining:
            raise TroubleError("Draining", "kuryr-pool is being removed from this cluster, and gives out no ports")
        if driver is None:
            raise TroubleError(trouble.reason, str(trouble)) if trouble else NotYetError(f"node {node} is not known")
        namespace = shop.namespaces.get(pod.namespace)
        if namespace is None:
            raise NotYetError(f"namespace {pod.namespace} is not known")
        return driver, self._dues.interfaces(pod, namespace, driver)

    def _annotate(self, pod: Pod, interfaces: Sequence[Interface], ports: Sequence[Port]) -> bool:
        """On any failure the ports stay booked for the pod: the write may have landed, and is tried again."""
        vifs = tuple(Vif.on(port, interface.name) for interface, port in zip(interfaces, ports, strict=True))
        annotations = {VIFS_ANNOTATION: dump_vifs(pod.uid, vifs)}
        if len(interfaces) > 1:
            annotations[NETWORK_STATUS_ANNOTATION] = dump_network_status(interfaces, ports)
        self._shop.check_leading()
        try:
            path, patch = paths.pod_status(pod.namespace, pod.name), annotation_patch(pod, annotations)
            answer = self._shop.kube.request("PATCH", path, patch, content_type=JSON_PATCH)
        except KubeError as error:
            if error.not_found:
                # The watch will show that it is gone, unless the 404 was a proxy's.
                self.queue.add((str(pod.node), pod.key), 1.0)
                return False
            if error.status and not error.outdated:
                self._shop.events.warn(pod, error.as_trouble())
            raise
        self._written[pod.key] = int(answer["metadata"]["resourceVersion"])
        if self._announce:
            self._announce(Pod.from_json(answer))
        return True

    def _warn_of_what_will_not_work(self, pod: Pod) -> None:
        settings = self._shop.settings
        if pod.uses_host_port and not (settings.services.enabled and "portmap" in settings.cni_daemon.chained_plugins):
            message = "hostPort has no effect: it needs [services] enabled, and portmap in [cni_daemon] chained_plugins"
            self._shop.events.warn(pod, TroubleError("HostPortIgnored", message))
        if pod.limits_bandwidth:
            message = "Bandwidth annotations have no effect: put a Neutron QoS policy on the pod network"
            self._shop.events.warn(pod, TroubleError("BandwidthIgnored", message))


def annotation_patch(pod: Pod, annotations: dict[str, str]) -> list[Json]:
    """Return a patch that fails unless the pod is the one that we saw, with the VIFs that we saw."""
    same_pod = {"op": "test", "path": "/metadata/uid", "value": pod.uid}
    table = "/metadata/annotations"
    if not pod.annotated:
        return [
            same_pod,
            {"op": "test", "path": table, "value": None},
            {"op": "add", "path": table, "value": annotations},
        ]
    pointers = {name: f"{table}/{name.replace('/', '~1')}" for name in annotations}
    return [
        same_pod,
        {"op": "test", "path": pointers[VIFS_ANNOTATION], "value": pod.vifs_text},
        *({"op": "add", "path": pointers[name], "value": value} for name, value in annotations.items()),
    ]
