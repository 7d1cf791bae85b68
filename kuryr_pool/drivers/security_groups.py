"""Which security groups a pod's ports are in."""

from kuryr_pool.config.controller import ANY
from kuryr_pool.drivers.contracts import SecurityGroupsDriver
from kuryr_pool.drivers.owners import Kind, Verdict
from kuryr_pool.model.choices import GROUPS_ANNOTATION
from kuryr_pool.model.cluster import Namespace
from kuryr_pool.model.reading import FormatError, neutron_id
from kuryr_pool.model.spelling import misspelling
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.ownership import Ownership
from kuryr_pool.teams.profile import MOST_GROUPS


def chosen_groups(namespace: Namespace) -> list[str]:
    """Empty if it chooses none. Raises TroubleError."""
    if GROUPS_ANNOTATION not in namespace.annotations:
        if wrong := misspelling(GROUPS_ANNOTATION, namespace.annotations):
            message = f"Namespace {namespace.name} has the annotation {wrong}: did you mean {GROUPS_ANNOTATION}?"
            raise TroubleError("InvalidSecurityGroups", message)
        return []
    words = namespace.annotations[GROUPS_ANNOTATION].lower().replace(",", " ").split()
    if not 1 <= len(words) <= MOST_GROUPS:
        where = f"{GROUPS_ANNOTATION} of namespace {namespace.name}"
        message = f"{where} must list 1 to {MOST_GROUPS} security groups' ids, but it lists {len(words)}"
        raise TroubleError("InvalidSecurityGroups", message)
    return words


class DefaultGroups(SecurityGroupsDriver):
    @classmethod
    def is_same_for_all(cls) -> bool:
        return cls is DefaultGroups

    def security_groups(self, namespace: Namespace) -> tuple[str, ...]:
        return self.context.settings.neutron_defaults.pod_security_groups


class AnnotatedGroups(DefaultGroups):
    """An annotation that is there but wrong never means the default groups, which may be more open."""

    def security_groups(self, namespace: Namespace) -> tuple[str, ...]:
        verdicts = self._unopposed(namespace, for_pod=True)
        if doubt := next((verdict.doubt for verdict in verdicts.values() if verdict.doubt), None):
            raise doubt
        return tuple(verdicts)

    def possible_security_groups(self, namespace: Namespace) -> tuple[str, ...]:
        return tuple(self._unopposed(namespace, for_pod=False))

    def _unopposed(self, namespace: Namespace, for_pod: bool) -> dict[str, Verdict]:
        """Raises TroubleError unless each group is allowed, or may yet be."""
        if not (words := chosen_groups(namespace)):
            return dict.fromkeys(super().security_groups(namespace), Verdict())
        where = f"{GROUPS_ANNOTATION} of namespace {namespace.name}"
        try:
            groups = tuple(map(neutron_id, words))
        except FormatError as error:
            message = f"{where} must list 1 to {MOST_GROUPS} security groups' ids, but {error}"
            raise TroubleError("InvalidSecurityGroups", message) from None
        verdicts = {group: self._judge(group, for_pod) for group in groups}
        for group, verdict in verdicts.items():
            if self.context.teams.is_a_teams(group) and group not in super().security_groups(namespace):
                message = f"{where} names {group}, which is for a NetworkProfile's namespaces"
                raise TroubleError("SecurityGroupNotAllowed", message)
            if verdict.objection:
                raise TroubleError(
                    "SecurityGroupNotAllowed",
                    f"{where} names {group}, which {verdict.objection}: choose another, or have it added to "
                    "[namespace_annotations] allowed_security_groups",
                )
        return verdicts

    def _judge(self, group: str, for_pod: bool) -> Verdict:
        settings = self.context.settings
        if allowed := settings.namespace_annotations.allowed_security_groups:
            return Verdict(None if group in allowed or ANY in allowed else "is not allowed")
        if group in settings.neutron_defaults.pod_security_groups:
            return Verdict()
        return self.context.owners.judge(Kind.GROUP, group, settings.neutron_defaults.project, _objection_to, for_pod)


def _objection_to(group: Ownership) -> str | None:
    return "is the gateways' own" if group.made_by_a_cluster else None
