"""Which profile a namespace has, and what that comes to. A pod's way leads through here, so nothing waits."""

import threading
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

from kuryr_pool.model.cluster import Namespace
from kuryr_pool.model.trouble import NotYetError, TroubleError
from kuryr_pool.policy.selectors import matches
from kuryr_pool.teams.profile import NetworkProfile, Resolved

K = TypeVar("K")
_Label = tuple[str, str] | None


@dataclass(frozen=True)
class Team:
    """A profile that can be served."""

    name: str
    ids: Resolved
    prefix_length: int | None


@dataclass(frozen=True)
class Outcome:
    """What came of looking a profile's names up."""

    wish: str
    resolved: Resolved | None = None
    trouble: TroubleError | None = None  # why nothing is resolved
    unrouted: TroubleError | None = None  # its pods start, but may not reach the others
    hearsay: bool = False  # an earlier leader's word

    @property
    def lack(self) -> TroubleError | None:
        """It holds up only the pods that ask for what is gone."""
        if self.resolved and (words := self.resolved.deleted_subnets):
            message = f"The subnet {words[0]!r:.80} was deleted: take it out of subnets. Pods start on the others"
            return TroubleError("SubnetNotFound", message)
        if not (self.resolved and (deleted := self.resolved.deleted_security_groups)):
            return None
        word = next(word for word, group in self.resolved.allowed_security_groups.items() if group in deleted)
        message = (
            f"The security group {word!r:.80} was deleted: make it again, or take it out of allowed.securityGroups"
        )
        return TroubleError("SecurityGroupNotFound", message)


class Directory:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._profiles: dict[str, NetworkProfile] = {}
        self._by_label: dict[_Label, set[str]] = defaultdict(set)
        self._outcomes: dict[str, Outcome] = {}
        self._last_resolved: dict[str, Resolved] = {}  # outlasts a change that cannot be served
        self._by_id: dict[str, set[str]] = defaultdict(set)

    def put(self, profile: NetworkProfile) -> None:
        """The first time, an earlier leader's word is taken for its ids."""
        with self._lock:
            before = self._profiles.get(profile.name)
            if before and before.uid != profile.uid:
                self._remove(before)
            elif before:
                self._unlist(self._by_label, _labels_of(before), before.name)
            self._profiles[profile.name] = profile
            for label in _labels_of(profile):
                self._by_label[label].add(profile.name)
            if (stored := profile.status.resolved) and (before is None or before.uid != profile.uid):
                self._keep(profile.name, Outcome(stored.of, stored, hearsay=True))
                if profile.status.was_refused:
                    del self._outcomes[profile.name]

    def remove(self, profile: NetworkProfile) -> None:
        with self._lock:
            self._remove(profile)

    def looked_up(self, profile: NetworkProfile, outcome: Outcome) -> None:
        with self._lock:
            if (now := self._profiles.get(profile.name)) and now.uid == profile.uid:
                self._keep(profile.name, outcome)

    def get(self, name: str) -> NetworkProfile | None:
        return self._profiles.get(name)

    def profiles(self) -> list[NetworkProfile]:
        return list(self._profiles.values())

    def outcome(self, profile: NetworkProfile) -> Outcome | None:
        """None until the profile has been looked up as it is now."""
        outcome = self._outcomes.get(profile.name)
        if profile.spec is None:
            return Outcome("", trouble=TroubleError("InvalidProfile", profile.fault))
        return outcome if outcome and outcome.wish == profile.wish else None

    def last_resolved(self) -> dict[str, Resolved]:
        return self._last_resolved.copy()

    def selecting(self, namespace: Namespace) -> list[NetworkProfile]:
        with self._lock:
            names = {name for label in (None, *namespace.labels) for name in self._by_label.get(label, ())}
            candidates = [self._profiles[name] for name in sorted(names)]
        return [one for one in candidates if one.selector is not None and matches(one.selector, namespace.labels)]

    def team_of(self, namespace: Namespace, lenient: bool = False) -> Team | None:
        """None for a namespace that kuryr.conf serves. Raises TroubleError or NotYetError.

        If `lenient`, a profile whose change cannot be served counts as it last was, so that its pools stay.
        """
        found = self.selecting(namespace)
        if not found:
            return None
        if len(found) > 1:
            raise conflict(namespace.name, [one.name for one in found])
        (profile,) = found
        outcome = self.outcome(profile)
        resolved = self._last_resolved.get(profile.name) if lenient else outcome and outcome.resolved
        if resolved:
            return Team(profile.name, resolved, profile.spec.prefix_length if profile.spec else None)
        if outcome and outcome.trouble:
            raise TroubleError(outcome.trouble.reason, f"NetworkProfile {profile.name}: {outcome.trouble}")
        raise NotYetError(f"NetworkProfile {profile.name} is being looked up")

    def is_a_teams(self, resource: str) -> bool:
        """Whether a profile gives or allows this project, group or subnet."""
        return resource in self._by_id

    def _keep(self, name: str, outcome: Outcome) -> None:
        self._outcomes[name] = outcome
        if resolved := outcome.resolved:
            if before := self._last_resolved.get(name):
                self._unlist(self._by_id, before.ids - resolved.ids, name)
            self._last_resolved[name] = resolved
            for resource in resolved.ids:
                self._by_id[resource].add(name)

    def _remove(self, profile: NetworkProfile) -> None:
        self._profiles.pop(profile.name, None)
        self._outcomes.pop(profile.name, None)
        self._unlist(self._by_label, _labels_of(profile), profile.name)
        if resolved := self._last_resolved.pop(profile.name, None):
            self._unlist(self._by_id, resolved.ids, profile.name)

    @staticmethod
    def _unlist(index: dict[K, set[str]], keys: Iterable[K], name: str) -> None:
        for key in keys:
            index[key].discard(name)
            if not index[key]:
                del index[key]


def conflict(namespace: str, profiles: list[str]) -> TroubleError:
    message = f"The NetworkProfiles {' and '.join(profiles[:5])} select namespace {namespace}: make it only one"
    return TroubleError("ProfileConflict", message)


def _labels_of(profile: NetworkProfile) -> list[_Label]:
    """A namespace that it selects has one of these. None stands for any namespace."""
    demanded = next((one for one in profile.selector or () if one.values and not one.negated), None)
    return [(demanded.key, value) for value in demanded.values] if demanded else [None]
