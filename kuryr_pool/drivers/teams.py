"""What is due to a namespace that a NetworkProfile selects. Only the profile says what it may choose."""

from collections.abc import Collection, Mapping

from kuryr_pool.drivers.projects import PROJECT_ANNOTATION, chosen_project
from kuryr_pool.drivers.security_groups import chosen_groups
from kuryr_pool.model.choices import GROUPS_ANNOTATION
from kuryr_pool.model.cluster import Namespace
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.teams.directory import Team


def project_of(team: Team, namespace: Namespace, default: str) -> str | None:
    """None leaves it to the driver. Raises TroubleError."""
    if not (word := chosen_project(namespace)):
        return team.ids.project
    if found := _among(word, team.ids.allowed_projects, [team.ids.project or default]):
        return found
    raise TroubleError("ProjectNotAllowed", _refusal(team, namespace, PROJECT_ANNOTATION, word, "projects"))


def groups_of(team: Team, namespace: Namespace, default: Collection[str]) -> tuple[str, ...]:
    """None at all leaves them to the driver. Raises TroubleError."""
    own, chosen = team.ids.security_groups, []
    for word in chosen_groups(namespace):
        if not (found := _among(word, team.ids.allowed_security_groups, own or default)):
            message = _refusal(team, namespace, GROUPS_ANNOTATION, word, "securityGroups")
            raise TroubleError("SecurityGroupNotAllowed", message)
        chosen.append(found)
    return tuple(chosen) or own


def _among(word: str, allowed: Mapping[str, str], own: Collection[str]) -> str | None:
    return word if word in own or word in allowed.values() else allowed.get(word)


def _refusal(team: Team, namespace: Namespace, annotation: str, word: str, field: str) -> str:
    return (
        f"{annotation} of namespace {namespace.name} names {word!r:.80}, which is not in allowed.{field} of "
        f"NetworkProfile {team.name}"
    )
