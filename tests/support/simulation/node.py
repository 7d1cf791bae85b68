"""A model of a node: its kubelet, and the daemon's side of the inventory."""

import math
from dataclasses import dataclass, replace
from ipaddress import ip_network

from kuryr_pool.kube import paths
from kuryr_pool.kube.client import JSON_PATCH
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.inventory import OTHER_VLANS, Status
from kuryr_pool.model.inventory_format import dump_status, parse_inventory
from kuryr_pool.model.port import Port, VlanPlug

NODE_RANGE = "172.30.0.0/24"
_USUAL_DEL, _USUAL_RELEASE = 3.0, 10.0


@dataclass
class Sandbox:
    pod: Pod
    ports: tuple[Port, ...]
    lingers: float = 0.0  # seconds between the pod's end and its DEL
    ended: float = math.inf


def _place(port):
    """What only one sandbox of a node can have. A deleted subport's VLAN id may pass to a new one."""
    return port.plug.vlan if isinstance(port.plug, VlanPlug) else port.id


def _as_trusted(pod, spec):
    return pod if _is_trusted(pod, spec) else replace(pod, vifs=())


def _is_trusted(pod, spec):
    return pod.is_signed_with(spec.signing_key) if spec.signing_key else bool(pod.vifs)


class Node:
    def __init__(self, world, name, trunk=None):
        self._world = world
        self.name = name
        self.trunk = trunk  # a VM's id of it
        self.sandboxes = {}  # by pod key
        self.daemon_up = self.kubelet_up = True
        self.disk_full = False  # then no sandbox can be recorded, and no port of one that ended is freed
        self.features = (OTHER_VLANS,)
        self.other_links = set()  # the VLAN ids of links that are no pod's
        self.switch_reports = trunk is None
        self.stuck = set()  # ports that never become ready
        self.forgotten = set()  # ports of whose last pod a reboot has left no trace
        self._departures = {}  # port id: its last pod's key, and when its release is overdue
        self._plugged = {}  # port id: since when
        self._seen = None

    @property
    def inventory(self):
        document = self._world.kube.objects["portinventories"].get(("", self.name))
        return document and self._world.parse(parse_inventory, document)

    def next_due(self):
        patience = self._world.settings.cni_daemon.port_ready_timeout
        times = [one.ended + wait for one in self.sandboxes.values() for wait in (one.lingers, _USUAL_DEL)]
        times += [since + patience for port_id, since in self._plugged.items() if port_id in self.stuck]
        times += [overdue for _, overdue in self._departures.values()]
        return min((when for when in times if when > self._world.now), default=math.inf)

    def turn(self):
        """Act on the cluster as it is now, and return whether that changed anything in Kubernetes."""
        world = self._world
        seen = (
            world.kube.version,
            world.neutron.store.ports.writes,
            self.next_due(),
            self.daemon_up,
            self.disk_full,
            len(self.stuck),
        )
        if seen == self._seen:
            return False
        self._seen = seen
        documents = [one for one in world.kube.objects["pods"].values() if one["spec"].get("nodeName") == self.name]
        pods = {pod.key: pod for pod in (world.parse(Pod.from_json, one) for one in documents) if pod.needs_ports}
        for key, sandbox in list(self.sandboxes.items()):
            sandbox.ended = math.inf if key in pods else min(sandbox.ended, world.now)
            if sandbox.ended + sandbox.lingers <= world.now and self.daemon_up and not self.disk_full:
                del self.sandboxes[key]
                overdue = sandbox.ended + world.settings.vif_pool.ports_pool_update_frequency + _USUAL_RELEASE
                self._departures |= {port.id: (key, overdue) for port in sandbox.ports}
        if self.daemon_up and (inventory := self.inventory):
            self._plug(inventory.spec)
            for pod in pods.values():
                if _is_trusted(pod, inventory.spec) and pod.key not in self.sandboxes and not self.disk_full:
                    self._add(pod, inventory.spec)
            self._answer(inventory, {key: _as_trusted(pod, inventory.spec) for key, pod in pods.items()})
        return world.kube.version != seen[0]

    def reboot(self):
        self.forgotten.update(self._departures, (port.id for one in self.sandboxes.values() for port in one.ports))
        self.sandboxes.clear()
        self._departures.clear()
        self._seen = None

    def went_back_in_time(self):
        self._seen = None

    def lose_sandbox(self, key):
        del self.sandboxes[key]
        self._seen = None

    def _holders(self):
        return {_place(port): key for key, sandbox in self.sandboxes.items() for port in sandbox.ports}

    def _plug(self, spec):
        ports = [entry.port for entry in spec.ports.values()] + ([spec.gateway.port] if spec.gateway else [])
        self._plugged = {port.id: self._plugged.get(port.id, self._world.now) for port in ports}
        unreleased = {port_id for port_id, entry in spec.ports.items() if not entry.release}
        self._departures = {port_id: left for port_id, left in self._departures.items() if port_id in unreleased}
        for port in ports:
            row = self._world.neutron.store.ports.rows.get(port.id)
            if row and row["binding:host_id"] == self.name and port.id not in self.stuck:
                self._world.neutron.force(port.id, status="ACTIVE")

    def _is_ready(self, port):
        if not self.switch_reports:
            return port.active
        status = self._world.neutron.store.ports.rows.get(port.id, {}).get("status")
        return status == "ACTIVE" and port.id not in self.stuck

    def _add(self, pod, spec):
        entries = [spec.ports.get(port_id) for port_id in pod.port_ids]
        if any(not one or one.release or not self._is_ready(one.port) for one in entries):
            return
        if any(_place(one.port) in self._holders() for one in entries) or (spec.services and not spec.gateway):
            return
        if any(key != pod.key for port_id, (key, _) in self._departures.items() if port_id in pod.port_ids):
            return
        sandbox = self.sandboxes[pod.key] = Sandbox(pod, tuple(entry.port for entry in entries))
        self._world.judge.wired(self, sandbox)
        addresses = [{"ip": str(address.ip)} for address in sandbox.ports[0].addresses]
        path = paths.pod(pod.namespace, pod.name) + "/status"
        self._world.kube.admin("PATCH", path, {"status": {"phase": "Running", "podIPs": addresses}})

    def _unreleased(self, pods):
        wired = {port.id for sandbox in self.sandboxes.values() for port in sandbox.ports}
        left = {port_id: departure for port_id, departure in self._departures.items() if port_id not in wired}
        named = [(port_id, pod.key) for pod in pods.values() for port_id in pod.port_ids if port_id in left]
        given_away = {port_id for port_id, key in named if key != left[port_id][0]}
        return {
            port_id: key
            for port_id, (key, overdue) in left.items()
            if port_id in given_away or (key not in pods and (given_away or overdue <= self._world.now))
        }

    def _other_vlans(self, spec):
        unlisted = [port for box in self.sandboxes.values() for port in box.ports if port.id not in spec.ports]
        return tuple(sorted(self.other_links.union(map(_place, unlisted)))) if self.trunk else ()

    def _answer(self, inventory, pods):
        now, patience = self._world.now, self._world.settings.cni_daemon.port_ready_timeout
        free, broken, held = {}, {}, self._unreleased(pods)
        holders = self._holders()
        contested = {
            vif.port_id
            for pod in pods.values()
            for vif in pod.vifs
            if (entry := inventory.spec.ports.get(vif.port_id)) and holders.get(_place(entry.port)) != pod.key
        }
        for port_id, entry in inventory.spec.ports.items():
            holder = holders.get(_place(entry.port))
            if entry.release and not holder:
                free[port_id] = entry.release
            if port_id in self.stuck and self._plugged[port_id] + patience <= now:
                broken[port_id] = "it never became ready"
            lingering = holder and self.sandboxes[holder].ended + _USUAL_DEL <= now
            if holder and (port_id in broken or port_id in contested or lingering):
                held[port_id] = holder
        cleaned = inventory.spec.draining and not self.sandboxes
        status = Status(
            free, broken, held, self.switch_reports, (ip_network(NODE_RANGE),), cleaned, inventory.spec.challenge
        )
        status, stored = (
            replace(status, other_vlans=self._other_vlans(inventory.spec), features=self.features),
            inventory.status,
        )
        if not (stored and free.items() <= stored.free.items() and replace(stored, free=free) == status):
            patch = [{"op": "add", "path": "/status", "value": dump_status(status)}]
            self._world.kube.admin("PATCH", paths.named(paths.INVENTORIES, self.name) + "/status", patch, JSON_PATCH)
