"""What is made once for a cluster, before the install. It is the operator's: no controller changes or deletes it."""

from http import HTTPStatus
from typing import NamedTuple

from kuryr_pool.model.addresses import IpRange, parse_range
from kuryr_pool.model.reading import Json
from kuryr_pool.neutron.api import Api
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.ports import NeutronPort

_DESCRIPTION = "Made by kuryr-pool prepare"  # not a cluster's mark, so a purge leaves it


class Owned(NamedTuple):
    id: str
    name: str
    prepared: bool  # made here, and so ours to complete


class Groundwork:
    """Every method raises NeutronError. Before repeating a create, look again."""

    def __init__(self, api: Api) -> None:
        self._api = api

    def own_project(self) -> str:
        """Empty if the login names none."""
        return self._api.transport.own_project()

    def owned(self, collection: str, project: str, name: str = "") -> list[Owned]:
        filters = {"project_id": project, **({"name": name} if name else {})}
        found = self._api.list(collection, ("id", "name", "description"), filters)
        return [Owned(one["id"], one["name"] or "", one["description"] == _DESCRIPTION) for one in found]

    def subnets_of(self, network: str) -> dict[IpRange, str]:
        found = self._api.list("subnets", ("id", "cidr"), {"network_id": network})
        return {parse_range(one["cidr"]): one["id"] for one in found}

    def external_networks(self) -> list[str]:
        """Only the cloud's default one, if it has that."""
        found = self._api.list("networks", ("id", "is_default"), {"router:external": "true"})
        return [one["id"] for one in found if one.get("is_default")] or [one["id"] for one in found]

    def create_router(self, project: str, name: str, external_network: str | None) -> str:
        gateway = {"external_gateway_info": {"network_id": external_network}} if external_network else {}
        return self._create("router", project, {"name": name, **gateway})

    def create_network(self, project: str, name: str, largest_mtu: int) -> str:
        """With `largest_mtu` 0, or above what the cloud's networks carry, it gets the cloud's own."""
        try:
            if largest_mtu:
                return self._create("network", project, {"name": name, "mtu": largest_mtu})
        except NeutronError as error:
            if error.status != HTTPStatus.BAD_REQUEST:
                raise
        return self._create("network", project, {"name": name})

    def create_subnet(self, project: str, name: str, network: str, cidr: IpRange) -> str:
        subnet = {"name": name, "network_id": network, "cidr": str(cidr), "ip_version": cidr.version}
        # Neutron would give an IPv6 router the subnet's own address.
        return self._create("subnet", project, subnet | {"gateway_ip": str(cidr[1]), "enable_dhcp": False})

    def create_group(self, project: str, name: str) -> str:
        return self._create("security_group", project, {"name": name})

    def admit_members(self, project: str, group: str, version: int) -> str:
        rule = {"security_group_id": group, "remote_group_id": group, "direction": "ingress"}
        return self._create("security_group_rule", project, rule | {"ethertype": f"IPv{version}"})

    def create_trunk(self, parent: NeutronPort) -> str:
        return self._create("trunk", parent.profile.project, {"name": parent.name, "port_id": parent.id})

    def _create(self, kind: str, project: str, fields: Json) -> str:
        body = {kind: {"project_id": project, "description": _DESCRIPTION, **fields}}
        return str(self._api.create(f"{kind.replace('_', '-')}s", body)[kind]["id"])
