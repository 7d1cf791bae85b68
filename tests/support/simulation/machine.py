"""Models of what the daemon finds on its machine: the kernel, the switch and the disk."""

import errno
from dataclasses import replace

from kuryr_pool.daemon.guard.occupants import Occupant, Origin
from kuryr_pool.daemon.guard.pod_links import vlan_occupant
from kuryr_pool.daemon.kernel.children import Child, Parent, RefusedError
from kuryr_pool.daemon.kernel.links import Link
from kuryr_pool.daemon.links.layout import Layout
from kuryr_pool.daemon.links.plan import LinkPlan, LowerLink, PodLink
from kuryr_pool.daemon.links.subport import vlan_of
from kuryr_pool.daemon.state.records import History

_INDEX = 3  # of every link, each in its own namespace
_LAYOUT = Layout("eth0", _INDEX, (), ())
_STRANGERS_MAC = "02:00:00:00:00:01"


def _place(port):
    """What only one sandbox of a node can have. A deleted subport's VLAN id may pass to a new one."""
    return vlan_of(port) or port.id


def _vlan_link(vlan, mac):
    return Child(Link(_INDEX, "eth0", "vlan", mac, 1500, True, None, None, 2, None, vlan, False), nsid=1)


class Switch:
    """It reports a plugged port to Neutron, if that is bound to this host."""

    synced = True

    def __init__(self, world, node):
        self._world, self._node = world, node
        self.plugged, self.installed = set(), set()
        self.gateway = set()  # the id of its port, if it has one

    @property
    def runs_ovn(self):
        return self._node.switch_reports

    @property
    def outage(self):
        return self._node.switch_outage

    def catch_up(self):
        """Return the ids of the ports that it has installed or dropped since the last call."""
        neutron, before = self._world.neutron, self.installed
        rows = filter(None, map(neutron.store.ports.rows.get, sorted((self.plugged | self.gateway) - self._node.stuck)))
        bound = {row["id"]: row for row in rows if row["binding:host_id"] == self._node.name}
        for port_id, row in bound.items():
            if row["status"] != "ACTIVE":
                neutron.force(port_id, status="ACTIVE")
        self.installed = set(bound)
        return before ^ self.installed

    def is_ready(self, port):
        return port.id in self.installed if self.runs_ovn else port.active


class Kernel:
    """Stands for LinkKinds and for each kind. The node's `sandboxes` and `other_links` are the links that it has."""

    def __init__(self, node, switch):
        self._node, self._switch = node, switch
        self.subports = self
        self.forgets_connections = node.trunk is None
        self.is_ready = switch.is_ready

    def of(self, _):
        return self

    pod_side = of

    def known_ports(self):
        return set(self._switch.plugged)

    def plug(self, port, *, routed):
        self._switch.plugged.add(port.id)
        return LowerLink(Parent(None if vlan_of(port) else port.id, 2, vlan_of(port)), 1500, routed)

    def unplug(self, port_id):
        if self._node.trunk is None and self._wired_at(port_id):
            return Occupant(Origin.KURYR, "eth0", _INDEX)
        self._switch.plugged.discard(port_id)
        return None

    def occupant(self, port):
        wired = self._wired_at(_place(port))
        if vlan := vlan_of(port):
            mac = wired.mac if wired else vlan in self._node.other_links and _STRANGERS_MAC
            return vlan_occupant(port, _vlan_link(vlan, mac)) if mac else None
        return wired and Occupant(Origin.KURYR, "eth0", _INDEX)

    def evict(self, port, _):
        for sandbox in self._node.sandboxes.values():
            sandbox.ports = tuple(one for one in sandbox.ports if _place(one) != _place(port))

    def has_changed(self, port, *, occupied):
        return occupied and not self.occupant(port)

    def survey(self, recorded):
        if self._node.trunk is None:
            return []
        ours = {link.port_id for link in recorded()}
        wired = [port for sandbox in self._node.sandboxes.values() for port in sandbox.ports if port.id not in ours]
        strangers = [_vlan_link(vlan, _STRANGERS_MAC) for vlan in self._node.other_links]
        return [_vlan_link(vlan_of(port), port.mac) for port in wired] + strangers

    def plan(self, interface):
        lower = interface.lower
        return LinkPlan(interface, PodLink(interface.port.id, lower.parent, _LAYOUT, lower.routed), b"", b"")

    def connect(self, plan, _):
        if self.occupant(plan.interface.port):
            raise RefusedError(errno.EEXIST, "the parent has a child already")

    def outage(self):
        return self._switch.outage

    def blame(self, _):
        return "it never became ready"

    def _wired_at(self, place):
        wired = (port for sandbox in self._node.sandboxes.values() for port in sandbox.ports)
        return next((port for port in wired if _place(port) == place), None)

    def _succeed(self, *_, **__):
        return True

    announce = disconnect = erase = follow_mtu = forget_in_kernel = is_attached = scrub = _succeed


class Forwarding:
    """Stands for Forwarding and for PortLinks, with which nothing is ever wrong."""

    trouble = None

    def _succeed(self, *_):
        return ()

    admit = clashes = conflicts = ensure = remove = _succeed


class Gateway:
    """Stands for GatewaySetup."""

    def __init__(self, switch):
        self._switch = switch

    def ensure(self, gateway):
        self._switch.gateway = {gateway.port.id}

    def remove(self):
        self._switch.gateway = set()

    def awaited(self, spec):
        return None if spec.gateway and self._switch.is_ready(spec.gateway.port) else "the gateway"


class Disk:
    """Stands for Records. Like a full tmpfs, a full one still takes the marks that are empty files."""

    def __init__(self, node):
        self._node = node
        self._attachments, self._used, self._histories = {}, set(), {}

    def attachments(self):
        return list(self._attachments.values())

    def used(self):
        return set(self._used)

    def histories(self):
        return {port_id: history for port_id, history in self._histories.items() if history != History()}

    def unreadable(self):
        return []

    def save(self, attachment):
        self._need_room()
        self._attachments[attachment.sandbox] = attachment

    def retire(self, attachment, _):
        for link in attachment.links:
            self.mark_used(link.port_id)
            self._need_room()
            history = self._histories.get(link.port_id, History())
            self._histories[link.port_id] = replace(history, last_pod=attachment.pod_key)
        self._attachments.pop(attachment.sandbox, None)

    def mark_used(self, port_id):
        self._used.add(port_id)

    def mark_reset(self, port_id):
        self._used.discard(port_id)

    def update(self, port_id, old, new):
        if new.pods_link not in (None, old.pods_link):
            self._need_room()
        changes = {name: getattr(new, name) for name in History.__slots__ if getattr(new, name) != getattr(old, name)}
        if changes:
            self._histories[port_id] = replace(self._histories.get(port_id, History()), **changes)

    def prepare(self):
        pass

    def erase(self):
        self._used.clear()
        self._histories.clear()

    def _need_room(self):
        if self._node.disk_full:
            raise OSError(errno.ENOSPC, "No space left on device")
