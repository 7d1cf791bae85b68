"""One daemon process: the real Agent and Reporter over models of the machine, with turns in place of threads."""

import contextlib
import math
from dataclasses import replace
from ipaddress import ip_network

from kuryr_pool.daemon.agent import _PERIODS, Agent
from kuryr_pool.daemon.cluster.reporter import Reporter
from kuryr_pool.daemon.parking.other_vlans import OtherVlans
from kuryr_pool.daemon.parking.worker import ParkingWorker
from kuryr_pool.daemon.sandboxes.attaching import Attacher
from kuryr_pool.daemon.sandboxes.lookups import Lookups
from kuryr_pool.daemon.sandboxes.waiting import Awaiting, PortWait, Target
from kuryr_pool.daemon.setup.worker import SetupWorker
from kuryr_pool.daemon.state.pods import name_of
from kuryr_pool.daemon.state.shared import SharedState
from kuryr_pool.daemon.state.status import PortStatus
from kuryr_pool.runtime.queue import WorkQueue
from tests.support.simulation.machine import Forwarding, Gateway, Kernel

NODE_RANGE = "172.30.0.0/24"
_TARGET = Target("kuryr", "", 0)
_SWEEP = _PERIODS["sweep"]


class _NoConnections:
    def left_open(self, _):
        return []


class _NoPackets:
    """Stands for the enforcer and for what closes extra interfaces. A test sets on the node what they report."""

    enforces, is_removed, trouble = True, True, None

    def __init__(self, node):
        self._node = node

    def refused(self):
        return self._node.refused_policies

    def closed_ports(self, _):
        return self._node.closed_ports

    def closed(self, _):
        return []

    def awaited(self, *_, **__):
        return None

    pod_changed = admit = review = awaited


class Daemon(Agent):
    def __init__(self, world, node, switch, disk):
        """Put together the same parts as the Agent does, and start as it does."""
        self._world, self._node, self._switch, self._records = world, node, switch, disk
        self._settings, self._rest = world.settings.cni_daemon, world.settings.vif_pool.ports_pool_update_frequency
        self._reporter = Reporter(world.kube.flawless_client, node.name, self.status, world.clock)
        self._on_change = on_change = self._reporter.review
        self._state = state = SharedState(world.clock)
        self._port_status = PortStatus(state, self._rest)
        self._kinds = kernel = Kernel(node, switch)
        self._forwarding = self._port_links = forwarding = Forwarding()
        self._parking = ParkingWorker(state, disk, kernel, forwarding.admit, lambda: True, on_change)
        self._other_vlans = OtherVlans(state, kernel)
        self._connections, gateway = _NoConnections(), Gateway(switch)
        self._setup = SetupWorker(state, disk, kernel, forwarding, gateway, None, on_change)
        self.enforcer = self._extras = enforcer = _NoPackets(node)
        lookups = Lookups(state, None, None)
        self._wait = wait = PortWait(self._settings, state, kernel, self._parking, lookups, enforcer, on_change)
        self._attacher = Attacher(
            state, disk, kernel, wait, lookups, self._parking, self._connections, enforcer, enforcer
        )
        self._chores = WorkQueue("chore", lambda _: self._parking.review_all(), clock=world.clock)  # only the audit
        self._switch_seen = True
        self._pods, self._inventory, self._adds, self._woken = {}, None, {}, set()
        self._next_sweep, self._last_sweep = math.inf, -math.inf
        state.ports.restore(disk.histories(), disk.used())
        self._attacher.restore()

    @property
    def has_current_options(self):
        settings = self._world.settings
        return (settings.cni_daemon, settings.vif_pool.ports_pool_update_frequency) == (self._settings, self._rest)

    def status(self, switch_reported=False):
        status = super().status(switch_reported)
        if self._node.direct_ports is not None:
            status = replace(status, direct_ports=self._node.direct_ports)
        if self._node.features is None:
            return status
        return replace(status, features=self._node.features, node_ranges=(ip_network(NODE_RANGE),))

    # Its watches

    def watch(self, pods, inventory):
        before, self._pods = self._pods, {pod.uid: pod for pod in pods}
        changes = [(old, None) for uid, old in before.items() if uid not in self._pods]
        changes += [(before.get(pod.uid), pod) for pod in pods if before.get(pod.uid) is not pod]
        for old, new in changes:
            self.pod_changed(old, new)
            self.expect_changes()
        if inventory is not self._inventory:
            self._inventory = inventory
            if inventory:
                self.inventory_changed(inventory.spec)
            self._reporter.saw(inventory)
            self.expect_changes()

    # The kubelet's calls

    def add(self, sandbox, pod):
        """Begin the sandbox's ADD or go on with it. Return its ports once they are wired. Raises as ADD does."""
        if sandbox not in self._adds:
            call = contextlib.ExitStack()
            waiting = self._state.waiting(sandbox, name_of(pod), lambda: self._woken.add(sandbox))
            self._adds[sandbox] = call.enter_context(waiting), call
        elif sandbox not in self._woken:
            return None
        self._woken.discard(sandbox)
        outcome = self._attacher._try_to_wire(self._adds[sandbox][0], _TARGET)
        if not isinstance(outcome, Awaiting):
            return tuple(plan.interface.port for plan in outcome)
        if outcome.has_vifs:
            self._on_change()
        return None

    def keep_only(self, running, starting):
        """End the other ADDs, and free the other sandboxes' ports, as their DELs do or else the sweep."""
        for sandbox in [one for one in self._adds if one not in starting]:
            self._adds.pop(sandbox)[1].close()
        for sandbox in [one for one in self._state.ports.attachments if one not in running]:
            self._attacher.detach(sandbox)

    # Its threads

    def work(self):
        """Do all that is due but the status, and return whether an ADD may have been woken."""
        if self._next_sweep <= self._world.now:
            self._sweep()
        worked = False
        for queue in (self._chores, self._parking.queue, self._setup.queue):
            while queue.run_due():
                worked = True
        if changed := self._switch.catch_up():
            self._switch_changed(changed)
            self.expect_changes()
        return worked or bool(changed)

    def report(self):
        self._reporter.queue.run_due()

    def next_due(self):
        """The gateway's regular repair finds nothing in a model, so it waits for the next turn."""
        return min(self._next_sweep, self._parking.queue.next_due(), self._reporter.queue.next_due())

    def expect_changes(self):
        """The real sweep never rests. This one runs only while it can find something, so that hours cost nothing."""
        now = self._world.now
        self._next_sweep = min(self._next_sweep, (now // _SWEEP + 1) * _SWEEP)
        self._last_sweep = now + self._settings.port_ready_timeout + self._port_status._release_due + 2 * _SWEEP

    def _sweep(self):
        self._other_vlans.survey()
        self._parking.notice_changes()
        self._parking.note_overdue(self._settings.port_ready_timeout)
        self._on_change()
        live, now = self._state.pods.live_keys(), self._world.now
        timed = now < self._last_sweep and any(
            (local.owner and local.owner not in live) or local.health.unready_since or local.occupant
            for local in self._state.ports.by_id.values()
        )
        self._next_sweep = now + _SWEEP if timed else math.inf
