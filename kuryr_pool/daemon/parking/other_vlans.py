"""The VLAN ids of a VM's trunk that have a link which no listed port accounts for."""

import threading

from kuryr_pool.daemon.guard import pod_links
from kuryr_pool.daemon.guard.gateway import NAME
from kuryr_pool.daemon.guard.occupants import Origin
from kuryr_pool.daemon.kernel.children import Child
from kuryr_pool.daemon.kernel.links import Link
from kuryr_pool.daemon.links.plan import PodLink
from kuryr_pool.daemon.links.subport import SubportLinks, vlan_of
from kuryr_pool.daemon.state.shared import SharedState
from kuryr_pool.model.inventory import Gateway
from kuryr_pool.model.port import Port, Trunk


class OtherVlans:
    """The kernel announces no link that comes or goes in a pod's namespace, so call `survey` every few seconds."""

    def __init__(self, state: SharedState, subports: SubportLinks) -> None:
        self._state = state
        self._subports = subports
        self._lock = threading.Lock()
        self._unrecorded: dict[Trunk | None, list[Child]] = {}  # for the trunk that was known at the last survey

    def survey(self) -> list[Child]:
        with self._lock:
            spec = self._state.ports.spec
            if spec is None:
                return []
            may_be_a_vm = spec.trunk or not (spec.ports or spec.gateway)
            found = self._subports.survey(self._recorded) if may_be_a_vm else []
            self._unrecorded = {spec.trunk: found}
            return found

    def current(self) -> tuple[int, ...]:
        spec = self._state.ports.spec
        if spec is None:
            return ()
        unrecorded = self._unrecorded.get(spec.trunk)
        ports = {vlan_of(entry.port): entry.port for entry in spec.ports.values()}
        others = {link.parent.vlan_id for link in self._recorded() if link.port_id not in spec.ports}
        for child in self.survey() if unrecorded is None else unrecorded:
            if not (_is_ports(child, ports.get(child.link.vlan_id)) or _is_gateways(child.link, spec.gateway)):
                others.add(child.link.vlan_id)
        return tuple(sorted(filter(None, others)))

    def _recorded(self) -> list[PodLink]:
        with self._state.lock:
            return self._state.ports.pod_links()


def _is_ports(child: Child, port: Port | None) -> bool:
    return port is not None and pod_links.vlan_occupant(port, child).origin is not Origin.STRANGER


def _is_gateways(link: Link, gateway: Gateway | None) -> bool:
    return gateway is not None and (link.name, link.mac, link.vlan_id) == (
        NAME,
        gateway.port.mac,
        vlan_of(gateway.port),
    )
