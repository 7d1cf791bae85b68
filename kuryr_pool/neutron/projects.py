"""Which projects there are, by Keystone's word. Neutron cannot tell: it takes any text for a project's id."""

from collections.abc import Callable
from http import HTTPStatus
from urllib.parse import quote

from kuryr_pool.model.reading import Json
from kuryr_pool.neutron.errors import NoAnswerError
from kuryr_pool.neutron.login import Query, Reply


class Projects:
    """Every method raises NeutronError when there is no clear answer."""

    def __init__(self, ask: Callable[[str, Query], Reply]) -> None:
        self._ask = ask

    def exists(self, project: str) -> bool:
        """True only if Keystone shows it to this user."""
        path = f"/projects/{quote(project, safe='')}"
        reply = self._ask(path, {})
        if reply.status == HTTPStatus.OK and isinstance(found := reply.document.get("project"), dict):
            return found.get("id") == project  # Keystone's database may ignore case, and Neutron does not
        if reply.keystone_error in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN):
            return any(one["id"] == project for one in self._of_the_user(path, reply))
        raise _unclear(path, reply)

    def name_of(self, project: str) -> str:
        """Empty if Keystone does not show it to this user."""
        reply = self._ask(f"/projects/{quote(project, safe='')}", {})
        if reply.status == HTTPStatus.OK and isinstance(found := reply.document.get("project"), dict):
            return str(found.get("name") or "")
        own = _listed("/auth/projects", self._ask("/auth/projects", {}))
        return next((one["name"] for one in own if one["id"] == project), "")

    def named(self, name: str) -> list[str]:
        """Return the ids of the projects that the name may mean. An exact spelling wins over another case."""
        reply = self._ask("/projects", {"name": name})
        if reply.keystone_error == HTTPStatus.FORBIDDEN:
            projects = self._of_the_user("/projects", reply)
        else:
            # Whether the filter minds the letter case depends on Keystone's database.
            projects = _listed("/projects", reply) or _listed("/projects", self._ask("/projects", {}))
        exact = [one["id"] for one in projects if name in (one["name"], one["id"])]
        return exact or [one["id"] for one in projects if one["name"].casefold() == name.casefold()]

    def _of_the_user(self, path: str, denial: Reply) -> list[Json]:
        """Return all that a member may list. A denial counts only if it comes again, from a working Keystone."""
        projects = _listed("/auth/projects", self._ask("/auth/projects", {}))
        if self._ask(path, {}).keystone_error != denial.status:
            raise NoAnswerError(f"GET {path}: Keystone's answers differ")
        return projects


def _listed(path: str, reply: Reply) -> list[Json]:
    if reply.status != HTTPStatus.OK or not isinstance(projects := reply.document.get("projects"), list):
        raise _unclear(path, reply)
    return projects


def _unclear(path: str, reply: Reply) -> NoAnswerError:
    return NoAnswerError(f"GET {path}: no clear answer from Keystone ({reply.status})")
