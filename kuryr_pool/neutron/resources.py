"""Find what a NetworkProfile names, with all that tells whose it is."""

from collections.abc import Collection
from dataclasses import dataclass

from kuryr_pool.model.addresses import IpRange, parse_range
from kuryr_pool.model.reading import NEUTRON_ID, Json
from kuryr_pool.neutron.api import Api
from kuryr_pool.neutron.mark import Mark

GROUPS, SUBNETS, SUBNET_POOLS = "security-groups", "subnets", "subnetpools"
NETWORKS = "networks"
_FIELDS = {
    NETWORKS: ("router:external",),
    GROUPS: ("shared", "stateful"),
    SUBNETS: ("network_id", "cidr", "subnetpool_id"),
    SUBNET_POOLS: ("shared", "prefixes", "min_prefixlen", "max_prefixlen"),
}


@dataclass(frozen=True)
class Resource:
    id: str
    name: str
    project: str
    made_by_a_cluster: bool
    shared: bool = False  # with our login's project. A subnet is shared by its network.
    stateless: bool = False
    network_id: str = ""
    subnet_pool: str | None = None  # that a subnet is from
    ranges: tuple[IpRange, ...] = ()
    prefix_lengths: range = range(0)  # that a subnet pool gives
    external: bool = False  # a network that floating IPs come from


class Resources:
    """Every method raises NeutronError."""

    def __init__(self, api: Api, mark: Mark) -> None:
        self._api = api
        self._mark = mark

    def find(self, collection: str, words: Collection[str]) -> dict[str, list[Resource]]:
        """Return all that each id or name may mean. Case counts only if some name matches exactly."""
        fields = ("id", "name", "project_id", "description", *_FIELDS[collection])
        ids = {word.lower() for word in words if NEUTRON_ID.fullmatch(word.lower())}
        names = {word for word in words if word.lower() not in ids}
        rows = [
            *self._api.list_by(collection, fields, "id", ids),
            *self._api.list_by(collection, fields, "name", names),
        ]
        if unmatched := {name.casefold() for name in names - {row["name"] for row in rows}}:
            listed = self._api.list(collection, ("id", "name"))
            alike = [row["id"] for row in listed if (row["name"] or "").casefold() in unmatched]
            rows += self._api.list_by(collection, fields, "id", alike)
        found = {row["id"]: self._parse(row) for row in rows}.values()
        return {
            word: [one for one in found if one.id == word.lower() or (word in names and one.name == word)]
            or [one for one in found if word in names and one.name.casefold() == word.casefold()]
            for word in words
        }

    def is_shared_with(self, resource: Resource, project: str) -> bool:
        """Neutron says `shared` of our own login's project; an administrator must read the policies for another."""
        subject = resource.network_id or resource.id
        network = self._api.find(f"/networks/{subject}") if resource.network_id else None
        if resource.shared or (network and network["shared"]):
            return True
        fields = ("id", "action", "target_tenant")
        policies = self._api.list("rbac-policies", fields, {"object_id": subject})
        return any(one["action"] == "access_as_shared" and one["target_tenant"] in (project, "*") for one in policies)

    def is_external_for(self, network: Resource, project: str) -> bool:
        """A member sees no policy of another's network, but Neutron then does the checking."""
        policies = self._api.list("rbac-policies", ("id", "action", "target_tenant"), {"object_id": network.id})
        targets = {one["target_tenant"] for one in policies if one["action"] == "access_as_external"}
        return not targets or network.project == project or not targets.isdisjoint((project, "*"))

    def _parse(self, row: Json) -> Resource:
        return Resource(
            id=row["id"],
            name=row["name"] or "",
            project=row["project_id"],
            made_by_a_cluster=self._mark.is_any_clusters(row.get("description") or ""),
            shared=bool(row.get("shared")),
            stateless=row.get("stateful") is False,
            external=bool(row.get("router:external")),
            network_id=row.get("network_id") or "",
            subnet_pool=row.get("subnetpool_id"),
            ranges=tuple(map(parse_range, row.get("prefixes") or filter(None, [row.get("cidr")]))),
            prefix_lengths=range(int(row.get("min_prefixlen") or 1), int(row.get("max_prefixlen") or 128) + 1),
        )
