"""The wait of an ADD: for its pod's annotation, for the ports it names, and for them to be ready."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass

from kuryr_pool.config.daemon import CniDaemon
from kuryr_pool.daemon.errors import CniError, Code
from kuryr_pool.daemon.filtering.enforcer import Enforcer
from kuryr_pool.daemon.links.kinds import LinkKinds
from kuryr_pool.daemon.links.plan import LinkPlan, PodInterface
from kuryr_pool.daemon.parking.worker import ParkingWorker
from kuryr_pool.daemon.sandboxes.lookups import Lookups
from kuryr_pool.daemon.state.attachment import Attachment
from kuryr_pool.daemon.state.shared import NODE, SharedState, Waiter
from kuryr_pool.model.cluster import Pod
from kuryr_pool.runtime.tasks import Steps

_WATCH_LAG = 1.0  # after which a pod that the watch has not shown is looked up
_LONGEST_WAIT = 220.0  # the kubelet gives up after four minutes, and the cause would be lost


@dataclass(frozen=True, slots=True)
class Target:
    network: str
    netns: str
    inode: int


@dataclass(frozen=True, slots=True)
class Grant:
    """The table now shows these ports as held by the attachment."""

    pod: Pod
    attachment: Attachment
    plans: list[LinkPlan]


@dataclass(frozen=True, slots=True)
class Awaiting:
    what: str
    has_vifs: bool = True
    again_in: float = math.inf  # for what nobody announces


class PortWait:
    def __init__(
        self,
        settings: CniDaemon,
        state: SharedState,
        kinds: LinkKinds,
        parking: ParkingWorker,
        lookups: Lookups,
        enforcer: Enforcer,
        on_change: Callable[[], None],
    ) -> None:
        self._settings = settings
        self._state = state
        self._kinds = kinds
        self._parking = parking
        self._lookups = lookups
        self._enforcer = enforcer
        self._on_change = on_change

    def until_wired(self, waiter: Waiter, wire: Callable[[], list[LinkPlan] | Awaiting]) -> Steps[list[LinkPlan]]:
        """Call `wire` whenever what it awaits may have come."""
        clock, timeout = self._state.clock, self._settings.vif_annotation_timeout
        began = clock()
        deadline, lookup, solicited, had_vifs = began + min(timeout, _LONGEST_WAIT), began + _WATCH_LAG, False, False
        yield from self._lookups.doubt_end(waiter)
        with contextlib.ExitStack() as at_the_end:
            while isinstance(outcome := wire(), Awaiting):
                now = clock()
                if outcome.has_vifs:
                    self._on_change()  # The controller may need to hear that someone else holds the port.
                    if not had_vifs:  # The ports get a period of their own.
                        had_vifs, deadline = True, min(now + timeout, began + _LONGEST_WAIT)
                elif not solicited:
                    solicited = True
                    self._lookups.solicit(waiter)
                if now >= deadline:
                    message = f"pod {waiter.pod_name} has waited {now - began:.0f} s for {outcome.what}"
                    raise CniError(Code.TRY_AGAIN, message)
                if not outcome.has_vifs and now >= lookup:
                    lookup = math.inf
                    at_the_end.callback(self._lookups.look_for(waiter).cancel)
                yield min(deadline - now, outcome.again_in, math.inf if outcome.has_vifs else lookup - now)
        return outcome

    def attempt(self, waiter: Waiter, target: Target) -> Grant | Attachment | Awaiting:
        """Hold the pod's ports for the sandbox, or return an earlier sandbox of the pod that must go first."""
        with self._state.lock:
            return self._attempt(waiter, target)

    def _attempt(self, waiter: Waiter, target: Target) -> Grant | Attachment | Awaiting:
        state, ports = self._state, self._state.ports
        if waiter.refusal:
            raise CniError(*waiter.refusal)
        if state.pods.has_ended(waiter.pod_name):
            raise CniError(Code.UNKNOWN_CONTAINER, f"pod {waiter.pod_name} is deleted or finished")
        if ports.spec and ports.spec.draining:
            raise CniError(Code.TRY_AGAIN, "kuryr-pool is being removed from this node")
        known = [pod for pod in (state.pods.get(waiter.pod_name), waiter.offered) if pod]
        pod = next(filter(state.pods.is_trusted, known), None)
        waiter.topics = {waiter.pod_name, NODE, *(pod.port_ids if pod else ())}
        if pod is None:
            return Awaiting(_why_no_ports(known), has_vifs=False)
        if earlier := ports.attachment_of(pod.key):
            return earlier
        if what := self._missing(pod) or self._enforcer.awaited(news=state.pods.get(waiter.pod_name) is None):
            return Awaiting(what)
        plans = [
            self._plan(vif.port_id, vif.name if position else waiter.sandbox.ifname)
            for position, vif in enumerate(pod.vifs)
        ]
        links = tuple(plan.link for plan in plans)
        attachment = Attachment(waiter.sandbox, target.network, pod.key, str(pod), target.netns, target.inode, links)
        ports.hold(attachment)
        waiter.topics = set()
        if any(map(state.is_contested, pod.port_ids)):
            self._on_change()
        return Grant(pod, attachment, plans)

    def _missing(self, pod: Pod) -> str | None:
        ports, wait_for = self._state.ports, self._settings.wait_for
        if obstacles := {port_id: what for port_id in pod.port_ids if (what := ports.obstacle(port_id, pod.key))}:
            self._parking.hasten(obstacles)
            return "port {} {}".format(*next(iter(obstacles.items())))
        for position, port_id in enumerate(pod.port_ids):
            if (lower := ports.by_id[port_id].lower) and lower.routed != (position == 0):
                self._parking.hasten(pod.port_ids)
                return f"port {port_id} to be parked for its kind of link"
        for port_id in {"all": pod.port_ids, "main": pod.port_ids[:1], "none": ()}[wait_for]:
            local = ports.by_id[port_id]
            if local.port and not (local.history.announced and self._kinds.of(local.port).is_ready(local.port)):
                self._parking.hasten([port_id])
                if outage := self._kinds.of(local.port).outage():
                    return f"the node's switch: {outage}"
                overdue = local.health.overdue
                return f"port {port_id} to become ready" + (f", which is {overdue}" if overdue else "")
        return None

    def _plan(self, port_id: str, name: str) -> LinkPlan:
        ports = self._state.ports
        local = ports.by_id[port_id]
        assert local.port is not None
        assert local.lower is not None
        interface = PodInterface(local.port, local.lower, name)
        if local.plan and local.plan.interface == interface:
            return local.plan
        return self._kinds.pod_side(local.lower).plan(interface)


def _why_no_ports(known: list[Pod]) -> str:
    if not known:
        return "the Kubernetes API to show it"
    if any(pod.newer_annotation for pod in known):
        return "kuryr-daemon to be upgraded: a later release wrote its annotation"
    if any(pod.vifs for pod in known):
        return "the controller to assign its ports: its annotation is not signed with the key in this node's inventory"
    return "the controller to assign its ports; the pod's events may say why"
