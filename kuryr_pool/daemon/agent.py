"""All that the daemon does on a node, put together. Pods and inventories are fed to it, so it needs no API."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, Gauge

from kuryr_pool import __version__
from kuryr_pool.config.settings import Settings
from kuryr_pool.daemon.cni.api import Api
from kuryr_pool.daemon.cni.request import MAX_BODY
from kuryr_pool.daemon.cni.verbs import Verbs
from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.daemon.filtering.drops import AuditLog, DropCounters
from kuryr_pool.daemon.filtering.enforcer import Enforcer, PolicySource
from kuryr_pool.daemon.guard import files
from kuryr_pool.daemon.kernel.changes import Changes
from kuryr_pool.daemon.links.kinds import LinkKinds
from kuryr_pool.daemon.links.numbering import Numbering
from kuryr_pool.daemon.links.port_links import PortLinks
from kuryr_pool.daemon.links.settings import SettingsKeeper
from kuryr_pool.daemon.parking.other_vlans import OtherVlans
from kuryr_pool.daemon.parking.worker import ParkingWorker
from kuryr_pool.daemon.sandboxes.attaching import Attacher
from kuryr_pool.daemon.sandboxes.bandwidth import Bursts
from kuryr_pool.daemon.sandboxes.connections import ConnectionWatch
from kuryr_pool.daemon.sandboxes.extras import Extras
from kuryr_pool.daemon.sandboxes.lookups import Lookups, PodSource
from kuryr_pool.daemon.sandboxes.repairing import Repairer
from kuryr_pool.daemon.sandboxes.waiting import PortWait
from kuryr_pool.daemon.setup import direct_pods
from kuryr_pool.daemon.setup.forwarding import Forwarding
from kuryr_pool.daemon.setup.gateway import GatewaySetup
from kuryr_pool.daemon.setup.installer import Installer, socket_path
from kuryr_pool.daemon.setup.network_managers import NetworkManagers
from kuryr_pool.daemon.setup.packet_filter import PacketFilter
from kuryr_pool.daemon.setup.worker import SetupWorker
from kuryr_pool.daemon.state.pods import name_of
from kuryr_pool.daemon.state.port import LocalPort, PortState
from kuryr_pool.daemon.state.records import Records
from kuryr_pool.daemon.state.shared import LULL, NODE, SharedState
from kuryr_pool.daemon.state.status import PortStatus
from kuryr_pool.daemon.switch.database import Switch
from kuryr_pool.model.address_set import AddressSet
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.inventory import NETWORK_POLICY, OTHER_VLANS, ROUTED_LINK, Spec, Status
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.runtime.queue import WorkQueue
from kuryr_pool.runtime.server import Site, deferred, listen_unix
from kuryr_pool.runtime.tasks import Tasks

_MOVE_TAKES = 2.0  # Were its port unplugged meanwhile, Neutron would have two updates that hold each other up.
_PERIODS = {"sweep": 2.0, "connections": 2.0, "repair": 3.0, "audit": 120.0}
_WATCH_PERIODS = {"flush": 0.5, "audit mode": 2.0, "switch": 3.0, "filters": 3.0}
_SWITCH_RETRY = 0.3
_FILTERS_UNDER_AN_AGENT = 0.25  # nothing announces a flow
_MOST_NAMED = 50
_FEATURES = ("signed-annotations", OTHER_VLANS, "open-connections", ROUTED_LINK)


class Agent:
    def __init__(
        self,
        settings: Settings,
        source: PodSource,
        pods_known: Callable[[], bool],
        address_sets_known: Callable[[], bool],
        policies: PolicySource | None,
        on_change: Callable[[], None],
    ) -> None:
        """`on_change` is called, from any thread, when `status` may have changed. It must be quick."""
        self._settings = own = settings.cni_daemon
        self._pods_known = pods_known
        self._on_change = on_change
        run_dir, mtu = Path(own.run_dir), settings.neutron_defaults.network_device_mtu
        self._state = state = SharedState()
        self._port_status = PortStatus(state, settings.vif_pool.ports_pool_update_frequency)
        self._records = records = Records(run_dir)
        self._switch = Switch(Path(own.ovsdb_connection.removeprefix("unix:")), self._switch_changed)
        numbering = Numbering.of(own)
        self._port_links = port_links = PortLinks(numbering)
        self._kinds = kinds = LinkKinds(self._switch, port_links, run_dir / "netns", settings.binding.link_iface, mtu)
        self.enforcer = enforcer = Enforcer(state, policies, self._isolation_changed)
        self._audit_log = AuditLog(state, enforcer, policies) if policies else None
        self._extras = extras = Extras(state, enforcer)
        self._closed_ports: tuple[str, ...] = ()
        self._packet_filter = packet_filter = PacketFilter(state, numbering, address_sets_known, enforcer.restore)
        self._parking = ParkingWorker(state, records, kinds, packet_filter.admit, pods_known, on_change)
        self._other_vlans = OtherVlans(state, kinds.subports)
        self._connections = ConnectionWatch()
        self._managers, self._link_settings = NetworkManagers(Path(own.host_root)), SettingsKeeper()
        self._forwarding = Forwarding(packet_filter, self._managers)
        gateway = GatewaySetup(self._switch, kinds, direct_pods.WayBack(numbering))
        installer = Installer(own) if own.install_cni else None
        self._setup = SetupWorker(state, records, kinds, self._forwarding, gateway, installer, on_change)
        lookups = Lookups(state, source, enforcer.doubt)
        wait = PortWait(own, state, kinds, self._parking, lookups, enforcer, on_change)
        self._attacher = Attacher(
            state, records, kinds, wait, lookups, self._parking, self._connections, enforcer, extras
        )
        self.calls = Tasks("call", own.worker_num)
        self._repairer, self._bursts = Repairer(state, kinds, self._attacher, extras), Bursts(state)
        self._chores = WorkQueue("chore", self._do_chore, expected=(OSError,))
        self._watches = WorkQueue("watch", self._watch, workers=2, expected=(NodeError, OSError), backoff=(0.1, 0.5))
        self._queues: list[WorkQueue[Any]] = [self._parking.queue, self._setup.queue, self._chores, self._bursts.queue]
        self._queues += [enforcer.queue, self._watches, lookups.queue, self.calls.queue]
        self._switch_seen = False

    def listen(self, metrics: CollectorRegistry) -> Site:
        """Take the socket. Do this first: it fails with ConfigError if another daemon runs."""
        listener = listen_unix(socket_path(self._settings), "[cni_daemon] run_dir")
        self._socket_inode = Path(socket_path(self._settings)).stat().st_ino
        parked = Gauge("kuryr_parked_ports", "Ports that are plugged, clean and held by no pod.", registry=metrics)
        parked.set_function(self._count_parked)
        metrics.register(DropCounters(self.enforcer))
        verbs = Verbs(self._settings, self._attacher, self._extras, self._bursts, self.obstacle)
        return Site(listener, deferred(Api(verbs, self.calls, metrics).begin, MAX_BODY))

    def start(self) -> None:
        self._managers.ensure()  # before any link is made
        self._changes = Changes()
        self._records.prepare()
        self._state.ports.restore(self._records.histories(), self._records.used())
        self._attacher.restore()
        for attachment in self._attacher.attachments():
            self._bursts.watch(attachment.sandbox)
        self._switch.start()
        for queue in self._queues:
            queue.start()
        for chore in _PERIODS:
            self._chores.add(chore)
        for watch in _WATCH_PERIODS:
            self._watches.add(watch)
        self.enforcer.start()

    def refuse_requests(self) -> None:
        """End the ADDs that wait and turn new calls away, so that the server can stop."""
        self._state.close()
        files.remove_socket(Path(socket_path(self._settings)), self._socket_inode)

    def stop(self) -> None:
        """Every link stays as it is."""
        for queue in self._queues:
            queue.stop(patience=10)
        self._changes.close()
        self._switch.stop()
        self._packet_filter.stop()
        self.enforcer.stop()

    @property
    def alive(self) -> bool:
        return self._switch.alive and all(queue.alive for queue in self._queues)

    def obstacle(self) -> str | None:
        if not self._pods_known():
            return "waiting for the Kubernetes API"
        return self._setup.obstacle() or ((awaited := self.enforcer.awaited()) and f"waiting for {awaited}")

    def troubles(self) -> list[TroubleError]:
        outage = self._switch.outage
        of_switch = [TroubleError("SwitchDown", f"Open vSwitch does not work: {outage}")] if outage else []
        return [*of_switch, *self._setup.troubles()]

    @property
    def signing_key(self) -> str | None:
        spec = self._state.ports.spec
        return spec.signing_key if spec else None

    def status(self, switch_reported: bool = False) -> Status:
        """`switch_reported` stands until the switch has been heard from."""
        spec, ports, enforcer = self._state.ports.spec, self._port_status.current(), self.enforcer
        records = (f"the record {record.path}: {record.cause}" for record in self._records.unreadable())
        in_the_way = (*self._port_links.clashes(), *filter(None, [enforcer.trouble]))
        return replace(
            ports,
            other_vlans=self._other_vlans.current(),
            left_alone=(*ports.left_alone, *records, *self._setup.left_alone, *in_the_way)[:_MOST_NAMED],
            direct_ports=direct_pods.ports(self._state),
            node_ranges=direct_pods.node_ranges(spec or Spec()),
            switch_reports=self._switch.runs_ovn if self._switch.synced else switch_reported,
            cleaned=bool(spec and spec.draining and self._setup.cleaned and enforcer.is_removed),
            challenge=spec.challenge if spec else None,
            refused_policies=dict(sorted(enforcer.refused().items())[:_MOST_NAMED]),
            closed_ports=self._extras.closed_ports(self._attacher.attachments()),
            features=(*_FEATURES, NETWORK_POLICY) if enforcer.enforces else _FEATURES,
            troubles={trouble.reason: str(trouble) for trouble in self.troubles()},
            release=__version__,
        )

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        state = self._state
        with state.lock:
            state.pods.update(old, new)
            self.enforcer.pod_changed(old, new)
            state.wake(name_of(pod) for pod in (old, new) if pod)
            contested = any(state.is_contested(port_id) for pod in (old, new) if pod for port_id in pod.port_ids)
        if new and new.terminating and not (old and old.terminating):  # Its sockets are about to go.
            self._chores.add("connections")
        if contested:
            self._on_change()

    def inventory_changed(self, spec: Spec) -> None:
        state = self._state
        before = state.ports.spec
        if before and spec.unreadable_ports:
            spec = _with_last_readable(spec, before)
        self._kinds.subports.trunk = spec.trunk
        with state.lock:
            state.pods.require_signature(spec.signing_key)
            changed = state.ports.apply(spec)
            moving = {one for one in changed if before and _moves_on(state.ports.by_id[one], before)}
            self._parking.review(one for one in changed if one not in moving)
            self._parking.review(moving, _MOVE_TAKES)
            state.wake(changed)
            if before is None or _node_part(before) != _node_part(spec):
                state.wake([NODE])
                self._setup.review()
                self.enforcer.review()
                self._chores.add("audit")
        self._on_change()

    def address_set_changed(self, new: AddressSet) -> None:
        with self._state.lock:
            self._state.address_sets = {**self._state.address_sets, new.name: new.ranges}
        self._setup.review()

    def _switch_changed(self, port_ids: set[str]) -> None:
        state = self._state
        with state.lock:
            self._parking.switch_changed(port_ids)
            state.wake(port_ids)
            gateway = state.ports.spec and state.ports.spec.gateway
            if not self._switch_seen or (gateway and gateway.port.id in port_ids):
                self._setup.review()
        if not self._switch_seen:
            self._switch_seen = True
            self._watches.add("filters")
            self._chores.add("audit")
        self._on_change()

    def _isolation_changed(self) -> None:
        closed = self._extras.closed_ports(self._attacher.attachments())
        if closed != self._closed_ports:
            self._closed_ports = closed
            self._chores.add("extras")
        self._on_change()

    def _watch(self, watch: str) -> None:
        """Unlike the chores, these do not stand back while pods start."""
        self._watches.add(watch, _WATCH_PERIODS[watch])
        if watch == "flush":
            self._packet_filter.undo_flush()
        elif watch == "switch":
            self._switch.look()
            if self._switch.outage:
                self._watches.add(watch, _SWITCH_RETRY)
        elif watch == "filters":
            if self._switch.agents_bridges:
                self._watches.add(watch, _FILTERS_UNDER_AN_AGENT)
                self._switch.look_for_filters()
        elif self._audit_log:
            self._audit_log.write()

    def _do_chore(self, chore: str) -> None:
        if chore == "extras":
            self._repairer.suspect()
            self._repairer.repair()
            return
        if self._state.in_burst:
            self._chores.add(chore, LULL)
            return
        if chore == "audit":
            self._parking.review_all()
            self._port_links.suspect()
            self._repairer.suspect()
        elif chore == "repair":
            with self._state.lock:
                plugged = [local.port for local in self._state.ports.by_id.values() if local.port and local.lower]
            self._link_settings.keep(plugged)
            if changed := self._changes.happened():
                self._repairer.suspect()
            self._port_links.repair(kernel_changed=changed)
            self._repairer.repair()
        elif chore == "connections":
            self._connections.look(self._attacher.attachments())
        else:
            self._attacher.sweep(self._pods_known())
            self._other_vlans.survey()
            self._parking.notice_changes()
            self._parking.note_overdue(self._settings.port_ready_timeout)
            self._on_change()
        self._chores.add(chore, _PERIODS[chore])

    def _count_parked(self) -> int:
        with self._state.lock:
            return sum(local.state is PortState.PARKED for local in self._state.ports.by_id.values())


def _moves_on(local: LocalPort, before: Spec) -> bool:
    """Whether it is a claim's port, sound and unused, that has just left the inventory."""
    claimed = local.id in before.ports and before.ports[local.id].claim is not None
    return claimed and not local.listed and local.is_free and not local.health.fault


def _node_part(spec: Spec) -> object:
    return spec.services, spec.gateway, spec.trunk, spec.draining, spec.signing_key, spec.unreadable_ports


def _with_last_readable(spec: Spec, before: Spec) -> Spec:
    """A gateway or a trunk that has become malformed goes on serving as it was."""
    spoilt = before.gateway is not None and before.gateway.port.id in spec.unreadable_ports
    return replace(spec, gateway=spec.gateway or (before.gateway if spoilt else None), trunk=spec.trunk or before.trunk)
