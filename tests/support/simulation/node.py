"""A node: a model of its kubelet, and the daemon that the kubelet calls."""

import itertools
import math
from dataclasses import dataclass

from kuryr_pool.daemon import names
from kuryr_pool.daemon.errors import CniError
from kuryr_pool.kube import paths
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.inventory_format import parse_inventory
from kuryr_pool.model.port import Port
from tests.support.simulation.daemon import Daemon
from tests.support.simulation.machine import Disk, Switch

_RETRY = 10.0  # the kubelet's pause after a failed ADD


@dataclass
class Sandbox:
    pod: Pod
    ports: tuple[Port, ...]
    name: names.Sandbox | None = None  # None if Kuryr wired it
    lingers: float = 0.0  # seconds between the pod's end and its DEL
    ended: float = math.inf


class Node:
    def __init__(self, world, name, trunk=None):
        self._world = world
        self.name = name
        self.trunk = trunk  # a VM's id of it
        self.sandboxes = {}  # by pod key
        self.daemon_up = self.kubelet_up = True  # a daemon that comes back knows only what is on the disk
        self.disk_full = False
        self.switch_outage = None  # only what the daemon reports of it
        self.features = None  # set it for a daemon of an earlier release, which names fewer
        self.direct_ports = None  # set it for pods that an earlier release wired
        self.refused_policies, self.closed_ports = {}, ()
        self.other_links = set()  # the VLAN ids of links that are no pod's
        self.switch_reports = trunk is None
        self.stuck = set()  # ports that never become ready
        self.forgotten = set()  # ports of whose last pod a reboot has left no trace
        self._numbers = itertools.count(1)
        self._boot()

    @property
    def inventory(self):
        document = self._world.kube.objects["portinventories"].get(("", self.name))
        return document and self._world.parse(parse_inventory, document)

    def next_due(self):
        return self._due

    def turn(self):
        """Act on the cluster as it is now, and return whether that changed anything in Kubernetes."""
        world = self._world
        if not self.daemon_up:
            self._daemon, self._seen, self._due = None, None, math.inf
            self._note_ends(self._pods())
            return False
        machine = (self.disk_full, self.switch_outage, self.switch_reports, len(self.stuck), len(self.other_links))
        machine += (self.features, self.direct_ports, self.refused_policies, self.closed_ports)
        seen = (version := world.kube.version, world.neutron.store.ports.writes, machine)
        if seen == self._seen and world.now < self._due:
            return False
        if not (self._daemon and self._daemon.has_current_options):
            self._daemon = Daemon(world, self, self._switch, self._disk)
        if not self._seen or machine != self._seen[-1]:
            self._daemon.expect_changes()
        self._seen, pods = seen, self._pods()
        self._daemon.watch(pods, self.inventory)
        self._note_ends(pods)
        self._end_sandboxes()
        self._start_sandboxes(pods)
        while self._daemon.work():
            self._start_sandboxes(pods)
        self._daemon.report()
        ends = (one.ended + one.lingers for one in self.sandboxes.values())
        self._due = min([self._daemon.next_due(), *ends, *self._retries.values()])
        return world.kube.version != version

    def reboot(self):
        self.forgotten.update(port_id for port_id, history in self._disk.histories().items() if history.last_pod)
        self.forgotten.update(link.port_id for attachment in self._disk.attachments() for link in attachment.links)
        self.sandboxes.clear()
        self._boot()

    def went_back_in_time(self):
        """The kubelet tells again of the pods that it runs."""
        self._seen = None
        for pod in self._pods():
            if pod.needs_ports and not pod.addresses and pod.key in self.sandboxes:
                self._report(self.sandboxes[pod.key])

    def lose_sandbox(self, key):
        del self.sandboxes[key]
        self._seen = None

    def _boot(self):
        self._switch, self._disk = Switch(self._world, self), Disk(self)
        self._starting = {}  # the names of the sandboxes whose ADD is under way, by pod key
        self._retries = {}  # when each pod whose ADD failed is tried again
        self._daemon, self._seen, self._due = None, None, math.inf

    def _pods(self):
        documents = self._world.kube.objects["pods"].values()
        return [self._world.parse(Pod.from_json, one) for one in documents if one["spec"].get("nodeName") == self.name]

    def _note_ends(self, pods):
        live = {pod.key for pod in pods if pod.needs_ports}
        self._starting = {key: name for key, name in self._starting.items() if key in live}
        for key, sandbox in self.sandboxes.items():
            sandbox.ended = math.inf if key in live else min(sandbox.ended, self._world.now)

    def _end_sandboxes(self):
        for key in [key for key, one in self.sandboxes.items() if one.ended + one.lingers <= self._world.now]:
            del self.sandboxes[key]
            self._daemon.expect_changes()
        self._daemon.keep_only({one.name for one in self.sandboxes.values()}, set(self._starting.values()))

    def _start_sandboxes(self, pods):
        self._retries = {key: when for key, when in self._retries.items() if when > self._world.now}
        for pod in pods:
            if not pod.needs_ports or pod.key in self.sandboxes or pod.key in self._retries:
                continue
            if pod.key not in self._starting:
                self._starting[pod.key] = names.Sandbox(f"sandbox-{next(self._numbers)}", "eth0")
            try:
                ports = self._daemon.add(self._starting[pod.key], pod)
            except (CniError, OSError):
                del self._starting[pod.key]
                self._retries[pod.key] = self._world.now + _RETRY
            else:
                if ports:
                    self._run(Sandbox(pod, ports, self._starting.pop(pod.key)))

    def _run(self, sandbox):
        self.sandboxes[sandbox.pod.key] = sandbox
        self._world.judge.wired(self, sandbox)
        self._report(sandbox)

    def _report(self, sandbox):
        pod = sandbox.pod
        addresses = [{"ip": str(address.ip)} for address in sandbox.ports[0].addresses]
        path = paths.pod(pod.namespace, pod.name) + "/status"
        self._world.kube.admin("PATCH", path, {"status": {"phase": "Running", "podIPs": addresses}})
