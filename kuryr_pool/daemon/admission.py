"""The wait of an ADD: for its pod's annotation, for the ports it names, and for them to be ready."""

import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from kuryr_pool.config.daemon import CniDaemon
from kuryr_pool.daemon.blueprint import Blueprint, Interface, draw
from kuryr_pool.daemon.cni.request import PodName
from kuryr_pool.daemon.errors import CniError, Code
from kuryr_pool.daemon.gateway.keeper import GatewayKeeper
from kuryr_pool.daemon.keeper import Keeper
from kuryr_pool.daemon.pods import DeletedPod, may_be_static, name_of
from kuryr_pool.daemon.records import Attachment, Wire
from kuryr_pool.daemon.registry import NODE, Registry, Waiter
from kuryr_pool.kube.client import KubeError
from kuryr_pool.model.cluster import Pod

LOG = logging.getLogger(__name__)

_WATCH_LAG = 1.0  # after which a pod that the watch has not shown is looked up
_LONGEST_WAIT = 220.0  # the kubelet gives up after four minutes, and the cause would be lost


class PodSource(Protocol):
    """Ways to learn of a pod besides the watch."""

    def fetch(self, namespace: str, name: str) -> Pod | None:
        """Return the pod as it is now, or None if there is none. Raises KubeError."""

    def solicit(self, name: PodName, offer: Callable[[Pod], None]) -> None:
        """An ADD is about to wait for this pod's VIFs. Return at once; `offer` may be called from any thread."""


@dataclass(frozen=True, slots=True)
class Target:
    network: str
    netns: str
    inode: int


@dataclass(frozen=True, slots=True)
class Grant:
    """The ledger now shows these ports as held by the attachment."""

    attachment: Attachment
    blueprints: list[Blueprint]


@dataclass(frozen=True, slots=True)
class _Awaiting:
    what: str
    has_vifs: bool = True


