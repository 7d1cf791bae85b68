"""Giving a sandbox its ports, and taking them back."""

import logging
import threading
from dataclasses import replace
from weakref import WeakValueDictionary

from kuryr_pool.daemon import wiring
from kuryr_pool.daemon.admission import Admission, Grant, Target
from kuryr_pool.daemon.blueprint import Blueprint
from kuryr_pool.daemon.cni.request import PodName, Sandbox
from kuryr_pool.daemon.connections import ConnectionWatch
from kuryr_pool.daemon.errors import CniError, Code, UnprovenError
from kuryr_pool.daemon.guard import pod_links
from kuryr_pool.daemon.keeper import Keeper
from kuryr_pool.daemon.kernel import children, netns
from kuryr_pool.daemon.records import Attachment, Records, Wire
from kuryr_pool.daemon.registry import LULL, Registry

LOG = logging.getLogger(__name__)

_NAMESPACE_TEARDOWN = 0.1  # a deleted namespace keeps its links for some tens of milliseconds


class RecordError(OSError):
    """A record cannot be written, as when `run_dir` is full."""


class Attacher:
    """Work on one sandbox is serial: a runtime that has given up on an ADD sends DEL while that still runs."""

    def __init__(
        self, registry: Registry, records: Records, admission: Admission, keeper: Keeper, connections: ConnectionWatch
    ) -> None:
        self._registry = registry
        self._records = records
        self._admission = admission
        self._keeper = keeper
        self._connections = connections
        self._unwired: dict[Attachment, list[str]] = {}  # yet to be retired, with the ports that had open connections
        self._locks: WeakValueDictionary[Sandbox, threading.RLock] = WeakValueDictionary()

    def attach(self, sandbox: Sandbox, pod_name: PodName, target: Target) -> list[Blueprint]:
        """Wire the sandbox, or raise and leave nothing behind."""
        with self._registry.waiting(sandbox, self._admission.identify(pod_name)) as waiter, self._lock(sandbox):
            if leftover := self.find(sandbox):
                self._release(leftover)
            try:
                self._records.drop_unreadable(sandbox)
            except UnprovenError as error:
                raise CniError(Code.IO_FAILURE, str(error)) from None
            while True:
                outcome = self._admission.admit(waiter, target)
                if isinstance(outcome, Attachment):
                    self._evict(outcome, sandbox)
                elif self._wire(outcome):
                    return outcome.blueprints
                else:
                    waiter.woken.wait(_NAMESPACE_TEARDOWN)

    def restore(self) -> None:
        """Take in the records. Of two for one link's place, all but one are left over, and must not touch it."""
        attachments = self._records.attachments()
        if len({wire.parent for one in attachments for wire in one.wires}) < sum(len(one.wires) for one in attachments):
            attachments.sort(key=lambda one: any(wiring.has_link(one.netns, wire.index) for wire in one.wires))
        latest = {wire.parent: wire for one in attachments for wire in one.wires}
        for one in attachments:
            self._registry.ledger.hold(replace(one, wires=tuple(w for w in one.wires if latest[w.parent] is w)))

    def detach(self, sandbox: Sandbox) -> bool:
        """Remove the sandbox's links. Return False if there is no record of any."""
        self._registry.cancel(sandbox)
        with self._lock(sandbox):
            attachment = self.find(sandbox)
            try:
                if attachment:
                    self._release(attachment)
                else:
                    self._records.drop_unreadable(sandbox)
            except (RecordError, UnprovenError) as error:  # Neither is a reason to keep a pod from ending.
                LOG.warning("%s", error)
                return True
            return attachment is not None

    def detach_unrecorded(self, path: str, ifname: str) -> None:
        """Free the ports of a sandbox that Kuryr wired."""
        with self._registry.lock:
            foreign = {s.port.mac: s.id for s in self._registry.ledger.slots.values() if s.port and s.foreign}
        if foreign:
            removed = pod_links.remove_from_sandbox(path, ifname, foreign)
            with self._registry.lock:
                self._keeper.review(foreign[mac] for mac in removed)

    def find(self, sandbox: Sandbox) -> Attachment | None:
        with self._registry.lock:
            return self._registry.ledger.attachments.get(sandbox)

    def attachments(self) -> list[Attachment]:
        with self._registry.lock:
            return list(self._registry.ledger.attachments.values())

    def sweep(self, pods_known: bool) -> None:
        """Free the attachments whose DEL never came, or came while the daemon was down."""
        for attachment in self.attachments():
            # A path can also be missing because this process does not see the node's mounts.
            if netns.identify(attachment.netns) == attachment.inode and attachment not in self._unwired:
                continue
            if not any(map(_exists, attachment.wires)) or (pods_known and self._has_ended(attachment)):
                try:
                    self._release_if_current(attachment, wait=False)
                except OSError as error:
                    LOG.warning("Cannot free the ports of pod %s: %s", attachment.pod_name, error)

    def _has_ended(self, attachment: Attachment) -> bool:
        """It takes two answers. A static pod outlives its mirror, so there the second is the controller's."""
        with self._registry.lock:
            if attachment.pod_key in self._registry.pods.live_keys():
                return False
            if "/" in attachment.pod_key:
                return all(self._registry.ledger.slots[wire.port_id].release for wire in attachment.wires)
        return self._admission.confirms_end(attachment)

    def _lock(self, sandbox: Sandbox) -> threading.RLock:
        with self._registry.lock:
            return self._locks.setdefault(sandbox, threading.RLock())

    def _evict(self, earlier: Attachment, successor: Sandbox) -> None:
        if earlier.sandbox.container_id == successor.container_id:
            raise CniError(Code.BAD_VARIABLE, f"the sandbox has its ports already, as {earlier.sandbox.ifname}")
        LOG.info("Pod %s has a new sandbox: unwiring %s", earlier.pod_name, earlier.sandbox.container_id)
        self._release_if_current(earlier, wait=True)

    def _release_if_current(self, attachment: Attachment, *, wait: bool) -> None:
        lock = self._lock(attachment.sandbox)
        if lock.acquire(blocking=wait):
            try:
                if self.find(attachment.sandbox) is attachment:
                    self._release(attachment)
            finally:
                lock.release()

    def _wire(self, grant: Grant) -> bool:
        """Return False if the kernel refused a port. The keeper then plugs it anew, or finds what is on it."""
        attachment = grant.attachment
        made = 0
        try:
            self._records.save(attachment)
            for blueprint in grant.blueprints:
                made += 1
                wiring.wire(attachment.netns, blueprint)
        except children.RefusedError:
            with self._registry.lock:
                slot = self._registry.ledger.slots[attachment.wires[made - 1].port_id]
                slot.suspect, slot.refusals = True, slot.refusals + 1
            self._release(attachment, made - 1)
            return False
        except BaseException:
            self._release(attachment, made)
            raise
        with self._registry.lock:
            for wire in attachment.wires:
                self._registry.ledger.slots[wire.port_id].refusals = 0
        return True

    def _release(self, attachment: Attachment, made: int | None = None) -> None:
        """Raises RecordError with the links gone. The ports then stay held, as the record says, until a later try."""
        if attachment not in self._unwired:
            left_open = self._connections.left_open(attachment) if made is None else []
            missing = [w.port_id for w in attachment.wires[:made] if not pod_links.remove_recorded(w.parent, w.index)]
            with self._registry.lock:
                for port_id in missing if made is None else ():  # The pod may have moved its link out of sight.
                    self._registry.ledger.slots[port_id].suspect = True
            self._unwired[attachment] = left_open
        try:
            self._records.retire(attachment, self._unwired[attachment])
        except OSError as error:
            raise RecordError(error.errno, f"cannot record the end of pod {attachment.pod_name}: {error}") from None
        with self._registry.lock:
            for port_id in self._unwired.pop(attachment):
                self._registry.ledger.slots[port_id].open_connections = True
            self._keeper.review(self._registry.ledger.let_go(attachment), LULL)
        LOG.info("Pod %s has left port %s", attachment.pod_name, ", ".join(w.port_id for w in attachment.wires))


def _exists(wire: Wire) -> bool:
    return any(child.link.index == wire.index for child in children.find(wire.parent))
