"""Keeps the policy table as the policies ask, and isolates a pod before it has a link."""

import logging
import threading
from collections.abc import Callable, Mapping, Set
from typing import Protocol

from kuryr_pool.daemon.errors import CniError, Code, NodeError
from kuryr_pool.daemon.filtering.chains import Part, PodFilter
from kuryr_pool.daemon.filtering.known import Known
from kuryr_pool.daemon.filtering.table import STANDS, PolicyTable
from kuryr_pool.daemon.guard.routed import pod_link
from kuryr_pool.daemon.state.attachment import Attachment
from kuryr_pool.daemon.state.port import PortState
from kuryr_pool.daemon.state.shared import LULL, NODE, SharedState
from kuryr_pool.model.addresses import IpAddress
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.peer_set import PeerSet
from kuryr_pool.policy.policies import NetworkPolicy
from kuryr_pool.runtime.queue import WorkQueue

LOG = logging.getLogger(__name__)

_UPDATE, _TIDY, _REWRITE, _WAKE = "update", "tidy", "rewrite", "wake"
_TIDY_PERIOD, _REWRITE_PERIOD = 10.0, 300.0
_ASK_AGAIN = 0.05


class PolicySource(Protocol):
    """The watches that feed the enforcer. No method waits, but the last."""

    def awaited(self, *, news: bool = False) -> str | None:
        """What must be heard before the node can tell who is isolated. `news` is a pod that no watch has shown."""

    def doubt(self) -> None:
        """The watches lag, so list the policies anew."""

    def follow(self, groups: Set[str]) -> bool:
        """Watch the PeerSets of these groups. Return whether they have been listed."""

    def pod_at(self, address: IpAddress) -> str | None:
        """Look up the pod's NAMESPACE/NAME. Raises KubeError."""


