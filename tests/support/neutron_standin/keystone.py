"""What Keystone tells an administrator of the projects."""

from urllib.parse import unquote

from kuryr_pool.neutron.errors import NoAnswerError
from kuryr_pool.neutron.login import Reply
from tests.support.fault_rules import Answer, Call, Faults, ReplyLostError


class KeystoneStandIn:
    def __init__(self, store):
        self.faults = Faults()
        self._store = store

    def ask(self, path, query):
        call = Call("GET", path, {name: [value] for name, value in query.items()}, None)
        try:
            answer = self.faults.run(call, lambda: self._route(path, query))
        except ReplyLostError:
            raise NoAnswerError(f"GET {path}: no answer from Keystone") from None
        return Reply(answer.status, answer.body if isinstance(answer.body, dict) else {})

    def _route(self, path, query):
        projects = {one: {"id": one, "name": self._store.project_names.get(one, one)} for one in self._store.projects}
        if path in ("/projects", "/auth/projects"):
            found = [one for one in projects.values() if query.get("name", one["name"]) == one["name"]]
            return Answer(200, {"projects": sorted(found, key=lambda one: one["id"])})
        if project := projects.get(unquote(path.removeprefix("/projects/"))):
            return Answer(200, {"project": project})
        return Answer(404, {"error": {"code": 404}})
