"""The security groups that a pod chooses for itself. Only its namespace's NetworkProfile says which it may."""

import re
from collections.abc import Collection, Iterator

from kuryr_pool.model.choices import GROUPS_ANNOTATION
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.teams.directory import Team
from kuryr_pool.teams.profile import MOST_GROUPS

_WRAPPING = " \t\r\n\"'[]"  # as in a JSON or YAML list


def choosable_groups(team: Team, of_namespace: Collection[str]) -> set[str]:
    return {*team.ids.allowed_security_groups.values(), *team.ids.security_groups, *of_namespace}


def groups_of_pod(text: str, team: Team | None, of_namespace: Collection[str]) -> set[str]:
    """Return the ids of one or more groups, given the pod's annotation. Raises TroubleError."""
    if team is None:
        message = f"{GROUPS_ANNOTATION} is {text!r:.80}, but no NetworkProfile selects the pod's namespace"
        raise TroubleError("SecurityGroupNotAllowed", f"{message}: it needs one with allowed.securityGroups")
    choosable = choosable_groups(team, of_namespace)
    words = {_group(word, team, choosable): word for word in _words(text, team)}
    if not 1 <= len(words) <= MOST_GROUPS:
        message = f"{GROUPS_ANNOTATION} must list 1 to {MOST_GROUPS} security groups"
        raise TroubleError("InvalidSecurityGroups", f"{message}, but {text!r:.80} lists {len(words)}")
    if deleted := [word for group, word in words.items() if group in team.ids.deleted_security_groups]:
        raise TroubleError("SecurityGroupNotFound", f"{GROUPS_ANNOTATION} names {deleted[0]!r:.80}, which was deleted")
    by_kind = {group in team.ids.stateless_security_groups: word for group, word in words.items()}
    if len(by_kind) > 1:
        message = (
            f"{GROUPS_ANNOTATION} names the stateless {by_kind[True]!r:.80} and the stateful {by_kind[False]!r:.80}"
        )
        raise TroubleError("InvalidSecurityGroups", f"{message}, which cannot share a port")
    return set(words)


def _words(text: str, team: Team) -> Iterator[str]:
    """A name may have a separator in it, so only what names no group is split further."""
    known = {*team.ids.allowed_security_groups, *map(str.lower, team.ids.security_group_names.values())}

    def split(piece: str, separators: tuple[str, ...]) -> Iterator[str]:
        bare = piece.strip(_WRAPPING).removeprefix("- ").strip(_WRAPPING)
        if whole := next((one for one in (piece.strip(), bare) if one and one.lower() in known), None):
            yield whole
        elif separators:
            for part in dict.fromkeys(re.split(separators[0], bare)):
                yield from split(part, separators[1:])
        elif bare:
            yield bare

    return split(text, (r"\n", r"[,;]", r"\s+"))


def _group(word: str, team: Team, choosable: set[str]) -> str:
    if word.lower() in choosable:
        return word.lower()
    names = team.ids.security_group_names
    alike = sorted(group for group, name in names.items() if name.lower() == word.lower() and group in choosable)
    exact = [group for group in alike if names[group] == word]
    if len(exact) == 1:
        return exact[0]
    if spelt := team.ids.allowed_security_groups.get(word.lower()):
        return spelt
    if len(alike) == 1:
        return alike[0]
    subject = f"{GROUPS_ANNOTATION} names {word!r:.80}"
    if alike:
        raise TroubleError("InvalidSecurityGroups", f"{subject}, as {' and '.join(alike[:3])} are called: give the id")
    choices = sorted(names.get(group) or group for group in choosable)
    raise TroubleError(
        "SecurityGroupNotAllowed",
        f"{subject}, which is not in allowed.securityGroups of NetworkProfile {team.name}: "
        f"choose from {', '.join(choices[:10])}{' and others' * (len(choices) > 10)}",
    )
