"""Elect one leader among the controllers, by a Lease.

A Lease does not fence: a paused leader's write can land after another has taken over. So a leader
starts no write past its deadline, and every write is also made harmless when it is late.
"""

import logging
import math
import secrets
import socket
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from kuryr_pool.config.shared import Kubernetes
from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient, KubeError
from kuryr_pool.kube.informer import Informer
from kuryr_pool.model.reading import Json
from kuryr_pool.model.trouble import NotYetError
from kuryr_pool.runtime.failing import Failing
from kuryr_pool.runtime.queue import Clock

LOG = logging.getLogger(__name__)

LEASE_NAME = "kuryr-controller"
_DURATION = 15  # others wait this long after the last change that they saw
_DEADLINE = 10.0  # the leader writes this long after it began its last renewal
_RENEW_EVERY, _RETRY_EVERY = 4.0, 1.0
# After this long on a dead connection, a second try can still meet the deadline.
_WRITE_TIMEOUT, _FREE_TIMEOUT = 5.0, 2.0


@dataclass(frozen=True)
class Lease:
    key: str
    version: str
    holder: str
    duration: int
    transitions: int
    acquired: str | None

    @classmethod
    def from_json(cls, document: Json) -> "Lease":
        metadata, spec = document["metadata"], document.get("spec", {})
        return cls(
            metadata["name"],
            metadata["resourceVersion"],
            spec.get("holderIdentity") or "",
            spec.get("leaseDurationSeconds") or _DURATION,
            spec.get("leaseTransitions") or 0,
            spec.get("acquireTime"),
        )


class Tenure:
    """One unbroken time as leader. It outlasts an outage of the API server if nobody else led meanwhile."""

    def __init__(self, clock: Clock = time.monotonic) -> None:
        self._clock = clock
        self.deadline = -math.inf
        self.ended = threading.Event()

    def check(self) -> None:
        if self.ended.is_set() or self._clock() >= self.deadline:
            raise NotYetError("this controller cannot be sure that it still leads")


