"""A live copy of the few OVSDB columns that matter here, and the writes that add and remove ports."""

import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import UUID

from ovs.db import idl
from ovs.poller import POLLIN, Poller

from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.daemon.switch import openflow
from kuryr_pool.daemon.switch.bridges import BridgeWatch
from kuryr_pool.model.port import Port

LOG = logging.getLogger(__name__)
_TIMEOUT, _FIRST_COPY = 5, 1
_OWNER_KEY, _OWNER = "owner", "kuryr-pool"
_GATEWAY_KEY = "kuryr-gateway"
# Where Neutron's agent keeps a port that it has not wired. With no VLAN at all, a port would be on every network.
DEAD_VLAN = 4095
_ISOLATED = {"tag": [DEAD_VLAN], "vlan_mode": ["trunk"], "trunks": [DEAD_VLAN]}


def _column(key: object, most: int | str, **rest: object) -> dict[str, object]:
    return {"type": {"key": key, "min": 0, "max": most, **rest}}


_TEXT, _NUMBER = {"type": "string"}, {"type": "integer"}
_MAP = _column("string", "unlimited", value="string")
# Given here, not fetched, so that the daemon can start before the switch does.
_TABLES = {
    "Open_vSwitch": {"external_ids": _MAP, "next_cfg": _NUMBER, "cur_cfg": _NUMBER},
    "Bridge": {
        "name": _TEXT,
        "external_ids": _MAP,
        "ports": _column({"type": "uuid", "refTable": "Port"}, "unlimited"),
        "controller": _column("uuid", "unlimited"),
    },
    "Port": {
        "name": _TEXT,
        "interfaces": _column({"type": "uuid", "refTable": "Interface"}, "unlimited"),
        "tag": _column("integer", 1),
        "vlan_mode": _column("string", 1),
        "trunks": _column("integer", "unlimited"),
        "other_config": _MAP,
    },
    "Interface": {
        "name": _TEXT,
        "type": _TEXT,
        "external_ids": _MAP,
        "ofport": _column("integer", 1),
        "error": _column("string", 1),
        "mac": _column("string", 1),
        "mtu_request": _column("integer", 1),
    },
}


class SwitchDownError(NodeError):
    """Open vSwitch cannot be used just now."""


@dataclass(frozen=True)
class SwitchPort:
    row: UUID
    name: str
    port_id: str | None
    ours: bool
    of_gateway: bool  # it leads to the gateway's link through the hybrid plug
    installed: bool  # OVN has put this interface's flows in the switch
    number: int | None  # in OpenFlow
    vlan: int | None  # that Neutron's agent has put it on
    error: str | None
    mtu: int | None  # that it was asked to have

    @property
    def seen(self) -> bool:
        """Whether ovs-vswitchd has acted on the row."""
        return self.number is not None

    @property
    def failed(self) -> bool:
        return self.number == -1

    @property
    def is_on_a_network(self) -> bool:
        return self.seen and not self.failed and self.vlan not in (None, DEAD_VLAN)


class _Replica(idl.Idl):  # type: ignore[misc]
    def __init__(self, remote: str) -> None:
        tables = {name: {"columns": columns} for name, columns in _TABLES.items()}
        schema = idl.SchemaHelper(schema_json={"name": "Open_vSwitch", "tables": tables})
        schema.register_all()
        super().__init__(remote, schema)
        self.touched: set[UUID] = set()

    def notify(self, event: str, row: Any, updates: Any = None) -> None:
        self.touched.add(row.uuid)

    def root(self) -> Any:
        (row,) = self.tables["Open_vSwitch"].rows.values()
        return row

    def is_applied(self) -> bool:
        return bool(self.root().cur_cfg >= self.root().next_cfg)

    def named(self, table: str, name: str) -> Any:
        return next((row for row in self.tables[table].rows.values() if row.name == name), None)


def _interface(row: Any, vlan: int | None) -> SwitchPort:
    ids = row.external_ids
    return SwitchPort(
        row=row.uuid,
        name=row.name,
        port_id=ids.get("iface-id"),
        ours=ids.get(_OWNER_KEY) == _OWNER,
        of_gateway=_GATEWAY_KEY in ids,
        installed=ids.get("ovn-installed") == "true",
        number=next(iter(row.ofport), None),
        vlan=vlan,
        error=next(iter(row.error), None),
        mtu=next(iter(row.mtu_request), None),
    )


