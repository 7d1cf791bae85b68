"""Which security groups a pod's ports are in."""

from kuryr_pool.drivers.contracts import SecurityGroupsDriver
from kuryr_pool.model import API_GROUP
from kuryr_pool.model.cluster import Namespace
from kuryr_pool.model.reading import FormatError, neutron_id
from kuryr_pool.model.trouble import TroubleError

GROUPS_ANNOTATION = f"{API_GROUP}/security-groups"
_MAX_GROUPS = 32


class DefaultGroups(SecurityGroupsDriver):
    def security_groups(self, namespace: Namespace) -> tuple[str, ...]:
        return self.context.settings.neutron_defaults.pod_security_groups


class AnnotatedGroups(DefaultGroups):
    """An annotation that is there but wrong never means the default groups, which may be more open."""

    def security_groups(self, namespace: Namespace) -> tuple[str, ...]:
        if GROUPS_ANNOTATION not in namespace.annotations:
            return super().security_groups(namespace)
        where = f"{GROUPS_ANNOTATION} of namespace {namespace.name}"
        words = namespace.annotations[GROUPS_ANNOTATION].lower().replace(",", " ").split()
        try:
            if not 1 <= len(words) <= _MAX_GROUPS:
                raise FormatError(f"it lists {len(words)}")
            groups = tuple(map(neutron_id, words))
        except FormatError as error:
            message = f"{where} must list 1 to {_MAX_GROUPS} security groups' ids, but {error}"
            raise TroubleError("InvalidSecurityGroups", message) from None
        allowed = self.context.settings.namespace_annotations.allowed_security_groups
        if allowed and (forbidden := sorted(set(groups) - set(allowed))):
            raise TroubleError(
                "SecurityGroupNotAllowed",
                f"{where} names {forbidden[0]}, which is not in [namespace_annotations] allowed_security_groups",
            )
        return groups
