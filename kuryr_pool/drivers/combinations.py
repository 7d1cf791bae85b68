"""The combinations of security groups that pods may choose. They are too many to list, but one can be looked up."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from kuryr_pool.model.port import Profile

_Offer = tuple[str, frozenset[str]]  # a project, and all the groups to choose from


@dataclass(frozen=True)
class Combinations:
    _users: dict[_Offer, dict[tuple[str, ...], set[str]]] = field(default_factory=dict)  # and then by subnets
    _with_group: dict[str, list[_Offer]] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, widest: Iterable[tuple[Profile, str]]) -> "Combinations":
        """Each profile has all the groups that its user, a namespace or a NetworkProfile, may choose from."""
        made = cls()
        for profile, user in widest:
            offer = (profile.project, frozenset(profile.security_groups))
            for group in () if offer in made._users else profile.security_groups:
                made._with_group.setdefault(group, []).append(offer)
            made._users.setdefault(offer, {}).setdefault(profile.subnets, set()).add(user)
        return made

    def users(self, profile: Profile, direct: bool = False) -> set[str]:
        """Who may choose it. An extra interface has the main one's project and groups, and any subnets."""
        found: set[str] = set()
        for by_subnets in self._offering(profile):
            found.update(*(by_subnets.values() if direct else [by_subnets.get(profile.subnets, ())]))
        return found

    def subnets(self, profile: Profile) -> set[tuple[str, ...]]:
        """Those of the main interfaces that may have its project and groups."""
        return {subnets for by_subnets in self._offering(profile) for subnets in by_subnets}

    def _offering(self, profile: Profile) -> Iterator[dict[tuple[str, ...], set[str]]]:
        offers = min((self._with_group.get(group, []) for group in profile.security_groups), key=len, default=[])
        for project, groups in offers:
            if project == profile.project and groups.issuperset(profile.security_groups):
                yield self._users[project, groups]