class Switch:
    """While the database is away, the copy keeps its last state and writes raise SwitchDownError."""

    def __init__(self, database: Path, on_change: Callable[[set[str]], None]) -> None:
        """`on_change` gets the Neutron ids of the ports whose interfaces came, went or changed."""
        self._database = database
        self._on_change = on_change
        self._progress = threading.Condition()
        self._stopping = False
        self._thread = threading.Thread(target=self._follow, name="ovsdb", daemon=True)
        self.watch = BridgeWatch(self._management)
        self._database_fault: str | None = None
        self._outage: str | None = None  # at the last look
        self._was_asked_in_vain = False
        self.synced = False
        self.runs_ovn = False
        self.agents_bridges: frozenset[str] = frozenset()  # those that Neutron's Open vSwitch agent controls
        self._filtered: frozenset[tuple[int, SwitchPort]] = frozenset()  # each with the watch's `breaks` at the time
        self.interfaces: Mapping[str, SwitchPort] = {}

    def start(self) -> None:
        self._replica = _Replica(f"unix:{self._database}")
        self._wake = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._thread.start()
        with self._progress:  # Briefly, so that a healthy start does not begin with a round of failures.
            self._progress.wait_for(lambda: self.synced or not self.is_present, _FIRST_COPY)

    def stop(self) -> None:
        self._stopping = True
        os.eventfd_write(self._wake, 1)
        self._thread.join()
        self._replica.close()
        self.watch.close()
        os.close(self._wake)

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    @property
    def is_present(self) -> bool:
        """Whether the node runs Open vSwitch at all. A VM need not."""
        return self._database.exists()

    def require_copy(self) -> None:
        if not self.synced:
            raise SwitchDownError(f"Open vSwitch does not answer at {self._database}")

    def is_ready(self, bridge: str, name: str, port: Port) -> bool:
        """Whether the port's traffic passes: by the switch's own word if it gives one, or else by Neutron's."""
        interface = self.interfaces.get(name)
        if interface is None or interface.port_id != port.id or interface.failed:
            return False
        if self.runs_ovn:
            return interface.installed
        return port.active and (bridge not in self.agents_bridges or interface.is_on_a_network)

    def is_filtered(self, bridge: str, name: str) -> bool:
        """Neutron's ACTIVE may be from an earlier plug, and its agent connects a port before it applies the groups."""
        return bridge not in self.agents_bridges or (self.watch.breaks, self.interfaces.get(name)) in self._filtered

    def look_for_filters(self) -> None:
        """With either firewall, the agent has flows for a port's own packets only once its groups apply."""
        breaks = self.watch.breaks
        wired = {(breaks, one) for one in self.interfaces.values() if one.ours and one.is_on_a_network}
        new = set()
        for bridge in self.agents_bridges if wired - self._filtered else ():
            if self.watch.fault(bridge) is None:
                path, names = self._management(bridge), self._names_on(bridge)
                awaited = (one for _, one in wired - self._filtered if one.name in names)
                new |= {one for one in awaited if one.number and openflow.count_flows_from(path, one.number)}
        self._filtered = (self._filtered & wired) | {(breaks, one) for one in new}
        if new:
            self._on_change({one.port_id for one in new if one.port_id})

    def has(self, name: str, port: Port) -> bool:
        interface = self.interfaces.get(name)
        return interface is not None and interface.ours and interface.port_id == port.id

    def add(self, bridge: str, name: str, port: Port, *, of_gateway: bool = False, **columns: object) -> None:
        """Put a link on a bridge. Remove an old row of that name first: its readiness is not the new link's."""
        # Were ovs-vswitchd to see a removal and this at once, it would go on listening to the old link.
        self.await_removals()
        with self._transaction() as transaction:
            owner = self._replica.named("Bridge", bridge)
            if owner is None:
                raise SwitchDownError(f"Open vSwitch has no bridge {bridge}")
            interface = transaction.insert(self._replica.tables["Interface"])
            ids = {"iface-id": port.id, "iface-status": "active", "attached-mac": port.mac, _OWNER_KEY: _OWNER}
            ids |= {_GATEWAY_KEY: "true"} if of_gateway else {}
            for column, value in {"name": name, "external_ids": ids, **columns}.items():
                setattr(interface, column, value)
            row = transaction.insert(self._replica.tables["Port"])
            row.name, row.interfaces = name, [interface]
            for column, value in _ISOLATED.items() if bridge in self.agents_bridges else ():
                setattr(row, column, value)
            owner.addvalue("ports", row)

    def remove(self, interface: SwitchPort) -> None:
        """Remove the port that consists of just this interface. A later one of the same name stays."""
        with self._transaction():
            port = self._replica.named("Port", interface.name)
            if port and [row.uuid for row in port.interfaces] == [interface.row]:
                for bridge in self._replica.tables["Bridge"].rows.values():
                    if port in bridge.ports:
                        bridge.delvalue("ports", port)
                self._replica.root().increment("next_cfg")

    def await_removals(self) -> None:
        self._await(self._replica.is_applied)

    def await_link(self, name: str) -> None:
        """Wait for ovs-vswitchd to act on an interface that was added."""
        self._await(lambda: name in self.interfaces and self.interfaces[name].seen)

    def zone(self, bridge: str, port_id: str) -> int | None:
        """The tracker's zone that OVN keeps for a port."""
        with self._progress:
            owner = self._replica.named("Bridge", bridge)
            if owner is None:
                raise SwitchDownError(f"Open vSwitch has no bridge {bridge}")
            zone = owner.external_ids.get(f"ct-zone-{port_id}")
        return int(zone) if zone else None

    def flush_zone(self, bridge: str, zone: int) -> None:
        try:
            openflow.flush_zone(self._management(bridge), zone)
        except OSError as error:
            raise SwitchDownError(f"cannot flush connections on {bridge}: {error}") from error

    def networks_zone(self, name: str) -> int | None:
        """The zone that the agent's own firewall keeps for all ports of this one's network."""
        with self._progress:
            row = self._replica.named("Port", name)
            zone = row.other_config.get("tag", "") if row else ""
        return int(zone) if zone.isdecimal() else None

    def flush_addresses(self, bridge: str, zone: int, port: Port) -> bool:
        """Return False if the switch is too old to pick connections out."""
        try:
            for address in port.addresses:
                openflow.flush_address(self._management(bridge), zone, address.ip)
        except openflow.RefusedError:
            return False
        except OSError as error:
            raise SwitchDownError(f"cannot flush connections on {bridge}: {error}") from error
        return True

    def look(self) -> None:
        """Find out whether both of the switch's programs work, and announce every port when they do again."""
        before = self._outage
        for bridge in self.watch.bridges:
            self.watch.look(bridge)
        self._database_fault = self.try_database() if self.watch.bridges else None
        self._outage = self.outage
        if self._outage != before:
            LOG.log(logging.WARNING if self._outage else logging.INFO, "Open vSwitch: %s", self._outage or "it works")
        if self._outage != before or self._was_asked_in_vain:
            self._was_asked_in_vain = False
            self._on_change({interface.port_id for interface in self.interfaces.values() if interface.port_id})

    def forwards(self, bridge: str) -> bool:
        """Never waits."""
        fault = self.watch.fault(bridge)
        self._was_asked_in_vain |= fault is not None  # It may be back before the next look.
        return fault is None

    @property
    def outage(self) -> str | None:
        """Never waits. A node that has nothing on a bridge needs no switch."""
        return next(filter(None, map(self.watch.fault, self.watch.bridges)), self._database_fault)

    def try_database(self) -> str | None:
        """Say why it does not answer."""
        try:
            with socket.socket(socket.AF_UNIX) as database:
                database.settimeout(_TIMEOUT)
                database.connect(str(self._database))
        except OSError as error:
            return f"ovsdb-server does not answer at {self._database} ({error.strerror or error})"
        return None

    def _await(self, condition: Callable[[], bool]) -> None:
        with self._progress:
            self.require_copy()
            if not self._progress.wait_for(condition, _TIMEOUT):
                raise SwitchDownError("Open vSwitch is not applying its configuration: see to ovs-vswitchd")

    def _names_on(self, bridge: str) -> set[str]:
        with self._progress:
            owner = self._replica.named("Bridge", bridge)
            return {row.name for row in owner.ports} if owner else set()

    def _management(self, bridge: str) -> Path:
        return self._database.with_name(f"{bridge}.mgmt")

    @contextmanager
    def _transaction(self) -> Iterator[Any]:
        """Commit on leaving. By then `interfaces` shows the change."""
        with self._progress:
            self.require_copy()
            transaction = idl.Transaction(self._replica)
            try:
                yield transaction
            except BaseException:
                transaction.abort()
                raise
            transaction.commit()
            os.eventfd_write(self._wake, 1)
            self._progress.wait_for(lambda: transaction.commit() != transaction.INCOMPLETE, _TIMEOUT)
            if transaction.commit() not in (transaction.SUCCESS, transaction.UNCHANGED):
                raise SwitchDownError(f"Open vSwitch did not take the change: {transaction.get_error()}")

    def _follow(self) -> None:
        while not self._stopping:
            poller = Poller()
            with self._progress:
                changed = self._refresh() if self._replica.run() else None
                self._replica.wait(poller)
                self._progress.notify_all()
            if changed is not None:
                self._on_change(changed)
            poller.fd_wait(self._wake, POLLIN)
            poller.block()
            with suppress(BlockingIOError):
                os.eventfd_read(self._wake)

    def _refresh(self) -> set[str] | None:
        tables, touched = self._replica.tables, self._replica.touched
        if not tables["Open_vSwitch"].rows:
            return None
        before = set(self.interfaces.values())
        vlans = {interface.row: interface.vlan for interface in before}
        for port in [tables["Port"].rows[uuid] for uuid in touched if uuid in tables["Port"].rows]:
            for row in port.interfaces:
                vlans[row.uuid] = next(iter(port.tag), None)
                touched.add(row.uuid)
        untouched = {interface.row: interface for interface in before if interface.row not in touched}
        rows = tables["Interface"].rows.items()
        after = {untouched.get(uuid) or _interface(row, vlans.get(uuid)) for uuid, row in rows}
        touched.clear()
        self.interfaces = {interface.name: interface for interface in after}
        self.runs_ovn = "ovn-remote" in self._replica.root().external_ids
        bridges = () if self.runs_ovn else tables["Bridge"].rows.values()
        self.agents_bridges = frozenset(bridge.name for bridge in bridges if bridge.controller)
        self.synced = True
        return {interface.port_id for interface in before ^ after if interface.port_id}
