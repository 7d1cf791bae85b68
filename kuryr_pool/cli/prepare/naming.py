"""Turn the names on the command line into ids."""

from kuryr_pool.cli.errors import CommandError
from kuryr_pool.config.declaring import is_id, resource
from kuryr_pool.management.protocol import some_of
from kuryr_pool.neutron.cloud import Cloud


def find_project(cloud: Cloud, word: str | None) -> str:
    """Raises CommandError or TroubleError."""
    if word is None:
        if project := cloud.groundwork.own_project():
            return project
        raise CommandError("The login names no project: give --project")
    word = resource(word)
    project = word if is_id(word) else _only("project", word, cloud.catalogue.projects_named(word))
    cloud.check_project(project)
    return project


def find(cloud: Cloud, project: str, kind: str, word: str) -> str:
    """The project's own wins over its namesakes. Raises CommandError or NeutronError."""
    catalogue, collection, word = cloud.catalogue, f"{kind}s", resource(word)
    if is_id(word):
        return _only(kind, word, [] if catalogue.missing(collection, [word]) else [word])
    return _only(kind, word, catalogue.named(collection, word, project) or catalogue.named(collection, word))


def _only(kind: str, word: str, ids: list[str]) -> str:
    if not ids:
        raise CommandError(f"This login sees no {kind} {word!r:.80}; see `openstack {kind} list`")
    if len(ids) > 1:
        raise CommandError(f"{len(ids)} {kind}s are named {word!r:.80} ({some_of(sorted(ids))}): give the id")
    return ids[0]
