"""Makes the bandwidth plugin's limits bite. Runtimes ask it for a burst of 512 MiB or more, which we cut afterwards."""

import hashlib

from kuryr_pool.daemon.guard import routed
from kuryr_pool.daemon.kernel import links, shaping
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.daemon.names import Sandbox
from kuryr_pool.daemon.state.attachment import Attachment
from kuryr_pool.daemon.state.shared import SharedState
from kuryr_pool.runtime.queue import WorkQueue

_BURST_SECONDS, _LEAST_BURST = 0.1, 32 * 1024
_MOST_BYTES = 2**31 - 1
# The plugin runs just after our ADD and before the pod's first container, so the pauses start short and grow.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.01, 10.0


class Bursts:
    def __init__(self, state: SharedState) -> None:
        self._state = state
        self.queue: WorkQueue[tuple[Sandbox, float]] = WorkQueue("bandwidth", self._trim, expected=(OSError,))

    def watch(self, sandbox: Sandbox) -> None:
        """Call for a sandbox that has just been wired, and at the start for each."""
        if self._look_up(sandbox):
            self.queue.add((sandbox, self._state.clock()))

    def _look_up(self, sandbox: Sandbox) -> tuple[Attachment, bool] | None:
        """Return the attachment and whether its pod is known, or None if it has ended or has no limit."""
        with self._state.lock:
            attachment = self._state.ports.attachments.get(sandbox)
            if not (attachment and attachment.links):
                return None
            pods = self._state.pods.claimants(attachment.links[0].port_id)
        return (attachment, bool(pods)) if all(pod.limits_bandwidth for pod in pods) else None

    def _trim(self, key: tuple[Sandbox, float]) -> None:
        sandbox, since = key
        if not (found := self._look_up(sandbox)):
            return
        attachment, is_known = found
        own = {links.index_of(name) for name in (routed.pod_link(attachment.links[0].port_id), _ifb(attachment))}
        with Netlink() as netlink:
            for bucket in shaping.buckets(netlink) if is_known else ():
                burst = min(max(int(bucket.rate * _BURST_SECONDS), _LEAST_BURST), _MOST_BYTES)
                if bucket.index in own and bucket.limit > 2 * burst:
                    netlink.change(shaping.resize(bucket, burst, 2 * burst))
        self.queue.add(key, min(max((self._state.clock() - since) / 4, _SHORTEST_PAUSE), _LONGEST_PAUSE))


def _ifb(attachment: Attachment) -> str:
    """The link on which the plugin limits what the sandbox sends."""
    return ("bwp" + hashlib.sha512((attachment.network + attachment.sandbox.container_id).encode()).hexdigest())[:15]
