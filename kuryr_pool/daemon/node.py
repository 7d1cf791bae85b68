"""All that the daemon does on a node, put together. Pods and inventories are fed to it, so it needs no API."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from prometheus_client import CollectorRegistry, Gauge

from kuryr_pool.config.settings import Settings
from kuryr_pool.daemon.admission import Admission, PodSource
from kuryr_pool.daemon.attaching import Attacher
from kuryr_pool.daemon.cni.api import build_api
from kuryr_pool.daemon.cni.request import MAX_BODY
from kuryr_pool.daemon.cni.verbs import Verbs
from kuryr_pool.daemon.connections import ConnectionWatch
from kuryr_pool.daemon.gateway.keeper import GatewayKeeper
from kuryr_pool.daemon.gateway.link import GatewayLink
from kuryr_pool.daemon.guard import files
from kuryr_pool.daemon.installer import Installer, socket_path
from kuryr_pool.daemon.keeper import Keeper
from kuryr_pool.daemon.other_vlans import OtherVlans
from kuryr_pool.daemon.plugs.veth import VethPlugger
from kuryr_pool.daemon.plugs.vlan import VlanPlugger
from kuryr_pool.daemon.pods import DeletedPod, name_of
from kuryr_pool.daemon.presence import Presence
from kuryr_pool.daemon.records import Records
from kuryr_pool.daemon.registry import LULL, NODE, Registry
from kuryr_pool.daemon.status import PortStatus
from kuryr_pool.daemon.switch.database import Switch
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.inventory import Spec, Status
from kuryr_pool.runtime.queue import WorkQueue
from kuryr_pool.runtime.server import Site, listen_unix

_PERIODS = {"sweep": 2.0, "connections": 2.0, "audit": 120.0}
_MOST_NAMED = 50
_FEATURES = ("signed-annotations", "other-vlans", "open-connections")


class Node:
    def __init__(
        self, settings: Settings, source: PodSource, pods_known: Callable[[], bool], on_change: Callable[[], None]
    ) -> None:
        """`on_change` is called, from any thread, when `status` may have changed. It must be quick."""
        self._settings = own = settings.cni_daemon
        self._pods_known = pods_known
        self._on_change = on_change
        run_dir, mtu = Path(own.run_dir), settings.neutron_defaults.network_device_mtu
        self._registry = registry = Registry()
        self._port_status = PortStatus(registry, settings.vif_pool.ports_pool_update_frequency)
        self._records = records = Records(run_dir)
        self._switch = Switch(Path(own.ovsdb_connection.removeprefix("unix:")), self._switch_changed)
        veths = VethPlugger(self._switch, run_dir / "netns", mtu)
        self._vlans = VlanPlugger(settings.binding.link_iface, mtu)
        self._keeper = Keeper(registry, records, veths, self._vlans, pods_known, on_change)
        self._other_vlans = OtherVlans(registry, self._vlans)
        self._connections = ConnectionWatch()
        gateway = GatewayKeeper(GatewayLink(self._switch, self._vlans, mtu))
        installer = Installer(own) if own.install_cni else None
        self._presence = Presence(registry, records, veths, gateway, installer, on_change)
        admission = Admission(own, registry, self._keeper, gateway, source, on_change)
        self._attacher = Attacher(registry, records, admission, self._keeper, self._connections)
        self._chores = WorkQueue("chore", self._do_chore, expected=(OSError,))
        self._queues = (self._keeper.queue, self._presence.queue, self._chores)
        self._switch_seen = False

    def listen(self, metrics: CollectorRegistry) -> Site:
        """Take the socket. Do this first: it fails with ConfigError if another daemon runs."""
        listener = listen_unix(socket_path(self._settings), "[cni_daemon] run_dir")
        self._socket_inode = Path(socket_path(self._settings)).stat().st_ino
        parked = Gauge("kuryr_parked_ports", "Ports that are plugged, clean and held by no pod.", registry=metrics)
        parked.set_function(self._count_parked)
        verbs = Verbs(self._settings, self._attacher, self.obstacle)
        return Site(listener, build_api(verbs, metrics), max_body=MAX_BODY)

    def start(self) -> None:
        self._records.prepare()
        self._attacher.restore()
        slot = self._registry.ledger.slot
        for port_id in self._records.used.read():
            slot(port_id).used = True
        for port_id, pod_key in self._records.last_pods.read().items():
            slot(port_id).last_pod = pod_key or None
        for port_id in self._records.announced.read():
            slot(port_id).announced = True
        for port_id in self._records.open_connections.read():
            slot(port_id).open_connections = True
        for port_id, index in self._records.pods_links.read().items():
            slot(port_id).pods_link = int(index) if index.isdecimal() else None
        self._switch.start()
        for queue in self._queues:
            queue.start()
        for chore in _PERIODS:
            self._chores.add(chore)

    def refuse_requests(self) -> None:
        """End the ADDs that wait and turn new calls away, so that the server can stop."""
        self._registry.close()
        files.remove_socket(Path(socket_path(self._settings)), self._socket_inode)

    def stop(self) -> None:
        """Every link stays as it is."""
        for queue in self._queues:
            queue.stop(patience=10)
        self._switch.stop()

    @property
    def alive(self) -> bool:
        return self._switch.alive and all(queue.alive for queue in self._queues)

    def obstacle(self) -> str | None:
        return self._presence.obstacle() if self._pods_known() else "waiting for the Kubernetes API"

    def status(self, switch_reported: bool = False) -> Status:
        """`switch_reported` stands until the switch has been heard from."""
        spec, ports = self._registry.ledger.spec, self._port_status.current()
        records = (f"the record {record.path}: {record.cause}" for record in self._records.unreadable())
        return replace(
            ports,
            other_vlans=self._other_vlans.current(),
            left_alone=(*ports.left_alone, *records, *self._presence.left_alone)[:_MOST_NAMED],
            switch_reports=self._switch.runs_ovn if self._switch.synced else switch_reported,
            cleaned=bool(spec and spec.draining and self._presence.cleaned),
            features=_FEATURES,
        )

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        registry = self._registry
        with registry.lock:
            registry.pods.update(old, new)
            registry.wake(name_of(pod) for pod in (old, new) if pod)
            contested = any(registry.is_contested(port_id) for pod in (old, new) if pod for port_id in pod.port_ids)
        if isinstance(new, DeletedPod) and not isinstance(old, DeletedPod):  # Its sockets are about to go.
            self._chores.add("connections")
        if contested:
            self._on_change()

    def inventory_changed(self, spec: Spec) -> None:
        registry = self._registry
        before, self._vlans.trunk = registry.ledger.spec, spec.trunk
        self._connections.service_ranges = spec.gateway.service_ranges if spec.gateway else ()
        with registry.lock:
            registry.pods.require_signature(spec.signing_key)
            changed = registry.ledger.apply(spec)
            self._keeper.review(changed)
            registry.wake(changed)
            if before is None or _node_part(before) != _node_part(spec):
                registry.wake([NODE])
                self._presence.review()
                self._chores.add("audit")
        self._on_change()

    def _switch_changed(self, port_ids: set[str]) -> None:
        registry = self._registry
        with registry.lock:
            self._keeper.switch_changed(port_ids)
            registry.wake(port_ids)
            gateway = registry.ledger.spec and registry.ledger.spec.gateway
            if not self._switch_seen or (gateway and gateway.port.id in port_ids):
                registry.wake([NODE])
                self._presence.review()
        if not self._switch_seen:
            self._switch_seen = True
            self._chores.add("audit")
        self._on_change()

    def _do_chore(self, chore: str) -> None:
        if self._registry.in_burst:
            self._chores.add(chore, LULL)
            return
        if chore == "audit":
            self._keeper.review_all()
        elif chore == "connections":
            self._connections.look(self._attacher.attachments())
        else:
            self._attacher.sweep(self._pods_known())
            self._keeper.notice_changes({child.link.vlan_id for child in self._other_vlans.survey()})
            self._keeper.note_overdue(self._settings.port_ready_timeout)
            self._on_change()
        self._chores.add(chore, _PERIODS[chore])

    def _count_parked(self) -> int:
        with self._registry.lock:
            ledger = self._registry.ledger
            return sum(slot.seat is not None and ledger.is_free(slot) for slot in ledger.slots.values())


def _node_part(spec: Spec) -> object:
    return spec.services, spec.gateway, spec.trunk, spec.draining, spec.signing_key