class Election:
    """To drive one by hand: `refresh` its `leases`, and call `step`."""

    def __init__(
        self,
        client: KubeClient,
        settings: Kubernetes,
        on_elected: Callable[[Tenure], None],
        annotations: Mapping[str, str] | None = None,
        clock: Clock = time.monotonic,
    ) -> None:
        """`on_elected` must return at once. The Lease bears the annotations while we hold it."""
        self._clock = clock
        self._annotations = annotations
        self._client = client
        self._collection = paths.leases(settings.lease_namespace)
        self._on_elected = on_elected
        self._identity = f"{_seat()}_{secrets.token_hex(8)}"
        self._heartbeat = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._heartbeat.bind(_socket_name(self._identity))
        self._tenure: Tenure | None = None
        self._held: Lease | None = None
        self._changed_at = self._clock()
        self._last_write_took = 0.0
        self._wake = threading.Event()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="election", daemon=True)
        only_ours = {"fieldSelector": f"metadata.name={LEASE_NAME}"}
        self.leases = Informer(client, settings, self._collection, Lease.from_json, query=only_ours)
        self.leases.subscribe(self._on_change)
        self.failing = Failing(clock=clock)

    @property
    def alive(self) -> bool:
        return self._thread.is_alive() and self.leases.alive

    @property
    def another_leads(self) -> bool:
        lease = self.leases.get(LEASE_NAME)
        return lease is not None and lease.holder != self._identity and self._wait_for(lease) > 0

    def start(self) -> None:
        self.leases.start()
        self._thread.start()

    def stop(self) -> None:
        """Step down, and free the Lease so that a standby need not wait for it to expire."""
        self._stopping.set()
        self._wake.set()
        if self._thread.is_alive():
            self._thread.join(_RETRY_EVERY)
        held = self._held
        self._step_down()
        try:
            if held:
                self._write(held, "")
        except KubeError as error:
            LOG.warning("Cannot free the Lease: %s", error)
        self.leases.stop()
        self._heartbeat.close()

    def resign(self, tenure: Tenure) -> None:
        """End the tenure, from any thread. If the Lease is still ours, a new one follows at once."""
        tenure.ended.set()
        self._wake.set()

    def step(self) -> float:
        """Renew the Lease or try for it, and return the seconds until the next step."""
        if self._tenure and self._tenure.ended.is_set():
            self._step_down()
            self.leases.relist()
        began = self._clock()
        try:
            pause = self._renew(self._held) if self._held else self._campaign()
        except KubeError as error:
            self.failing.failed(error)
            LOG.log(logging.INFO if error.throttled else logging.WARNING, "Lease %s: %s", LEASE_NAME, error)
            if error.outdated:  # After etcd is restored, the watch would never bring the Lease as it is.
                self.leases.relist()
            return max(error.retry_after, began + _RETRY_EVERY - self._clock())
        self.failing.worked()
        return pause

    def _on_change(self, old: Lease | None, new: Lease | None) -> None:
        self._changed_at = self._clock()
        if new is None or new.holder != self._identity or self._held is None:
            self._wake.set()

    def _run(self) -> None:
        while not self._stopping.is_set():
            self._wake.clear()
            self._wake.wait(self.step())

    def _campaign(self) -> float:
        if not self.leases.synced.wait(_RETRY_EVERY):
            return 0.0
        lease = self.leases.get(LEASE_NAME)
        if lease and (wait := self._wait_for(lease)) > 0:
            return min(wait, _RETRY_EVERY)
        began = self._clock()
        self._held = self._write(lease, self._identity)
        self._tenure = Tenure(self._clock)
        self._tenure.deadline = began + _DEADLINE
        LOG.info("Leading, as %s", self._identity)
        self._on_elected(self._tenure)
        return self._until_renewal(began)

    def _renew(self, held: Lease) -> float:
        began = self._clock()
        try:
            self._held = self._write(held, self._identity)
        except KubeError as error:
            if not error.outdated:
                raise
            # Our own last renewal may have landed unanswered.
            document = self._client.find(paths.named(self._collection, LEASE_NAME))
            current = Lease.from_json(document) if document else None
            if current and current.holder == self._identity and int(current.version) >= int(held.version):
                self._held = current
                return 0.0
            LOG.warning("No longer leading: the Lease was taken, deleted, or restored from a snapshot")
            self._step_down()
            self.leases.relist()
            return _RETRY_EVERY
        if self._tenure:
            self._tenure.deadline = began + _DEADLINE
        return self._until_renewal(began)

    def _until_renewal(self, began: float) -> float:
        """The deadline counts from a write's beginning, so this must too."""
        return max(0.0, began + _RENEW_EVERY - self._clock())

    def _step_down(self) -> None:
        if self._tenure:
            self._tenure.ended.set()
        self._tenure = self._held = None

    def _wait_for(self, lease: Lease) -> float:
        """Expiry counts on our own clock, from the last change that we saw: clocks differ."""
        if lease.holder in ("", self._identity) or _has_died_here(lease.holder):
            return 0.0
        return self._changed_at + lease.duration - self._clock()

    def _write(self, lease: Lease | None, holder: str) -> Lease:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        same = lease is not None and lease.holder == holder
        spec = {
            "holderIdentity": holder,
            "leaseDurationSeconds": _DURATION,
            "renewTime": now,
            "acquireTime": lease.acquired if lease and same else now,
            "leaseTransitions": lease.transitions + bool(holder and not same) if lease else 0,
        }
        method, path = ("PUT", paths.named(self._collection, LEASE_NAME)) if lease else ("POST", self._collection)
        metadata = {"name": LEASE_NAME, "resourceVersion": lease and lease.version}
        body = {"metadata": metadata | ({"annotations": self._annotations} if holder else {}), "spec": spec}
        # A server that is merely slow gets all the time in which its answer is of use.
        timeout = _DEADLINE if self._last_write_took > _WRITE_TIMEOUT / 2 else _WRITE_TIMEOUT
        began = self._clock()
        try:
            return Lease.from_json(
                self._client.request(method, path, body, timeout=timeout if holder else _FREE_TIMEOUT)
            )
        finally:
            self._last_write_took = self._clock() - began


def _seat() -> str:
    """Name this machine's network namespace, which abstract sockets belong to. Host names need not be unique."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
    return f"{socket.gethostname()}_{boot}-{Path('/proc/self/ns/net').stat().st_ino}"


def _socket_name(identity: str) -> bytes:
    return b"\0kuryr-pool/" + identity.rpartition("_")[2][:32].encode()


def _has_died_here(holder: str) -> bool:
    """A controller keeps an abstract socket for life, so one that restarts need not wait for its own Lease."""
    if holder.rpartition("_")[0] != _seat():
        return False
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        return probe.connect_ex(_socket_name(holder)) != 0
