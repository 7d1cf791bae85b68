"""Giving a sandbox its ports, and taking them back."""

import logging
import threading
from weakref import WeakValueDictionary

from kuryr_pool.daemon import wiring
from kuryr_pool.daemon.admission import Admission, Grant, Target
from kuryr_pool.daemon.blueprint import Blueprint
from kuryr_pool.daemon.cni.request import PodName, Sandbox
from kuryr_pool.daemon.errors import CniError, Code
from kuryr_pool.daemon.keeper import Keeper
from kuryr_pool.daemon.kernel import children, netns
from kuryr_pool.daemon.records import Attachment, Records
from kuryr_pool.daemon.registry import LULL, Registry

LOG = logging.getLogger(__name__)

_NAMESPACE_TEARDOWN = 0.1  # a deleted namespace keeps its links for some tens of milliseconds


class Attacher:
    """Work on one sandbox is serial: a runtime that has given up on an ADD sends DEL while that still runs."""

    def __init__(self, registry: Registry, records: Records, admission: Admission, keeper: Keeper) -> None:
        self._registry = registry
        self._records = records
        self._admission = admission
        self._keeper = keeper
        self._locks: WeakValueDictionary[Sandbox, threading.RLock] = WeakValueDictionary()

    def attach(self, sandbox: Sandbox, pod_name: PodName, target: Target) -> list[Blueprint]:
        """Wire the sandbox, or raise and leave nothing behind."""
        with self._registry.waiting(sandbox, self._admission.identify(pod_name)) as waiter, self._lock(sandbox):
            if leftover := self.find(sandbox):
                self._release(leftover)
            while True:
                outcome = self._admission.admit(waiter, target)
                if isinstance(outcome, Attachment):
                    self._evict(outcome, sandbox)
                elif self._wire(outcome):
                    return outcome.blueprints
                else:
                    waiter.woken.wait(_NAMESPACE_TEARDOWN)

    def detach(self, sandbox: Sandbox) -> bool:
        """Remove the sandbox's links. Return False if there is no record of any."""
        self._registry.cancel(sandbox)
        with self._lock(sandbox):
            if attachment := self.find(sandbox):
                self._release(attachment)
            return attachment is not None

    def detach_unrecorded(self, path: str, ifname: str) -> None:
        """Free the ports of a sandbox that Kuryr wired."""
        with self._registry.lock:
            foreign = {s.port.mac: s.id for s in self._registry.ledger.slots.values() if s.port and s.foreign}
        if foreign:
            removed = wiring.remove_unrecorded(path, ifname, foreign)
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
            if netns.identify(attachment.netns) == attachment.inode:
                continue
            with self._registry.lock:
                may_run = not pods_known or attachment.pod_key in self._registry.pods.live_keys()
            # A path can also be missing because this process does not see the node's mounts.
            if not (may_run and any(children.exists(wire.parent) for wire in attachment.wires)):
                self._release_if_current(attachment, wait=False)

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
        missing = [wire.port_id for wire in attachment.wires[:made] if not children.remove(wire.parent)]
        try:
            self._records.retire(attachment)
        finally:
            with self._registry.lock:
                ledger = self._registry.ledger
                for port_id in missing if made is None else ():  # The pod may have moved its link out of sight.
                    ledger.slots[port_id].suspect = True
                self._keeper.review(ledger.let_go(attachment), LULL)
        LOG.info("Pod %s has left port %s", attachment.pod_name, ", ".join(w.port_id for w in attachment.wires))
