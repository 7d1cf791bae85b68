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
# The plugin runs just after our ADD, and before the pod's first container.
_EAGER_FOR, _EAGERLY, _LATER = 5.0, 0.01, 5.0


class Bursts:
    def __init__(self, state: SharedState) -> None:
        self._state = state
        self.queue: WorkQueue[tuple[Sandbox, float]] = WorkQueue("bandwidth", self._trim, expected=(OSError,))

    def watch(self, sandbox: Sandbox) -> None:
        """Call for a sandbox that has just been wired, and at the start for each. It may have no limit."""
        with self._state.lock:
            attachment = self._state.ports.attachments.get(sandbox)
            pods = self._state.pods.claimants(attachment.links[0].port_id) if attachment and attachment.links else []
        if attachment and attachment.links and all(pod.limits_bandwidth for pod in pods):
            self.queue.add((sandbox, self._state.clock() + _EAGER_FOR))

    def _trim(self, key: tuple[Sandbox, float]) -> None:
        sandbox, eager_until = key
        with self._state.lock:
            attachment = self._state.ports.attachments.get(sandbox)
            pods = self._state.pods.claimants(attachment.links[0].port_id) if attachment and attachment.links else []
        if attachment is None or not all(pod.limits_bandwidth for pod in pods):
            return
        own = {links.index_of(name) for name in (routed.pod_link(attachment.links[0].port_id), _ifb(attachment))}
        with Netlink() as netlink:
            for bucket in shaping.buckets(netlink) if pods else ():
                burst = min(max(int(bucket.rate * _BURST_SECONDS), _LEAST_BURST), _MOST_BYTES)
                if bucket.index in own and bucket.limit > 2 * burst:
                    netlink.change(shaping.resize(bucket, burst, 2 * burst))
        self.queue.add(key, _EAGERLY if self._state.clock() < eager_until else _LATER)


def _ifb(attachment: Attachment) -> str:
    """The link on which the plugin limits what the sandbox sends."""
    return ("bwp" + hashlib.sha512((attachment.network + attachment.sandbox.container_id).encode()).hexdigest())[:15]
