"""What the cloud has that options can name."""

from collections.abc import Collection

from kuryr_pool.neutron.api import Api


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

    def projects_named(self, name: str) -> list[str]:
        return list(self._api.transport.projects_named(name))
