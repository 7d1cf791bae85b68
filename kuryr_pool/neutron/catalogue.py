"""What the cloud has that options can name."""

from collections.abc import Collection

from kuryr_pool.neutron.api import Api

PROJECTS = "projects"  # Keystone's, beside Neutron's collections
_SWITCH_AGENTS = ("ovn-controller", "neutron-openvswitch-agent")


class Catalogue:
    """Every method raises NeutronError. A `collection` is Neutron's plural, such as security-groups."""

    def __init__(self, api: Api) -> None:
        self._api = api

    def extensions(self) -> set[str]:
        return {one["alias"] for one in self._api.call("GET", "/extensions")["extensions"]}

    def missing(self, collection: str, ids: Collection[str]) -> set[str]:
        """Return those that do not exist, or that we may not see."""
        return set(ids) - {one["id"] for one in self._api.list_by(collection, ("id",), "id", ids)}

    def named(self, collection: str, name: str, project: str = "") -> list[str]:
        """Return the ids, in one project or in any. Case counts only if some name matches exactly."""
        found = self._api.list(collection, ("id", "name"), {"project_id": project} if project else None)
        exact = [one["id"] for one in found if one["name"] == name]
        return exact or [one["id"] for one in found if (one["name"] or "").casefold() == name.casefold()]

    def names(self, collection: str, ids: Collection[str]) -> dict[str, str]:
        if collection == PROJECTS:
            return {one: self._api.transport.project_name(one) for one in ids}
        found = self._api.list_by(collection, ("id", "name"), "id", ids, doubt_empty=False)
        return {one["id"]: one["name"] or "" for one in found}

    def live_hosts(self) -> dict[str, bool]:
        """Say whether a switch's agent is alive, for each host that has one. A member is shown none."""
        hosts: dict[str, bool] = {}
        for agent in self._api.list("agents", ("id", "host", "binary", "alive"), doubt_empty=False):
            if agent["binary"] in _SWITCH_AGENTS:
                hosts[agent["host"]] = hosts.get(agent["host"], False) or agent["alive"]
        return hosts

    def projects_named(self, name: str) -> list[str]:
        return list(self._api.transport.projects_named(name))
