"""Keep each NetworkProfile's status true, and tell the pools which profile's sizes hold for them."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime

import msgspec

from kuryr_pool.drivers.profiles import Profiles
from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeError
from kuryr_pool.kube.informer import Informer
from kuryr_pool.kube.writer import Unchanged
from kuryr_pool.model.cluster import Namespace, Pod
from kuryr_pool.model.port import Profile
from kuryr_pool.model.trouble import NotYetError, TroubleError
from kuryr_pool.pools.dependencies import BY_NAMESPACE, Dependencies
from kuryr_pool.pools.network_profiles import NetworkProfiles
from kuryr_pool.teams.directory import Directory, Outcome, conflict
from kuryr_pool.teams.profile import READY, ROUTED, Condition, NetworkProfile, ProfileStatus

_ALL = ""  # the key under which the namespaces are sorted, beside the profiles' names
_GATHER, _COUNT_EVERY = 0.02, 15.0
# Sorting, and what follows it, walks all namespaces and nodes. So the pause between two grows with them.
_PAUSE_FOR_EACH, _LONGEST_PAUSE = 0.002, 5.0


class ProfileStatuses:
    def __init__(
        self,
        deps: Dependencies,
        stored: Informer[NetworkProfile],
        directory: Directory,
        profiles: Profiles,
        on_sorted: Callable[[set[str]], None],
    ) -> None:
        """`on_sorted` gets the namespaces whose pods have other groups to choose from than before."""
        self._deps = deps
        self._directory = directory
        self._profiles = profiles
        self._on_sorted = on_sorted
        self._selected: Mapping[str, Sequence[str]] = {}  # namespaces, by profile
        self._conflicts: Mapping[str, TroubleError] = {}  # one of each profile that has any
        self._due: Mapping[str, Profile] = {}  # by namespace
        self._widest: Mapping[str, Profile] = {}  # the same, with all the groups that its pods may choose
        self._told: Mapping[str, object] = {}  # what each status was last planned for
        self._rested = -math.inf
        self.queue = deps.queue("profile-status", self._reconcile, workers=2)
        deps.namespaces.subscribe(lambda *_: self.review())
        deps.pods.subscribe(self._on_pod)
        stored.subscribe(lambda _, new: self.queue.add(new.name, _GATHER) if new else None)

    def review(self) -> None:
        if self._told or self._is_needed:
            self.queue.add(_ALL, max(_GATHER, self._rested - self._deps.ledger.clock()))

    @property
    def _is_needed(self) -> bool:
        """After the last profile too, or the pools that its pods chose would be filled like any other."""
        return bool(self._due or self._profiles.driver_sees_pods or self._directory.profiles())

    def troubles(self) -> dict[str, TroubleError | None]:
        """Of each profile."""
        found = {}
        for profile in self._directory.profiles():
            outcome = self._directory.outcome(profile) or Outcome(profile.wish)
            found[profile.name] = self._fault(profile, outcome) or outcome.unrouted
        return found

    def _fault(self, profile: NetworkProfile, outcome: Outcome) -> TroubleError | None:
        return outcome.trouble or self._conflicts.get(profile.name) or outcome.lack

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        name = pod and self._deps.ledger.cluster.network_profiles.of_namespace.get(pod.namespace)
        if name and (old and (old.vifs, old.choices, old.labels)) != (new and (new.vifs, new.choices, new.labels)):
            self.queue.add(name, _COUNT_EVERY)

    def _reconcile(self, key: str) -> None:
        if key == _ALL:
            self.sort_namespaces()
        elif profile := self._directory.get(key):
            self._write(profile)

    def sort_namespaces(self) -> None:
        selected: dict[str, list[str]] = defaultdict(list)
        conflicts: dict[str, TroubleError] = {}
        of_namespace, due, widest = {}, {}, {}
        namespaces = sorted(self._deps.namespaces.values(), key=lambda one: one.name)
        walked = len(namespaces) + len(self._deps.ledger.nodes())
        self._rested = self._deps.ledger.clock() + min(_PAUSE_FOR_EACH * walked, _LONGEST_PAUSE)
        for namespace in namespaces if self._is_needed else ():
            names = [one.name for one in self._directory.selecting(namespace)]
            for name in names:
                selected[name].append(namespace.name)
            if len(names) > 1:
                conflicts |= dict.fromkeys(names, conflict(namespace.name, names))
            elif names:
                of_namespace[namespace.name] = names[0]
            if found := self._due_to(namespace):
                due[namespace.name] = found
                if choice := self._profiles.widest_profile(namespace, found):
                    widest[namespace.name] = choice
        before, now = {**self._due, **self._widest}, due | widest
        changed = {name for name in before.keys() | now.keys() if before.get(name) != now.get(name)}
        self._selected, self._conflicts, self._due, self._widest = selected, conflicts, due, widest
        last = self._deps.ledger.cluster.network_profiles.sizes  # They outlast a spec that cannot be read.
        sizes = {
            one.name: one.spec.pool if one.spec else last[one.name]
            for one in self._directory.profiles()
            if one.spec or one.name in last
        }
        in_use = {one.name: due[one.name] for one in namespaces if one.runs_pods and one.name in due}
        default_min = self._deps.ledger.cluster.settings.ports_pool_min
        self._deps.ledger.profiles_sorted(NetworkProfiles.of(of_namespace, in_use, widest, sizes, default_min))
        told = {
            one.name: (
                [(name, due.get(name)) for name in selected[one.name]],
                str(conflicts.get(one.name)),
                self._directory.outcome(one),
            )
            for one in self._directory.profiles()
        }
        for name in (name for name in told if told[name] != self._told.get(name)):
            self.queue.add(name)
        self._told = told
        self._on_sorted(changed)

    def _due_to(self, namespace: Namespace) -> Profile | None:
        with contextlib.suppress(TroubleError, NotYetError):
            return self._profiles.possible_main_profile(namespace)
        return None

    def _write(self, profile: NetworkProfile) -> None:
        outcome = self._directory.outcome(profile)
        if outcome is None or profile.name not in self._told:
            return
        conditions = [self._condition(profile, READY, self._fault(profile, outcome))]
        if outcome.hearsay:
            conditions += [one for one in profile.status.conditions if one.type == ROUTED]
        elif outcome.resolved and outcome.resolved.subnets:
            conditions.append(self._condition(profile, ROUTED, outcome.unrouted))
        namespaces = self._selected.get(profile.name, ())
        resolved = self._directory.last_resolved().get(profile.name)
        status = ProfileStatus(
            tuple(conditions), len(namespaces), sum(map(self._outdated, namespaces)), resolved, profile.written_selector
        )
        if status == profile.status:
            return
        document = {key: value for key, value in msgspec.to_builtins(status).items() if value is not None}
        path = f"{paths.named(paths.NETWORK_PROFILES, profile.name)}/status"
        try:
            self._deps.writer.patch(
                path, [{"op": "add", "path": "/status", "value": document}], Unchanged(profile.uid, profile.version)
            )
        except KubeError as error:
            if not error.outdated:  # The watch brings the newer one.
                raise

    def _condition(self, profile: NetworkProfile, kind: str, trouble: TroubleError | None) -> Condition:
        status = str(trouble is None)
        before = next((one for one in profile.status.conditions if (one.type, one.status) == (kind, status)), None)
        now = datetime.fromtimestamp(self._deps.wall_clock(), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        reason, message = (trouble.reason, str(trouble)) if trouble else (kind, "")
        return Condition(
            kind, status, reason, message, before.last_transition_time if before else now, profile.generation
        )

    def _outdated(self, namespace: str) -> int:
        due, count = self._due.get(namespace), 0
        if due is None:
            return 0
        for pod in self._deps.pods.by(BY_NAMESPACE, namespace):
            if pod.needs_ports and pod.vifs and self._deps.ledger.has(str(pod.node)):
                with self._deps.ledger.read(str(pod.node)) as book:
                    record = book.records.get(pod.port_ids[0])
                own = self._due_to_pod(pod, due)
                count += record is not None and not (own and self._deps.cloud.subnets.fits(record.own_profile, own))
        return count

    def _due_to_pod(self, pod: Pod, of_namespace: Profile | None) -> Profile | None:
        if not (self._profiles.has_own_groups(pod) and (namespace := self._deps.namespaces.get(pod.namespace))):
            return of_namespace
        with contextlib.suppress(TroubleError, NotYetError):
            return self._profiles.pod_profile(pod, namespace, lenient=True)
        return None
