"""Whose a security group or a subnet is. Neutron does not check that for an administrator."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from kuryr_pool.model.reading import Json
from kuryr_pool.neutron.api import Api
from kuryr_pool.neutron.mark import Mark

_FIELDS = ("id", "project_id", "description")


@dataclass(frozen=True)
class Ownership:
    project: str
    made_by_a_cluster: bool  # this one or another: a gateways' group, or a namespace's subnet
    # For a subnet. Those of one network share a link, so a port on one reaches them all.
    network_subnets: Mapping[str, str] = field(default_factory=dict)  # id: range
    network_pools: frozenset[str] = frozenset()  # the subnet pools that they come from


class Ownerships:
    """Each method leaves out those that we cannot see, and raises NeutronError."""

    def __init__(self, api: Api, mark: Mark) -> None:
        self._api = api
        self._mark = mark

    def of_groups(self, ids: Collection[str]) -> dict[str, Ownership]:
        groups = self._api.list_by("security-groups", _FIELDS, "id", ids)
        return {group["id"]: Ownership(group["project_id"], self._is_marked(group)) for group in groups}

    def of_subnets(self, ids: Collection[str]) -> dict[str, Ownership]:
        networks = {subnet["network_id"] for subnet in self._api.list_by("subnets", ("id", "network_id"), "id", ids)}
        subnets = self._api.list_by(
            "subnets", (*_FIELDS, "network_id", "cidr", "subnetpool_id"), "network_id", networks
        )
        found = {}
        for subnet in (one for one in subnets if one["id"] in ids):
            linked = [one for one in subnets if one["network_id"] == subnet["network_id"]]
            found[subnet["id"]] = Ownership(
                subnet["project_id"],
                any(self._is_marked(one) for one in linked),
                {one["id"]: one["cidr"] for one in linked},
                frozenset(filter(None, (one.get("subnetpool_id") for one in linked))),
            )
        return found

    def _is_marked(self, resource: Json) -> bool:
        return self._mark.is_any_clusters(resource.get("description") or "")
