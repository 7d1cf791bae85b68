"""Giving a sandbox its ports, and taking them back."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from weakref import WeakValueDictionary

from kuryr_pool.daemon.errors import CniError, Code, UnprovenError
from kuryr_pool.daemon.filtering.enforcer import Enforcer
from kuryr_pool.daemon.guard import pod_links
from kuryr_pool.daemon.kernel import links, netns
from kuryr_pool.daemon.kernel.children import RefusedError
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.daemon.links.kinds import LinkKinds
from kuryr_pool.daemon.links.plan import LinkPlan, PodLink
from kuryr_pool.daemon.names import PodName, Sandbox
from kuryr_pool.daemon.parking.worker import ParkingWorker
from kuryr_pool.daemon.sandboxes.connections import ConnectionWatch
from kuryr_pool.daemon.sandboxes.extras import Extras
from kuryr_pool.daemon.sandboxes.lookups import Lookups
from kuryr_pool.daemon.sandboxes.waiting import Awaiting, Grant, PortWait, Target
from kuryr_pool.daemon.state.attachment import Attachment
from kuryr_pool.daemon.state.records import Records
from kuryr_pool.daemon.state.shared import LULL, SharedState, Waiter
from kuryr_pool.runtime.tasks import Steps, Wake

LOG = logging.getLogger(__name__)

_NAMESPACE_TEARDOWN = 0.1  # a deleted namespace keeps its links for some tens of milliseconds


class RecordError(OSError):
    """A record cannot be written, as when `run_dir` is full."""


class Attacher:
    """Steps on one sandbox are serial: a runtime that has given up on an ADD sends DEL while that still runs."""

    def __init__(
        self,
        state: SharedState,
        records: Records,
        kinds: LinkKinds,
        wait: PortWait,
        lookups: Lookups,
        parking: ParkingWorker,
        connections: ConnectionWatch,
        enforcer: Enforcer,
        extras: Extras,
    ) -> None:
        self._state = state
        self._records = records
        self._kinds = kinds
        self._wait = wait
        self._lookups = lookups
        self._parking = parking
        self._connections = connections
        self._enforcer = enforcer
        self._extras = extras
        self._unwired: dict[Attachment, list[str]] = {}  # yet to be retired, with the ports that had open connections
        self._locks: WeakValueDictionary[Sandbox, threading.RLock] = WeakValueDictionary()

    def attach(self, sandbox: Sandbox, pod_name: PodName, target: Target, wake: Wake) -> Steps[list[LinkPlan]]:
        """Wire the sandbox, or raise and leave nothing behind."""
        pod_name = yield from self._lookups.identify(pod_name, wake)
        with self._state.waiting(sandbox, pod_name, wake) as waiter:
            self._start_afresh(waiter)
            return (yield from self._wait.until_wired(waiter, lambda: self._try_to_wire(waiter, target)))

    def restore(self) -> None:
        """Take in the records. Of two for one link's place, one is left over, and must not touch it."""
        attachments = self._records.attachments()
        places = [_place(link) for attachment in attachments for link in attachment.links]
        if len(set(places)) < len(places):
            attachments.sort(key=_has_its_links)
        latest = {_place(link): link for attachment in attachments for link in attachment.links}
        for attachment in attachments:
            own = tuple(link for link in attachment.links if latest[_place(link)] is link)
            self._state.ports.hold(replace(attachment, links=own))

    def detach(self, sandbox: Sandbox) -> bool:
        """Remove the sandbox's links. Return False if there is no record of any."""
        self._state.cancel(sandbox)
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
        with self._state.lock:
            occupied = {one.port.mac: one.id for one in self._state.ports.by_id.values() if one.port and one.occupant}
        if occupied:
            removed = pod_links.remove_from_sandbox(path, ifname, occupied)
            with self._state.lock:
                self._parking.review(occupied[mac] for mac in removed)

    def find(self, sandbox: Sandbox) -> Attachment | None:
        with self._state.lock:
            return self._state.ports.attachments.get(sandbox)

    def attachments(self) -> list[Attachment]:
        with self._state.lock:
            return list(self._state.ports.attachments.values())

    def sweep(self, pods_known: bool) -> None:
        """Free the attachments whose DEL never came, or came while the daemon was down."""
        for attachment in self.attachments():
            if pods_known and self._has_lost_a_port(attachment) and self._has_ended(attachment):
                self._sweep_away(attachment)  # A claim's port may serve a pod on another node by now.
                continue
            # A path can also be missing because this process does not see the node's mounts.
            if netns.still_leads_to(attachment.netns, attachment.inode) and attachment not in self._unwired:
                continue
            connected = any(self._kinds.pod_side(link).is_connected(link) for link in attachment.links)
            if not connected or (pods_known and self._has_ended(attachment)):
                self._sweep_away(attachment)

    def _sweep_away(self, attachment: Attachment) -> None:
        try:
            self._release_if_current(attachment, wait=False)
        except OSError as error:
            LOG.warning("Cannot free the ports of pod %s: %s", attachment.pod_name, error)

    def _has_lost_a_port(self, attachment: Attachment) -> bool:
        spec = self._state.ports.spec
        return spec is not None and any(
            link.port_id not in spec.ports and link.port_id not in spec.unreadable_ports for link in attachment.links
        )

    @contextmanager
    def undisturbed(self, attachment: Attachment) -> Iterator[bool]:
        """Keep the sandbox's calls out for a while. Yields False if one is under way, or the sandbox has ended."""
        with self._if_current(attachment, wait=False) as current:
            yield current and attachment not in self._unwired

    @contextmanager
    def _if_current(self, attachment: Attachment, *, wait: bool) -> Iterator[bool]:
        lock = self._lock(attachment.sandbox)
        if not lock.acquire(blocking=wait):
            yield False
            return
        try:
            yield self.find(attachment.sandbox) is attachment
        finally:
            lock.release()

    def _has_ended(self, attachment: Attachment) -> bool:
        """It takes two answers. A static pod outlives its mirror, so there the second is the controller's."""
        with self._state.lock:
            if attachment.pod_key in self._state.pods.live_keys():
                return False
            if "/" in attachment.pod_key:
                return all(self._state.ports.by_id[link.port_id].release for link in attachment.links)
        return self._lookups.confirms_end(attachment)

    def _lock(self, sandbox: Sandbox) -> threading.RLock:
        with self._state.lock:
            return self._locks.setdefault(sandbox, threading.RLock())

    def _start_afresh(self, waiter: Waiter) -> None:
        with self._lock(waiter.sandbox):
            if waiter.refusal:  # What the sandbox has may be a later ADD's.
                raise CniError(*waiter.refusal)
            if leftover := self.find(waiter.sandbox):
                self._release(leftover)
            try:
                self._records.drop_unreadable(waiter.sandbox)
            except UnprovenError as error:
                raise CniError(Code.IO_FAILURE, str(error)) from None

    def _try_to_wire(self, waiter: Waiter, target: Target) -> list[LinkPlan] | Awaiting:
        with self._lock(waiter.sandbox):
            while isinstance(outcome := self._wait.attempt(waiter, target), Attachment):
                self._evict(outcome, waiter.sandbox)
            if isinstance(outcome, Awaiting):
                return outcome
            if self._wire(outcome):
                return outcome.plans
        return Awaiting("the kernel to let go of its port", again_in=_NAMESPACE_TEARDOWN)

    def _evict(self, earlier: Attachment, successor: Sandbox) -> None:
        if earlier.sandbox.container_id == successor.container_id:
            raise CniError(Code.BAD_VARIABLE, f"the sandbox has its ports already, as {earlier.sandbox.ifname}")
        LOG.info("Pod %s has a new sandbox: unwiring %s", earlier.pod_name, earlier.sandbox.container_id)
        self._release_if_current(earlier, wait=True)

    def _release_if_current(self, attachment: Attachment, *, wait: bool) -> None:
        with self._if_current(attachment, wait=wait) as current:
            if current:
                self._release(attachment)

    def _wire(self, grant: Grant) -> bool:
        """Return False if the kernel refused a port. The parking worker then plugs it anew, or finds what is on it."""
        attachment = grant.attachment
        made = 0
        try:
            self._records.save(attachment)
            self._enforcer.admit(grant.pod, attachment)
            closed = self._extras.closed(attachment)
            for plan in grant.plans:
                made += 1
                if plan.link not in closed:
                    self._kinds.pod_side(plan.link).connect(plan, attachment.netns)
        except RefusedError:
            with self._state.lock:
                self._state.ports.was_refused(attachment.links[made - 1].port_id)
            self._release(attachment, made - 1)
            return False
        except BaseException:
            self._release(attachment, made)
            raise
        with self._state.lock:
            self._state.ports.was_wired(attachment)
        return True

    def _release(self, attachment: Attachment, made: int | None = None) -> None:
        """`made` is how many links a failed ADD got to.

        Raises RecordError with the links gone. The ports then stay held, as the record says, until a later try.
        """
        if attachment not in self._unwired:
            left_open = self._connections.left_open(attachment) if made is None else []
            for link in attachment.links[:made]:
                if not self._kinds.pod_side(link).disconnect(link) and made is None:
                    with self._state.lock:  # The pod may have moved it.
                        self._state.ports.lost_sight_of_link(link.port_id)
            self._unwired[attachment] = left_open
        try:
            self._records.retire(attachment, self._unwired[attachment])
        except OSError as error:
            raise RecordError(error.errno, f"cannot record the end of pod {attachment.pod_name}: {error}") from None
        with self._state.lock:
            self._parking.review(self._state.ports.let_go(attachment, self._unwired.pop(attachment)), LULL)
        LOG.info("Pod %s has left port %s", attachment.pod_name, ", ".join(link.port_id for link in attachment.links))


def _place(link: PodLink) -> int | str:
    return link.parent.vlan_id or link.port_id


def _has_its_links(attachment: Attachment) -> bool:
    if netns.identify(attachment.netns) is None:
        return False
    with netns.entered(attachment.netns), Netlink() as netlink:
        present = {link.index for link in links.dump(netlink)}
    return any(link.layout.index in present for link in attachment.links)