class Enforcer:
    """Any thread may call. Until it has heard all, it leaves the table as the last process left it.

    What it knows is under the shared state's lock, and the table under its own, which is taken first.
    """

    def __init__(self, state: SharedState, source: PolicySource | None, on_change: Callable[[], None]) -> None:
        """With no source, enforcement is off. `on_change` hears that a pod's isolation or our status may differ."""
        self._state = state
        self._source = source
        self._on_change = on_change
        self._known = Known()
        self._lock = threading.Lock()
        self._table = PolicyTable()
        self._began = False
        self._in_use: dict[str, set[str]] = {}  # by namespace, the chains of its pods
        self.trouble: str | None = None
        self.queue = WorkQueue("policy", self._reconcile, expected=(NodeError, OSError), backoff=(0.1, 1.0))

    def start(self) -> None:
        for key, delay in ((_UPDATE, 0), (_TIDY, _TIDY_PERIOD), (_REWRITE, _REWRITE_PERIOD)):
            self.queue.add(key, delay)

    def stop(self) -> None:
        with self._lock:
            self._table.close()

    @property
    def enforces(self) -> bool:
        return self._source is not None and self.trouble is None

    @property
    def is_removed(self) -> bool:
        return not self._table.is_installed

    # From the watches

    def policy_changed(self, old: NetworkPolicy | None, new: NetworkPolicy | None) -> None:
        with self._state.lock:
            if policy := new or old:
                self._known.policy_changed(policy, exists=new is not None)
        self.queue.add(_UPDATE)

    def peer_set_changed(self, old: PeerSet | None, new: PeerSet | None) -> None:
        with self._state.lock:
            if peer_set := new or old:
                self._known.peer_set_changed(peer_set, exists=new is not None)
        self.queue.add(_UPDATE)

    def mode_changed(self, namespace: str, *, audited: bool) -> None:
        with self._state.lock:
            self._known.mode_changed(namespace, audited=audited)
        self.queue.add(_UPDATE)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        """Call with the state's lock held. A new pod's chains are made while its ADD is on its way."""
        known = self._known
        if new and new.needs_ports:
            known.pod_seen(new)
        if not (known.has_policies and self._began):
            return
        if old and new and old.traits != new.traits:
            self.queue.add(_UPDATE)
        elif new and new.needs_ports and not old:
            chain = known.filter_of(new.key, new.namespace).chain
            self.queue.add(_UPDATE, LULL if chain is None or chain in self._in_use.get(new.namespace, ()) else 0)
        else:
            self.queue.add(_UPDATE, LULL)

    # For the sandboxes

    def doubt(self) -> None:
        if self._source:
            self._source.doubt()

    def awaited(self, *, news: bool = False) -> str | None:
        """What an ADD must wait for."""
        if self._source is None:
            return None
        awaited = self._source.awaited(news=news) or (
            None if self._began else "the peers of this node's NetworkPolicies"
        )
        if awaited:
            self.queue.add(_WAKE, _ASK_AGAIN)
        return awaited

    def admit(self, pod: Pod, attachment: Attachment) -> None:
        """Call once the sandbox holds its ports, and before it has a link. Raises CniError."""
        with self._state.lock:
            if not self._known.knows(pod.key):  # It came by another way than the watch.
                self._known.pod_seen(pod)
            if not (self._known.has_policies or self._table.is_installed or self.trouble):
                return
        with self._lock:
            with self._state.lock:
                wanted = self._known.filter_of(pod.key, pod.namespace)
            try:
                if self._table.is_ready_for(wanted.parts):
                    self._table.enter(pod_link(attachment.links[0].port_id), wanted.chain)
                else:
                    self._update()
            except (NodeError, OSError) as error:
                self.queue.add(_UPDATE)
                if wanted.chain or self._table.exists():
                    raise CniError(Code.TRY_AGAIN, f"cannot apply NetworkPolicy to pod {pod}: {error}") from None

    def isolates(self, attachment: Attachment) -> bool | None:
        """None while that is not known."""
        if self._source and not self._began:
            return None
        namespace = _namespace(attachment)
        with self._state.lock:
            chain = self._known.filter_of(attachment.pod_key, namespace).chain
            return chain is not None and namespace not in self._known.audited

    # For the others

    def refused(self) -> Mapping[str, str]:
        with self._state.lock:
            return dict(self._known.refused)

    def review(self) -> None:
        self.queue.add(_UPDATE)

    def namespaces(self) -> dict[str, bool]:
        """Those with isolated pods here, and whether each is in audit mode."""
        with self._state.lock:
            return {namespace: namespace in self._known.audited for namespace in self._in_use}

    def restore(self) -> str:
        """Put the table back if somebody has changed its rules. Return a statement that fails once it is gone again."""
        with self._lock:
            self._table.verify()
            if self._began and self._known.has_policies and not self._table.is_installed:
                try:
                    self._update()
                except (NodeError, OSError):
                    if self._in_use:  # A node that never could filter has said so, and serves its other pods.
                        raise
            return STANDS if self._table.is_installed and self._in_use else ""

    def _reconcile(self, key: str) -> None:
        if key == _WAKE:
            with self._state.lock:
                self._state.wake([NODE])
            return
        if key == _TIDY:
            self.queue.add(_TIDY, _TIDY_PERIOD)
            with self._state.lock:
                wired = (one.pod_key for one in self._state.ports.attachments.values())
                self._known.forget_ended(self._state.pods.live_keys().union(wired), self._state.clock())
        with self._lock:
            if key == _REWRITE:  # Mends what `verify` cannot see, and tries the refused again.
                self.queue.add(_REWRITE, _REWRITE_PERIOD)
                self._table.forget()
                self._refuse(dict.fromkeys(self.refused()))
            self._update(prune=True)

    def _update(self, *, prune: bool = False) -> None:
        if self._source and not self._began and (self._source.awaited() or self._state.ports.spec is None):
            self.queue.add(_UPDATE, _ASK_AGAIN)
            return
        trouble = self.trouble
        try:
            self._install(prune)
            self.trouble = None
        except (NodeError, OSError) as error:
            self._began, self.trouble = True, f"the node cannot enforce NetworkPolicy: {error}"
            raise
        finally:
            if prune or trouble != self.trouble:
                self._on_change()

    def _install(self, prune: bool) -> None:
        links, filters = self._read_wanted()
        groups = {query.group for _, one in filters for query in one.queries}
        if self._source and not self._source.follow(groups) and not self._began:
            self.queue.add(_UPDATE, _ASK_AGAIN)  # Without their peers, running pods would be cut off.
            return
        if links is None:
            self._table.remove()
        else:
            distinct = list({one.chain: one for _, one in filters}.values())
            parts = {name: part for one in distinct for name, part in one.parts.items()}
            try:
                self._table.add(parts)
            except NodeError:
                if not self._refuse_the_cause([one for _, one in filters]):
                    raise
                self._install(prune)
                return
            self._table.install({link: one.chain for link, one in links.items()}, self._elements)
            if prune:
                self._table.prune(parts)
        in_use: dict[str, set[str]] = {}
        for namespace, one in filters:
            if one.chain:
                in_use.setdefault(namespace, set()).add(one.chain)
        self._began, self._in_use = True, in_use

    def _read_wanted(self) -> tuple[dict[str, PodFilter] | None, list[tuple[str, PodFilter]]]:
        """Return each link's filter, or None if there is to be no table, and all filters with their namespaces."""
        state, known = self._state, self._known
        with state.lock:
            pods = {}
            for local in state.ports.by_id.values():
                if local.holder and local.link and local.link.routed:
                    pods[local.id] = local.holder.pod_key, _namespace(local.holder)
                elif local.state in (PortState.UNCHECKED, PortState.OCCUPIED):  # Its sandbox may have no record.
                    running = [pod for pod in state.pods.claimants(local.id) if pod.addresses]
                    if len(running) == 1:
                        pods[local.id] = running[0].key, running[0].namespace
            draining = state.ports.spec is not None and state.ports.spec.draining
            if not known.has_policies or (draining and not pods):
                return None, []
            links = {pod_link(port_id): (pod[1], known.filter_of(*pod)) for port_id, pod in pods.items()}
            return {link: one for link, (_, one) in links.items()}, [*links.values(), *known.filters()]

    def _elements(self, part: Part) -> frozenset[bytes]:
        with self._state.lock:
            return self._known.elements(part)

    def _refuse_the_cause(self, filters: list[PodFilter]) -> bool:
        """Add each policy alone, so that one which the kernel will not take holds up no other."""
        was_installed = self._table.is_installed
        self._table.verify()
        if was_installed and not self._table.is_installed:  # A flush is the cause.
            return True
        self._table.probe()
        causes = {}
        for key, parts in {(key, *parts): parts for one in filters for key, parts in one.of_policies.items()}.items():
            try:
                self._table.add(parts)
            except NodeError as error:
                LOG.warning("NetworkPolicy %s allows nothing, as it cannot be installed: %s", key[0], error)
                causes[key[0]] = str(error)
        self._refuse(causes)
        return bool(causes)

    def _refuse(self, causes: Mapping[str, str | None]) -> None:
        with self._state.lock:
            for key, cause in causes.items():
                self._known.was_refused(key, cause)


def _namespace(attachment: Attachment) -> str:
    return attachment.pod_name.partition("/")[0]
