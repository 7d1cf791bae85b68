"""The mark that makes a Neutron resource this cluster's."""

from dataclasses import dataclass

from kuryr_pool.model.reading import Json
from kuryr_pool.neutron.api import Api

_PREFIX = "kuryr-pool:"
_VERSION = "v1"


@dataclass(frozen=True)
class Mark:
    """The description is the same on every resource, since Neutron filters only by equality.

    It is set by the create call itself. Tags cannot do that job: Neutron may drop them from a create.
    """

    cluster_id: str
    tags: tuple[str, ...] = ()

    @property
    def description(self) -> str:
        return f"{_PREFIX}{_VERSION}:{self.cluster_id}"

    def is_any_clusters(self, description: str) -> bool:
        return description == self.description or self.is_another_clusters(description)

    def is_another_clusters(self, description: str) -> bool:
        return description.startswith(_PREFIX) and description != self.description

    @staticmethod
    def cluster_in(description: str) -> str | None:
        return description.split(":", 2)[-1] if description.startswith(_PREFIX) else None

    def tag(self, api: Api, collection: str, resource_id: str, present: tuple[str, ...]) -> None:
        """Add the operator's tags where they are missing. Safe to repeat."""
        if not set(self.tags) <= set(present):
            body: Json = {"tags": sorted({*self.tags, *present})}
            api.add_to(f"/{collection}/{resource_id}/tags", body)
