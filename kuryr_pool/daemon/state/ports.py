"""The owner of the node's ports. Others tell it what has happened. No I/O; the caller does the locking."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from kuryr_pool.daemon.guard.occupants import Occupant
from kuryr_pool.daemon.links.plan import LinkPlan, PodLink
from kuryr_pool.daemon.links.subport import vlan_of
from kuryr_pool.daemon.names import Sandbox
from kuryr_pool.daemon.state.attachment import Attachment
from kuryr_pool.daemon.state.port import LocalPort, PortState
from kuryr_pool.daemon.state.records import History
from kuryr_pool.model.inventory import Spec

# Any port can become HELD without an ADD: a deleted subport's VLAN id may pass to it while that one's pod runs on.
_NEXT = {
    PortState.UNCHECKED: {PortState.OCCUPIED, PortState.CLEAN, PortState.HELD},
    PortState.OCCUPIED: {PortState.CLEAN, PortState.HELD},
    PortState.CLEAN: {PortState.OCCUPIED, PortState.PARKED, PortState.HELD},
    PortState.PARKED: {PortState.OCCUPIED, PortState.CLEAN, PortState.HELD},
    PortState.HELD: {PortState.USED},
    PortState.USED: {PortState.OCCUPIED, PortState.CLEAN, PortState.HELD},
}


class PortTable:
    def __init__(self) -> None:
        self._spec: Spec | None = None
        self._ports: dict[str, LocalPort] = {}
        self._attachments: dict[Sandbox, Attachment] = {}
        self._by_pod: dict[str, Attachment] = {}
        self._by_vlan: dict[int | None, Attachment] = {}
        self._in_work: LocalPort | None = None  # as it was when the parking worker began on it

    # Reading

    @property
    def spec(self) -> Spec | None:
        return self._spec

    @property
    def by_id(self) -> Mapping[str, LocalPort]:
        return self._ports

    @property
    def attachments(self) -> Mapping[Sandbox, Attachment]:
        return self._attachments

    def attachment_of(self, pod_key: str) -> Attachment | None:
        return self._by_pod.get(pod_key)

    def pod_links(self) -> list[PodLink]:
        return [link for attachment in self._attachments.values() for link in attachment.links]

    def is_in_work(self, port_id: str) -> bool:
        return self._in_work is not None and self._in_work.id == port_id

    def obstacle(self, port_id: str, pod_key: str) -> str | None:
        """Say what a new sandbox of the pod would have to wait for before it could have the port."""
        local = self._ports.get(port_id)
        if self._spec and (cause := self._spec.unreadable_ports.get(port_id)):
            return f"to be mended in this node's inventory: {cause}"
        if local is None or not local.listed:
            return "to appear in this node's inventory"
        if local.release:
            return "to be replaced, as it is being recycled"
        if local.holder:
            return f"to be replaced or freed, as pod {local.holder.pod_name} is wired to it"
        if local.owner not in (None, pod_key):
            return "to be replaced, as it has not been recycled since its last pod"
        if local.occupant:
            return "to be replaced or freed, as a link that this daemon did not make is on it"
        if local.health.is_refused:
            return f"to be replaced, as {local.health.fault}"
        if local.state is not PortState.PARKED or self.is_in_work(port_id):
            return f"to be plugged: {local.health.hindrance}" if local.health.hindrance else "to be plugged"
        return None

    # From the records and the inventory

    def restore(self, histories: Mapping[str, History], used: Collection[str]) -> None:
        """Call first of all."""
        for port_id in {*histories, *used}:
            state = PortState.USED if port_id in used else PortState.UNCHECKED
            self._ports[port_id] = LocalPort(port_id, state, history=histories.get(port_id, History()))

    def apply(self, spec: Spec) -> list[str]:
        """Take in a new inventory, and return the ids of the ports that it changes."""
        before, self._spec = self._spec, spec
        all_change = before is None or _common(before) != _common(spec)
        changed = []
        was_unreadable = before.unreadable_ports if before else {}
        for port_id in self._ports | dict.fromkeys(spec.ports):
            if port_id in spec.unreadable_ports:
                continue  # It stays as it was last read.
            local, entry = self._entered(port_id), spec.ports.get(port_id)
            port, listed, release = (entry.port, True, entry.release) if entry else (local.port, False, None)
            direct = entry.pool.direct if entry else local.direct
            if (
                all_change
                or port_id in was_unreadable
                or (port, listed, release, direct) != (local.port, local.listed, local.release, local.direct)
            ):
                if port and local.port and port.plug != local.port.plug:
                    self.lost_plug(port_id)
                self._change(port_id, port=port, listed=listed, release=release, direct=direct)
                self._follow_vlan(port_id)
                changed.append(port_id)
        return changed

    # From ADD and DEL

    def hold(self, attachment: Attachment) -> None:
        self._attachments[attachment.sandbox] = self._by_pod[attachment.pod_key] = attachment
        for link in attachment.links:
            self._entered(link.port_id)
            self._change(link.port_id, state=PortState.HELD, holder=attachment, occupant=None, plan=None)
            if link.parent.vlan_id is not None:
                self._by_vlan[link.parent.vlan_id] = attachment

    def was_wired(self, attachment: Attachment) -> None:
        for link in attachment.links:
            self._change_health(link.port_id, refusals=0)

    def was_refused(self, port_id: str) -> None:
        self._change(port_id, suspect=True)
        self._change_health(port_id, refusals=self._ports[port_id].health.refusals + 1)

    def lost_sight_of_link(self, port_id: str) -> None:
        self._change(port_id, suspect=True)

    def saw_damage(self, port_id: str, damage: str | None) -> None:
        self._change_health(port_id, damage=damage)

    def let_go(self, attachment: Attachment, open_connections: Collection[str]) -> list[str]:
        """Return the ids of the ports that it held, or kept from their VLAN ids."""
        del self._attachments[attachment.sandbox]
        if self._by_pod.get(attachment.pod_key) is attachment:
            del self._by_pod[attachment.pod_key]
        for link in attachment.links:
            if self._by_vlan.get(link.parent.vlan_id) is attachment:
                del self._by_vlan[link.parent.vlan_id]
        freed = [local.id for local in self._ports.values() if local.holder is attachment]
        for port_id in freed:
            self._change(port_id, state=PortState.USED, holder=None)
            self._change_health(port_id, damage=None)
            self._follow_vlan(port_id)
        for port_id in {link.port_id for link in attachment.links}.intersection(freed):
            left_open = port_id in open_connections or self._ports[port_id].history.open_connections
            self._change_history(port_id, last_pod=attachment.pod_key, open_connections=left_open)
        return freed

    # From the parking worker

    def begin_work(self, port_id: str) -> LocalPort:
        """No ADD takes the port until `end_work`. Its holder may leave meanwhile."""
        self._entered(port_id)
        self._follow_vlan(port_id)
        self._in_work = self._ports[port_id]
        return self._in_work

    def end_work(self, error: Exception | None) -> None:
        before, self._in_work = self._in_work, None
        assert before is not None
        if error:
            self.lost_plug(before.id)
        failures = before.health.failures + 1 if isinstance(error, OSError) else 0
        self._change_health(before.id, failures=failures, hindrance=str(error) if error else None)
        local = self._ports[before.id]
        if local.state is PortState.CLEAN and not (error or before.listed or local.listed):
            del self._ports[local.id]

    def found_occupied(self, port_id: str, occupant: Occupant, objection: str | None, history: History) -> None:
        if not self._ports[port_id].holder:
            self._change(port_id, state=PortState.OCCUPIED, occupant=occupant, lower=None, history=history)
            self._change_health(port_id, objection=objection)

    def was_reset(self, port_id: str, history: History, *, unplugged: bool) -> None:
        local = self._ports[port_id]
        if not local.holder:
            if unplugged or local.state is not PortState.PARKED:
                self._change(port_id, state=PortState.CLEAN, occupant=None, lower=None)
            self._change(port_id, suspect=False, history=history)
            self._change_health(port_id, objection=None)

    def was_plugged(self, plan: LinkPlan) -> None:
        port, local = plan.interface.port, self._ports[plan.link.port_id]
        if local.port and local.port.plug == port.plug:  # The inventory may have changed meanwhile.
            state = PortState.PARKED if local.state is PortState.CLEAN else local.state
            self._change(port.id, state=state, lower=plan.interface.lower, plan=plan)

    def was_announced(self, port_id: str) -> None:
        self._change_history(port_id, announced=True)

    def lost_plug(self, port_id: str) -> None:
        state = self._ports[port_id].state
        self._change(port_id, state=PortState.CLEAN if state is PortState.PARKED else state, lower=None)

    def saw_readiness(self, port_id: str, unready_since: float | None, overdue: str | None) -> None:
        if port_id in self._ports:
            self._change_health(port_id, unready_since=unready_since, overdue=overdue)

    def _entered(self, port_id: str) -> LocalPort:
        if port_id not in self._ports:
            self._ports[port_id] = LocalPort(port_id)
        return self._ports[port_id]

    def _follow_vlan(self, port_id: str) -> None:
        local = self._ports[port_id]
        if local.port and local.listed and not local.holder and (holder := self._by_vlan.get(vlan_of(local.port))):
            self._change(port_id, state=PortState.HELD, holder=holder, occupant=None)

    def _change(self, port_id: str, **changes: Any) -> None:
        old = self._ports[port_id]
        new = replace(old, **changes)
        if new.state is not old.state and new.state not in _NEXT[old.state]:
            raise RuntimeError(f"port {port_id} cannot go from {old.state.name} to {new.state.name}")
        self._ports[port_id] = new

    def _change_health(self, port_id: str, **changes: Any) -> None:
        health = self._ports[port_id].health
        if any(getattr(health, name) != value for name, value in changes.items()):
            self._change(port_id, health=replace(health, **changes))

    def _change_history(self, port_id: str, **changes: Any) -> None:
        self._change(port_id, history=replace(self._ports[port_id].history, **changes))


def _common(spec: Spec) -> object:
    return spec.trunk, spec.draining
