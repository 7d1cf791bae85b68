"""Whose a security group or a subnet is. Neutron does not check that for an administrator."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from kuryr_pool.model.reading import Json
from kuryr_pool.neutron.cloud import Cloud

_FIELDS = ("id", "project_id", "description")


@dataclass(frozen=True)
class Ownership:
    project: str
    made_by_a_cluster: bool  # this one or another: a gateways' group, or a namespace's subnet
    # For a subnet. Those of one network share a link, so a port on one reaches them all.
    network_subnets: Mapping[str, str] = field(default_factory=dict)  # id: range
    network_pools: frozenset[str] = frozenset()  # the subnet pools that they come from


def of_groups(cloud: Cloud, ids: Collection[str]) -> dict[str, Ownership]:
    """Leaves out those that we cannot see. Raises NeutronError."""
    groups = cloud.api.list_by("security-groups", _FIELDS, "id", ids)
    return {group["id"]: Ownership(group["project_id"], _is_marked(cloud, group)) for group in groups}


def of_subnets(cloud: Cloud, ids: Collection[str]) -> dict[str, Ownership]:
    """Leaves out those that we cannot see. Raises NeutronError."""
    networks = {subnet["network_id"] for subnet in cloud.api.list_by("subnets", ("id", "network_id"), "id", ids)}
    subnets = cloud.api.list_by("subnets", (*_FIELDS, "network_id", "cidr", "subnetpool_id"), "network_id", networks)
    found = {}
    for subnet in (one for one in subnets if one["id"] in ids):
        linked = [one for one in subnets if one["network_id"] == subnet["network_id"]]
        found[subnet["id"]] = Ownership(
            subnet["project_id"],
            any(_is_marked(cloud, one) for one in linked),
            {one["id"]: one["cidr"] for one in linked},
            frozenset(filter(None, (one.get("subnetpool_id") for one in linked))),
        )
    return found


def _is_marked(cloud: Cloud, resource: Json) -> bool:
    description = resource.get("description") or ""
    return description == cloud.mark.description or cloud.mark.is_another_clusters(description)
