"""The state of each port on the node, and the rules that follow from it. No I/O; the caller does the locking."""

from collections.abc import Iterable
from dataclasses import dataclass

from kuryr_pool.daemon.blueprint import Blueprint, Seat
from kuryr_pool.daemon.cni.request import Sandbox
from kuryr_pool.daemon.guard.occupants import Occupant
from kuryr_pool.daemon.records import Attachment
from kuryr_pool.model.inventory import Spec
from kuryr_pool.model.port import Port, VlanPlug

_LASTING = 3  # tries in a row


@dataclass(slots=True)
class Slot:
    id: str
    port: Port | None = None  # as last listed
    listed: bool = False
    release: str | None = None
    examined: bool = False  # the kernel has been looked at since the daemon started
    foreign: Occupant | None = None  # a link on it that no record of ours accounts for
    pods_link: int | None = None  # the index of such a link, if a pod was seen to use it
    objection: str | None = None  # why that link stays, though no pod seems to need it
    open_connections: bool = False  # a holder left some that the node cannot end
    used: bool = False  # a holder has left, and it has not been reset since
    # A pod's key, until the controller releases the port. One that died in between never checked it in Neutron.
    last_pod: str | None = None
    suspect: bool = False  # a link that cannot be found may be on it
    refusals: int = 0  # how often in a row the kernel has refused it a pod's link
    working: bool = False  # the keeper is at it
    seat: Seat | None = None  # set while it is plugged
    announced: bool = False  # its network has been told that its addresses are now its own
    blueprint: Blueprint | None = None  # for its likeliest use, as a pod's eth0
    failures: int = 0
    hindrance: str | None = None  # why the last try at plugging it failed
    unready_since: float | None = None
    overdue: str | None = None

    @property
    def fault(self) -> str | None:
        """What is lastingly wrong with the port itself."""
        if self.refusals >= _LASTING:
            return "a link that cannot be found occupies it"
        return self.objection or (self.hindrance if self.failures >= _LASTING else self.overdue)


class Ledger:
    def __init__(self) -> None:
        self.spec: Spec | None = None
        self.slots: dict[str, Slot] = {}
        self.attachments: dict[Sandbox, Attachment] = {}
        self._by_pod: dict[str, Attachment] = {}
        # By port id, and by VLAN id too: a deleted subport's may pass to a new one while its link lingers.
        self._holders: dict[str | int, Attachment] = {}

    def slot(self, port_id: str) -> Slot:
        if port_id not in self.slots:
            self.slots[port_id] = Slot(port_id)
        return self.slots[port_id]

    def apply(self, spec: Spec) -> list[str]:
        """Take in a new inventory, and return the ids of the ports that it changes."""
        before, self.spec = self.spec, spec
        all_change = before is None or _common(before) != _common(spec)
        changed = []
        for port_id in self.slots | dict.fromkeys(spec.ports):
            slot, entry = self.slot(port_id), spec.ports.get(port_id)
            state = (entry.port, True, entry.release) if entry else (slot.port, False, None)
            if all_change or state != (slot.port, slot.listed, slot.release):
                if entry and slot.port and entry.port.plug != slot.port.plug:
                    slot.seat = None
                slot.port, slot.listed, slot.release = state
                changed.append(port_id)
        return changed

    def holder(self, slot: Slot) -> Attachment | None:
        if slot.id not in self._holders and slot.port and isinstance(slot.port.plug, VlanPlug):
            return self._holders.get(slot.port.plug.vlan)
        return self._holders.get(slot.id)

    def hold(self, attachment: Attachment) -> None:
        self.attachments[attachment.sandbox] = self._by_pod[attachment.pod_key] = attachment
        for wire in attachment.wires:
            self.slot(wire.port_id).blueprint = None
        self._holders |= dict.fromkeys(_places(attachment), attachment)

    def attachment_of(self, pod_key: str) -> Attachment | None:
        return self._by_pod.get(pod_key)

    def let_go(self, attachment: Attachment) -> list[str]:
        """Return the ids of the ports that it held, or kept from their VLAN ids."""
        freed = [slot.id for slot in self.slots.values() if self.holder(slot) is attachment]
        del self.attachments[attachment.sandbox]
        if self._by_pod.get(attachment.pod_key) is attachment:
            del self._by_pod[attachment.pod_key]
        for place in _places(attachment):
            self._holders.pop(place, None)
        for port_id in freed:
            self.slots[port_id].used = True
        for wire in attachment.wires:
            self.slots[wire.port_id].last_pod = attachment.pod_key
        return freed

    def owner(self, slot: Slot) -> str | None:
        """Return the key of the only pod that may have the port: the one that is wired to it, or was last."""
        if holder := self.holder(slot):
            return holder.pod_key
        return None if slot.release else slot.last_pod

    def obstacle(self, port_id: str, pod_key: str) -> str | None:
        """Say what a new sandbox of the pod would have to wait for before it could have the port."""
        slot = self.slots.get(port_id)
        if slot is None or not slot.listed:
            return "to appear in this node's inventory"
        if slot.release:
            return "to be replaced, as it is being recycled"
        if holder := self.holder(slot):
            return f"to be replaced or freed, as pod {holder.pod_name} is wired to it"
        if self.owner(slot) not in (None, pod_key):
            return "to be replaced, as it has not been recycled since its last pod"
        if slot.foreign:
            return "to be replaced or freed, as a link that this daemon did not make is on it"
        if slot.refusals >= _LASTING:
            return f"to be replaced, as {slot.fault}"
        if slot.seat is None or slot.used or slot.working:
            return f"to be plugged: {slot.hindrance}" if slot.hindrance else "to be plugged"
        return None

    def is_free(self, slot: Slot) -> bool:
        return slot.examined and not (slot.foreign or slot.used or self.holder(slot))


def _common(spec: Spec) -> object:
    return spec.gateway, spec.trunk, spec.draining


def _places(attachment: Attachment) -> Iterable[str | int]:
    for wire in attachment.wires:
        yield wire.port_id
        if wire.parent.vlan_id is not None:
            yield wire.parent.vlan_id
