"""Keeps the node's forwarding, its gateway and the plugin's files as the inventory asks."""

import logging
from collections.abc import Callable

from kuryr_pool.daemon.errors import NodeError, UnprovenError
from kuryr_pool.daemon.links.kinds import LinkKinds
from kuryr_pool.daemon.setup.forwarding import Forwarding
from kuryr_pool.daemon.setup.gateway import GatewaySetup
from kuryr_pool.daemon.setup.installer import Installer
from kuryr_pool.daemon.state.records import Records
from kuryr_pool.daemon.state.shared import LULL, SharedState
from kuryr_pool.model.inventory import Spec
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.runtime.failing import Failing
from kuryr_pool.runtime.queue import WorkQueue

LOG = logging.getLogger(__name__)

_REPAIR_PERIOD = 6.0
_LASTING = 5.0
_POOL_PATIENCE, _POOL_LOOK = 15.0, 0.1


class SetupWorker:
    """Sets these up in the order that lets pods in last, repairs them, and removes all when draining."""

    def __init__(
        self,
        state: SharedState,
        records: Records,
        kinds: LinkKinds,
        forwarding: Forwarding,
        gateway: GatewaySetup,
        installer: Installer | None,
        on_change: Callable[[], None],
    ) -> None:
        self._state = state
        self._records = records
        self._kinds = kinds
        self._forwarding = forwarding
        self._gateway = gateway
        self._installer = installer
        self._on_change = on_change
        self._installed = False
        self._install_trouble: str | None = None
        self._stamp: object = None  # of the plugin's files, when they were last put right
        self._hindrance: TroubleError | None = None
        self._failing = Failing(_LASTING, state.clock)
        self._pool_deadline: float | None = None
        self.cleaned = False
        self.left_alone: tuple[str, ...] = ()
        self.queue = WorkQueue(
            "node", self._reconcile, expected=(NodeError, OSError), backoff=(0.1, 3.0), clock=state.clock
        )

    def review(self) -> None:
        self.queue.retry_now("set-up")

    def obstacle(self) -> str | None:
        """Say why the node should take no pods, or return None."""
        spec = self._state.ports.spec
        if spec is None:
            return "waiting for the controller to write this node's PortInventory"
        if spec.draining:
            return "kuryr-pool is being removed from this node"
        if trouble := self._forwarding.trouble or self._install_trouble:
            return trouble
        if spec.services and (awaited := self._gateway.awaited(spec)):
            return f"waiting for {awaited}"
        if self._installed:
            return None
        return "waiting for the node's pool to fill" if self._pool_deadline else "the CNI plugin is not installed yet"

    def troubles(self) -> list[TroubleError]:
        """Unlike an obstacle, which makes the Node NotReady, these leave its running pods in their Services."""
        found = [self._hindrance] if self._hindrance else []
        if error := self._failing.cause():
            found.append(TroubleError("NodeSetUpFailed", f"kuryr-daemon cannot set its node up: {error}"))
        return [*found, *self._forwarding.conflicts()]

    def _reconcile(self, key: str) -> None:
        spec = self._state.ports.spec
        if spec is None:
            return
        if self.obstacle() is None and self._state.in_burst:
            self.queue.add(key, LULL)
        elif spec.draining:
            self._drain(key, spec)
        else:
            try:
                self._set_up(spec)
            except (NodeError, OSError) as error:
                self._failing.failed(error)
                raise
            self._failing.worked()
            self.queue.add(key, _REPAIR_PERIOD)

    def _set_up(self, spec: Spec) -> None:
        self.cleaned = False
        self._records.prepare()  # draining may have been called off
        self._forwarding.ensure(spec)
        if spec.gateway:
            self.left_alone = ()
            self._gateway.ensure(spec.gateway)
        elif not spec.services:
            self._remove(self._gateway.remove)
        if not self._installed:
            self._install(can_serve=not (spec.services and self._gateway.awaited(spec)) and not self._awaits_pool(spec))
        if self._installed and self._installer:
            self._keep_installed(self._installer)

    def _keep_installed(self, installer: Installer) -> None:
        """Other installers delete, rename and overwrite what they find in these folders."""
        if (stamp := installer.stamp()) != self._stamp:
            installer.install_shim()
            installer.install_conflist()
            before, self._hindrance, self._stamp = self._hindrance, installer.hindrance(), stamp
            if self._hindrance and str(self._hindrance) != str(before):
                LOG.warning("%s", self._hindrance)

    def _awaits_pool(self, spec: Spec) -> bool:
        """A new node lets pods in once its first pool has a ready port, or has failed to get one in time."""
        if not (spec.prefilled and self._installer) or self._installer.has_conflist():
            return False
        now = self._state.clock()
        self._pool_deadline = self._pool_deadline or now + _POOL_PATIENCE
        with self._state.lock:
            has_port = any(local.listed and local.history.announced for local in self._state.ports.by_id.values())
        if has_port or now >= self._pool_deadline:
            return False
        self.queue.add("set-up", _POOL_LOOK)
        return True

    def _install(self, *, can_serve: bool) -> None:
        try:
            if self._installer:
                self._installer.install_shim()
                if can_serve:
                    self._installer.install_conflist()
        except (NodeError, OSError) as error:
            self._install_trouble = f"cannot install the CNI plugin: {error}"
            raise
        self._installed, self._install_trouble = can_serve, None

    def _drain(self, key: str, spec: Spec) -> None:
        with self._state.lock:
            held = bool(self._state.ports.attachments)
        # The pods that remain still need the gateway, and their deletion needs the shim.
        if held or self._kinds.known_ports() or any(record.ids for record in self._records.unreadable()):
            self.queue.add(key, LULL)
            if held:
                self._forwarding.ensure(spec)
            return
        self._installed, self._hindrance = False, None
        self._failing.worked()
        uninstall = [self._installer.remove] if self._installer else []
        self._remove(*uninstall, self._gateway.remove, self._forwarding.remove, self._records.erase, self._kinds.erase)
        self.cleaned = True
        self._on_change()

    def _remove(self, *steps: Callable[[], None]) -> None:
        """What is not ours is named, and holds up nothing else."""
        left = []
        for step in steps:
            try:
                step()
            except UnprovenError as error:
                left.append(str(error))
        for reason in set(left).difference(self.left_alone):
            LOG.warning("%s", reason)
        self.left_alone = tuple(left)