class Admission:
    def __init__(
        self,
        settings: CniDaemon,
        registry: Registry,
        keeper: Keeper,
        gateway: GatewayKeeper,
        source: PodSource,
        on_change: Callable[[], None],
    ) -> None:
        self._settings = settings
        self._registry = registry
        self._keeper = keeper
        self._gateway = gateway
        self._source = source
        self._on_change = on_change

    def identify(self, name: PodName) -> PodName:
        """Fill in the UID if the runtime sent none. The cache could still show an earlier pod of that name."""
        if name.uid:
            return name
        try:
            pod = self._source.fetch(name.namespace, name.name)
        except KubeError as error:
            raise CniError(Code.TRY_AGAIN, f"cannot learn the UID of pod {name}: {error}") from None
        if pod is None:
            raise CniError(Code.UNKNOWN_CONTAINER, f"there is no pod {name} on this node")
        return name_of(pod)

    def admit(self, waiter: Waiter, target: Target) -> Grant | Attachment:
        """Wait until the sandbox can have its ports, or return an earlier sandbox of the pod that must go first."""
        began = time.monotonic()
        timeout = self._settings.vif_annotation_timeout
        deadline, lookup, solicited, had_vifs = began + min(timeout, _LONGEST_WAIT), began + _WATCH_LAG, False, False
        self._doubt_end(waiter)
        while True:
            with self._registry.lock:
                waiter.woken.clear()
                outcome = self._attempt(waiter, target)
            if not isinstance(outcome, _Awaiting):
                return outcome
            now = time.monotonic()
            if outcome.has_vifs:
                self._on_change()  # The controller may need to hear that someone else holds the port.
                if not had_vifs:  # The ports get a period of their own.
                    had_vifs, deadline = True, min(now + timeout, began + _LONGEST_WAIT)
            elif not solicited:
                solicited = True
                self._source.solicit(waiter.pod_name, lambda pod: self._offer(waiter, pod))
            if now >= deadline:
                message = f"pod {waiter.pod_name} has waited {now - began:.0f} s for {outcome.what}"
                raise CniError(Code.TRY_AGAIN, message)
            if not outcome.has_vifs and now >= lookup:
                lookup = deadline
                self._look_up(waiter)
            waiter.woken.wait((deadline if outcome.has_vifs else min(deadline, lookup)) - now)

    def confirms_end(self, attachment: Attachment) -> bool:
        """Whether a look-up agrees with the watch that the attachment's pod has ended."""
        namespace, _, name = attachment.pod_name.partition("/")
        try:
            pod = self._source.fetch(namespace, name)
        except KubeError:
            return False
        return pod is None or pod.key != attachment.pod_key or not pod.needs_ports

    def _doubt_end(self, waiter: Waiter) -> None:
        """One wrongly empty list would otherwise keep a pod from starting until the next."""
        name, pods = waiter.pod_name, self._registry.pods
        with self._registry.lock:
            if pods.get(name) or not pods.has_ended(name):
                return
        with contextlib.suppress(KubeError):
            pod = self._source.fetch(name.namespace, name.name)
            if pod and name_of(pod) == name and pod.needs_ports and not isinstance(pod, DeletedPod):
                with self._registry.lock:
                    pods.revive(name)
                self._offer(waiter, pod)

    def _offer(self, waiter: Waiter, pod: Pod) -> None:
        if name_of(pod) == waiter.pod_name:
            self._registry.offer(waiter, pod)

    def _look_up(self, waiter: Waiter) -> None:
        """A pod that came and went while the watch was broken would never be announced."""
        name = waiter.pod_name
        with self._registry.lock:
            if self._registry.pods.get(name) or may_be_static(name):
                return
        try:
            pod = self._source.fetch(name.namespace, name.name)
        except KubeError as error:
            LOG.warning("Cannot look up pod %s: %s", name, error)
            return
        if pod is None or name_of(pod) != name or not pod.needs_ports:
            raise CniError(Code.UNKNOWN_CONTAINER, f"there is no pod {name} with the UID {name.uid} on this node")
        self._offer(waiter, pod)

    def _attempt(self, waiter: Waiter, target: Target) -> Grant | Attachment | _Awaiting:
        registry, ledger = self._registry, self._registry.ledger
        if waiter.cancelled:
            raise CniError(Code.TRY_AGAIN, waiter.cancelled)
        if registry.pods.has_ended(waiter.pod_name):
            raise CniError(Code.UNKNOWN_CONTAINER, f"pod {waiter.pod_name} is deleted or finished")
        if ledger.spec and ledger.spec.draining:
            raise CniError(Code.TRY_AGAIN, "kuryr-pool is being removed from this node")
        known = [pod for pod in (registry.pods.get(waiter.pod_name), waiter.offered) if pod]
        pod = next(filter(registry.pods.is_trusted, known), None)
        waiter.topics = {waiter.pod_name, NODE, *(pod.port_ids if pod else ())}
        if pod is None:
            return _Awaiting(_why_no_ports(known), has_vifs=False)
        if earlier := ledger.attachment_of(pod.key):
            return earlier
        if what := self._missing(pod):
            return _Awaiting(what)
        blueprints = [
            self._blueprint(vif.port_id, vif.name if position else waiter.sandbox.ifname, position)
            for position, vif in enumerate(pod.vifs)
        ]
        wires = tuple(map(_wire, blueprints))
        attachment = Attachment(waiter.sandbox, target.network, pod.key, str(pod), target.netns, target.inode, wires)
        ledger.hold(attachment)
        waiter.topics = set()
        if any(map(registry.is_contested, pod.port_ids)):
            self._on_change()
        return Grant(attachment, blueprints)

    def _missing(self, pod: Pod) -> str | None:
        ledger, wait_for = self._registry.ledger, self._settings.wait_for
        if obstacles := {port_id: what for port_id in pod.port_ids if (what := ledger.obstacle(port_id, pod.key))}:
            self._keeper.hasten(obstacles)
            return "port {} {}".format(*next(iter(obstacles.items())))
        for port_id in {"all": pod.port_ids, "main": pod.port_ids[:1], "none": ()}[wait_for]:
            slot = ledger.slots[port_id]
            if slot.port and not (slot.announced and self._keeper.is_ready(slot.port)):
                self._keeper.hasten([port_id])
                return f"port {port_id} to become ready" + (f", which is {slot.overdue}" if slot.overdue else "")
        # In every mode the gateway's address is needed, for the pod's routes.
        if ledger.spec and ledger.spec.services and (wait_for != "none" or ledger.spec.gateway is None):
            return self._gateway.awaited(ledger.spec)
        return None

    def _blueprint(self, port_id: str, name: str, position: int) -> Blueprint:
        ledger = self._registry.ledger
        slot = ledger.slots[port_id]
        assert slot.port is not None
        assert slot.seat is not None
        interface = Interface(slot.port, slot.seat, name, position, ledger.spec.gateway if ledger.spec else None)
        return slot.blueprint if slot.blueprint and slot.blueprint.interface == interface else draw(interface)


def _why_no_ports(known: list[Pod]) -> str:
    if not known:
        return "the Kubernetes API to show it"
    if any(pod.vifs for pod in known):
        return "the controller to assign its ports: its annotation is not signed with the key in this node's inventory"
    return "the controller to assign its ports; the pod's events may say why"


def _wire(blueprint: Blueprint) -> Wire:
    interface = blueprint.interface
    addresses = tuple(address.with_prefix for address in interface.port.addresses)
    destinations = tuple(route["dst"] for route in blueprint.routes)
    return Wire(interface.name, interface.port.id, interface.seat.parent, blueprint.index, addresses, destinations)
