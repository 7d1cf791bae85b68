"""What is due to a pod: the answers of all the drivers, put together."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterable

from kuryr_pool.config.settings import Settings
from kuryr_pool.drivers.combinations import Combinations
from kuryr_pool.drivers.contracts import Context, PodSecurityGroupsDriver
from kuryr_pool.drivers.pod_groups import choosable_groups, groups_of_pod
from kuryr_pool.drivers.selection import Choice
from kuryr_pool.drivers.subnets import made_subnets
from kuryr_pool.drivers.teams import groups_of, project_of
from kuryr_pool.model.attachments import MAIN_INTERFACE, Interface
from kuryr_pool.model.choices import GROUPS_ANNOTATION
from kuryr_pool.model.cluster import Namespace, Pod
from kuryr_pool.model.near_misses import meant_by
from kuryr_pool.model.port import Profile
from kuryr_pool.model.trouble import NotYetError, TroubleError
from kuryr_pool.teams.directory import Team


def default_profile(settings: Settings) -> Profile:
    defaults = settings.neutron_defaults
    return Profile(defaults.project, defaults.pod_security_groups, defaults.subnets)


@dataclasses.dataclass(frozen=True)
class PossibleProfiles:
    """A profile may be possible for both kinds of interface."""

    main: frozenset[Profile]
    extra: frozenset[Profile]
    combinations: Combinations  # those that only some pods choose
    extra_subnets: frozenset[tuple[str, ...]]

    @property
    def all(self) -> frozenset[Profile]:
        return self.main | self.extra

    @property
    def only_for_extras(self) -> frozenset[Profile]:
        return self.extra - self.main

    def include(self, profile: Profile, direct: bool) -> bool:
        if profile in (self.extra if direct else self.main):
            return True
        return (not direct or profile.subnets in self.extra_subnets) and bool(self.combinations.users(profile, direct))

    def like(self, profile: Profile, direct: bool) -> set[Profile]:
        """Return those that differ from it at most in their subnets."""
        chosen = self.combinations.subnets(profile)
        subnets = self.extra_subnets if direct and chosen else chosen
        found = {dataclasses.replace(profile, subnets=one) for one in subnets}
        alike = (profile.project, profile.security_groups)
        return found | {
            one for one in (self.extra if direct else self.main) if (one.project, one.security_groups) == alike
        }


class Profiles:
    def __init__(self, choice: Choice, context: Context) -> None:
        self.default = default_profile(context.settings)
        self._project = choice.project(context)
        self._security_groups = choice.security_groups(context)
        self._by_pod = self._security_groups if isinstance(self._security_groups, PodSecurityGroupsDriver) else None
        self._subnets = choice.subnets(context)
        self._multi_vifs = [driver(context) for driver in choice.multi_vifs]
        self._context = context
        self._owners = context.owners
        self._prefix = context.settings.kubernetes.additional_ifname_prefix

    def main_profile(self, namespace: Namespace) -> Profile:
        """Raises TroubleError or NotYetError."""
        return self._main(namespace, self._context.teams.team_of(namespace), self._security_groups.security_groups)

    def network_profiles(self, namespace: Namespace) -> tuple[str, ...]:
        """Name those that select it."""
        return tuple(one.name for one in self._context.teams.selecting(namespace))

    def possible_main_profile(self, namespace: Namespace) -> Profile:
        """What is due, or may be once a doubt has cleared. Raises TroubleError or NotYetError."""
        team = self._context.teams.team_of(namespace, lenient=True)
        return self._main(namespace, team, self._security_groups.possible_security_groups)

    def _main(
        self, namespace: Namespace, team: Team | None, groups_by_driver: Callable[[Namespace], tuple[str, ...]]
    ) -> Profile:
        groups = (team and groups_of(team, namespace, self.default.security_groups)) or groups_by_driver(namespace)
        if not groups:
            # Given none, Neutron might choose for us.
            raise TroubleError("InvalidSecurityGroups", f"No security group is due to namespace {namespace.name}")
        project = (team and project_of(team, namespace, self.default.project)) or self._project.project(namespace)
        if team and team.ids.subnet_pool:
            return Profile(project, groups, made_subnets(self._context, namespace, team.ids.subnet_pool))
        return Profile(project, groups, (team and team.ids.subnets) or self._subnets.subnets(namespace))

    @property
    def driver_sees_pods(self) -> bool:
        return self._by_pod is not None

    def has_own_groups(self, pod: Pod) -> bool:
        """Whether they may be others than its namespace's."""
        return self.driver_sees_pods or GROUPS_ANNOTATION in pod.choices

    def pod_profile(self, pod: Pod, namespace: Namespace, lenient: bool = False) -> Profile:
        """For its main interface. `lenient` is as in `possible_main_profile`. Raises TroubleError or NotYetError."""
        main = self.possible_main_profile(namespace) if lenient else self.main_profile(namespace)
        if not self.has_own_groups(pod):
            return main
        team, groups = self._context.teams.team_of(namespace, lenient), main.security_groups
        if GROUPS_ANNOTATION in pod.choices:
            groups = tuple(groups_of_pod(pod.choices[GROUPS_ANNOTATION], team, groups))
        elif driver := self._pod_driver(namespace, team):
            groups = driver.pod_security_groups(pod, namespace)
        if not groups:
            raise TroubleError("InvalidSecurityGroups", f"No security group is due to pod {pod}")
        return dataclasses.replace(main, security_groups=groups)

    def widest_profile(self, namespace: Namespace, main: Profile) -> Profile | None:
        """The namespace's profile, with every group that its pods could be in. None if they have no choice."""
        groups = set()
        with contextlib.suppress(TroubleError, NotYetError):
            if team := self._context.teams.team_of(namespace, lenient=True):
                groups = choosable_groups(team, main.security_groups)
            if driver := self._pod_driver(namespace, team):
                groups.update(main.security_groups, driver.possible_pod_security_groups(namespace))
        return dataclasses.replace(main, security_groups=tuple(groups)) if len(groups) > 1 else None

    def _pod_driver(self, namespace: Namespace, team: Team | None) -> PodSecurityGroupsDriver | None:
        """A NetworkProfile's groups win over a driver's."""
        if self._by_pod and team and groups_of(team, namespace, self.default.security_groups):
            return None
        return self._by_pod

    def verified_main_profile(self, namespace: Namespace) -> Profile:
        """For a caller that may wait for Neutron. Raises TroubleError or NotYetError."""
        with contextlib.suppress(NotYetError):
            return self.main_profile(namespace)
        self._owners.look_up_now()
        return self.main_profile(namespace)

    def interfaces(self, pod: Pod, namespace: Namespace, vif_driver: str) -> list[Interface]:
        """Return the pod's interfaces, the main one first. Raises TroubleError or NotYetError."""
        for key in () if pod.addresses else pod.stray_annotations:
            if meant := meant_by(key):
                raise TroubleError("MisspeltAnnotation", f"The pod has the annotation {key}: did you mean {meant}?")
        main = self.pod_profile(pod, namespace)
        extras = [extra for driver in self._multi_vifs for extra in driver.extra_interfaces(pod, main, vif_driver)]
        taken = [MAIN_INTERFACE, *(extra.name for extra in extras if extra.name)]
        if len(set(taken)) < len(taken):
            raise TroubleError("InvalidNetworks", f"Two interfaces would have one name: {', '.join(taken)}")
        free_names = (name for number in itertools.count(1) if (name := f"{self._prefix}{number}") not in taken)
        named = [extra if extra.name else dataclasses.replace(extra, name=next(free_names)) for extra in extras]
        return [Interface(MAIN_INTERFACE, main), *named]

    def possible_profiles(self, namespaces: Iterable[Namespace]) -> PossibleProfiles:
        """Return every profile that some pod could now ask for, and those whose owner is still being looked up."""
        mains, widest = set(), []
        for namespace in namespaces:
            with contextlib.suppress(TroubleError, NotYetError):
                mains.add(main := self.possible_main_profile(namespace))
                if found := self.widest_profile(namespace, main):
                    widest.append((found, namespace.name))
        others = [subnets for driver in self._multi_vifs for subnets in driver.possible_subnets()]
        extras = (dataclasses.replace(main, subnets=subnets) for main in mains for subnets in others)
        extra_subnets = frozenset(tuple(sorted(set(subnets))) for subnets in others)
        return PossibleProfiles(frozenset(mains), frozenset(extras), Combinations.of(widest), extra_subnets)

    def verified_profiles(self, namespaces: Collection[Namespace]) -> PossibleProfiles:
        """The possible profiles, after asking Neutron about any owner that is not known. Raises TroubleError."""
        self.possible_profiles(namespaces)  # this orders the look-ups
        self._owners.look_up_now()
        return self.possible_profiles(namespaces)
