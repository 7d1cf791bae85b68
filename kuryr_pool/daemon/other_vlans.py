"""The VLAN ids of a VM's trunk that have a link which no listed port accounts for."""

import threading

from kuryr_pool.daemon.guard import pod_links
from kuryr_pool.daemon.guard.gateway import NAME
from kuryr_pool.daemon.guard.occupants import Origin
from kuryr_pool.daemon.kernel import children
from kuryr_pool.daemon.kernel.children import Child
from kuryr_pool.daemon.plugs.vlan import VlanPlugger
from kuryr_pool.daemon.records import Wire
from kuryr_pool.daemon.registry import Registry
from kuryr_pool.model.inventory import Spec
from kuryr_pool.model.port import Port, Trunk, VlanPlug


class OtherVlans:
    """The kernel announces no link that comes or goes in a pod's namespace, so call `survey` every few seconds."""

    def __init__(self, registry: Registry, vlans: VlanPlugger) -> None:
        self._registry = registry
        self._vlans = vlans
        self._lock = threading.Lock()
        self._unrecorded: dict[Trunk | None, list[Child]] = {}  # for the trunk that was known at the last survey

    def survey(self) -> list[Child]:
        """Return the links on the trunk that no record accounts for."""
        with self._lock:
            spec, found = self._registry.ledger.spec, []
            if spec is None:
                return []
            if spec.trunk or not (spec.ports or spec.gateway):  # An empty inventory may be a VM's.
                before = self._wires()
                links = self._vlans.links_on_trunk({wire.index for wire in before if wire.index in children.INDEXES})
                recorded = {(wire.parent.vlan_id, wire.index) for wire in before + self._wires()}
                found = [child for child in links if (child.link.vlan_id, child.link.index) not in recorded]
            self._unrecorded = {spec.trunk: found}
            return found

    def current(self) -> tuple[int, ...]:
        spec = self._registry.ledger.spec
        if spec is None:
            return ()
        unrecorded = self._unrecorded.get(spec.trunk)
        ports = {entry.port.plug: entry.port for entry in spec.ports.values()}
        others = {wire.parent.vlan_id for wire in self._wires() if wire.port_id not in spec.ports}
        for child in self.survey() if unrecorded is None else unrecorded:
            plug = VlanPlug(child.link.vlan_id or 0)
            if not (_is_ports(child, ports.get(plug)) or _is_gateways(child, plug, spec)):
                others.add(plug.vlan)
        return tuple(sorted(filter(None, others)))

    def _wires(self) -> list[Wire]:
        with self._registry.lock:
            return [wire for attachment in self._registry.ledger.attachments.values() for wire in attachment.wires]


def _is_ports(child: Child, port: Port | None) -> bool:
    return port is not None and pod_links.vlan_occupant(port, child).origin is not Origin.STRANGER


def _is_gateways(child: Child, plug: VlanPlug, spec: Spec) -> bool:
    port = spec.gateway.port if spec.gateway else None
    return port is not None and (child.link.name, child.link.mac, plug) == (NAME, port.mac, port.plug)
