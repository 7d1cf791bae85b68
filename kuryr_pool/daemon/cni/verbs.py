"""What each CNI verb means."""

import contextlib
import logging
from collections.abc import Callable

from kuryr_pool.config.daemon import CniDaemon
from kuryr_pool.daemon.cni.request import Request
from kuryr_pool.daemon.cni.result import describe, describe_loopback
from kuryr_pool.daemon.errors import CniError, Code
from kuryr_pool.daemon.kernel import links, netns
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.daemon.sandboxes import checking
from kuryr_pool.daemon.sandboxes.attaching import Attacher
from kuryr_pool.daemon.sandboxes.bandwidth import Bursts
from kuryr_pool.daemon.sandboxes.extras import Extras
from kuryr_pool.daemon.sandboxes.waiting import Target
from kuryr_pool.model.reading import Json
from kuryr_pool.runtime.tasks import Steps, Wake

LOG = logging.getLogger(__name__)

_LOOPBACK_INDEX = 1


class Verbs:
    """Each raises CniError or OSError. `obstacle` says why ADD cannot be served, or returns None."""

    def __init__(
        self,
        settings: CniDaemon,
        attacher: Attacher,
        extras: Extras,
        bursts: Bursts,
        obstacle: Callable[[], str | None],
    ) -> None:
        self._extras = extras
        self._bursts = bursts
        self._settings = settings
        self._attacher = attacher
        self.obstacle = obstacle

    def add(self, request: Request, wake: Wake) -> Steps[Json]:
        sandbox, pod, previous = request.sandbox, request.pod, request.previous_result
        target = Target(request.network, *self._namespace(request))
        plans = yield from self._attacher.attach(sandbox, pod, target, wake)
        self._bursts.watch(sandbox)
        LOG.info("Pod %s is on port %s", pod, ", ".join(plan.interface.port.id for plan in plans))
        return describe(request.version, request.netns, plans, previous)

    def delete(self, request: Request) -> None:
        sandbox = request.sandbox
        if not self._attacher.detach(sandbox):
            with contextlib.suppress(CniError, FileNotFoundError):  # DEL may come without a namespace.
                self._attacher.detach_unrecorded(self._namespace(request)[0], sandbox.ifname)

    def check(self, request: Request) -> None:
        sandbox, result = request.sandbox, request.previous_result
        attachment = self._attacher.find(sandbox)
        if attachment is None:
            # A runtime recreates a sandbox that fails, and Kuryr's have no record.
            with contextlib.suppress(CniError):
                if checking.is_as_listed(self._namespace(request)[0], sandbox.ifname, result):
                    return
            raise CniError(Code.UNKNOWN_CONTAINER, f"container {sandbox.container_id} has no {sandbox.ifname} of ours")
        if differences := "; ".join(checking.differences(attachment, self._extras.open_links(attachment), result)):
            raise CniError(Code.CHECK_FAILED, f"pod {attachment.pod_name} is not as ADD left it: {differences}")

    def collect(self, request: Request) -> None:
        network, valid = request.network, request.valid_attachments
        failures = []
        for attachment in self._attacher.attachments():
            if attachment.network == network and attachment.sandbox not in valid:
                try:
                    self._attacher.detach(attachment.sandbox)
                except OSError as error:
                    failures.append(f"pod {attachment.pod_name}: {error.strerror}")
        if failures:
            raise CniError(Code.IO_FAILURE, f"cannot unwire {'; '.join(failures)}")

    def status(self, request: Request) -> None:
        if obstacle := self.obstacle():
            raise CniError(Code.UNAVAILABLE, obstacle)

    def serve_loopback(self, command: str, request: Request) -> Json | None:
        """For a node that lacks that plugin. The link ends with its namespace, so only ADD has anything to do."""
        if command != "ADD":
            return None
        with netns.entered(self._namespace(request)[0]), Netlink() as netlink:
            netlink.change(links.bring_up(_LOOPBACK_INDEX))
        return describe_loopback(request.version, request.netns)

    def _namespace(self, request: Request) -> tuple[str, int]:
        """Return where this process sees the pod's network namespace, and its inode."""
        path = request.netns
        if self._settings.docker_mode and self._settings.netns_proc_dir and path.startswith("/proc/"):
            path = self._settings.netns_proc_dir + path.removeprefix("/proc")
        inode = netns.identify(path)
        if inode is None:
            raise CniError(Code.BAD_VARIABLE, f"CNI_NETNS is wrong: kuryr-daemon sees no network namespace at {path}")
        if netns.is_current(inode):
            raise CniError(Code.BAD_VARIABLE, "CNI_NETNS is wrong: it is the node's own network namespace")
        return path, inode
