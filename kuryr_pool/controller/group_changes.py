"""Tell of a pod that asks for other security groups than its ports are in. A port is never regrouped."""

from collections.abc import Iterable

from kuryr_pool.drivers.profiles import Profiles
from kuryr_pool.model.choices import GROUPS_ANNOTATION
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.trouble import NotYetError, TroubleError
from kuryr_pool.pools.dependencies import BY_NAMESPACE, Dependencies
from kuryr_pool.pools.record import State

_ASK_AGAIN = 5.0


class GroupChanges:
    def __init__(self, deps: Dependencies, profiles: Profiles) -> None:
        self._deps = deps
        self._profiles = profiles
        self._edited: set[str] = set()  # the keys of the pods whose annotation has been seen to change
        self.queue = deps.queue("group-changes", self._check)
        deps.pods.subscribe(self._on_pod)

    def recover(self) -> None:
        """An annotation may have been removed while nobody led."""
        for book in self._deps.ledger.read_all():
            for key in filter(book.cluster.network_profiles.was_chosen, book.pools):
                for record in book.in_state(State.HELD, pool=key):
                    self.queue.add(record.holders[0])

    def reconsider(self, namespaces: Iterable[str]) -> None:
        """What their pods may choose has changed."""
        for pod in (pod for name in namespaces for pod in self._deps.pods.by(BY_NAMESPACE, name)):
            if pod.vifs and self._profiles.has_own_groups(pod):
                self.queue.add(pod.key)

    def trouble(self, pod: Pod) -> TroubleError | None:
        """Raises NotYetError. A pod that never chose is not told of its namespace's changes."""
        deps, namespace = self._deps, self._deps.namespaces.get(pod.namespace)
        if not (namespace and pod.vifs and pod.needs_ports):
            return None
        with deps.ledger.read(str(pod.node)) as book:
            record = book.records.get(pod.port_ids[0])
        if record is None:
            return None
        chose = pod.key in self._edited or deps.ledger.cluster.network_profiles.was_chosen(record.pool)
        if not (chose or self._profiles.has_own_groups(pod)):
            return None
        has = record.pool.profile.security_groups
        stays = f"A pod keeps the groups that it began with ({', '.join(has)})"
        try:
            due = self._profiles.pod_profile(pod, namespace, lenient=True).security_groups
        except TroubleError as refusal:
            return TroubleError("SecurityGroupsChanged", f"{stays}. Before you recreate it, mend this: {refusal}")
        if due == has:
            return None
        return TroubleError("SecurityGroupsChanged", f"{stays}: recreate it to put it in {', '.join(due)}")

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new is None:
            self._edited.discard(old.key if old else "")
            return
        edited = old and old.choices.get(GROUPS_ANNOTATION) != new.choices.get(GROUPS_ANNOTATION)
        if edited:
            self._edited.add(new.key)
        news = edited or old is None or (old.vifs, old.labels) != (new.vifs, new.labels)
        if news and new.vifs and (new.key in self._edited or self._profiles.has_own_groups(new)):
            self.queue.add(new.key)

    def _check(self, key: str) -> None:
        try:
            if (pod := self._deps.pods.get(key)) and (trouble := self.trouble(pod)):
                self._deps.events.warn(pod, trouble)
        except NotYetError:
            self.queue.add(key, _ASK_AGAIN)
