"""The one security group that we make: the gateways'."""

from collections.abc import Collection

from kuryr_pool.model.addresses import IpRange, in_order
from kuryr_pool.model.proof import Proof
from kuryr_pool.neutron.api import Api
from kuryr_pool.neutron.mark import Mark

_GATEWAY_GROUP = "kuryr-pool-gateway"


class SecurityGroups:
    """Every method raises NeutronError, and is safe to repeat."""

    def __init__(self, api: Api, mark: Mark) -> None:
        self._api = api
        self._mark = mark

    def ours(self) -> list[str]:
        groups = self._api.list("security-groups", ("id",), {"description": self._mark.description})
        return sorted(group["id"] for group in groups)

    def defaults_among(self, ids: Collection[str]) -> set[str]:
        """Return those that Neutron gives to a port for which nobody chose one."""
        groups = self._api.list_by("security-groups", ("id", "name"), "id", ids)
        return {group["id"] for group in groups if group["name"] == "default"}

    def admit_to_gateways(self, project: str, ranges: Collection[IpRange]) -> str:
        """Return a group that lets in everything from these ranges."""
        group_id = next(iter(self.ours()), None) or self._create(project)
        filters = {"security_group_id": group_id, "direction": "ingress"}
        rules = self._api.list("security-group-rules", ("id", "remote_ip_prefix"), filters)
        admitted = {rule["remote_ip_prefix"] for rule in rules}
        for cidr in in_order(cidr for cidr in ranges if str(cidr) not in admitted):
            rule = {**filters, "project_id": project, "ethertype": f"IPv{cidr.version}"}
            self._api.create("security-group-rules", {"security_group_rule": {**rule, "remote_ip_prefix": str(cidr)}})
        return group_id

    def delete(self, group_id: str, proof: Proof) -> None:
        self._api.delete(f"/security-groups/{group_id}", proof)

    def _create(self, project: str) -> str:
        group = {"name": _GATEWAY_GROUP, "description": self._mark.description, "project_id": project}
        group_id: str = self._api.create("security-groups", {"security_group": group})["security_group"]["id"]
        self._mark.tag(self._api, "security-groups", group_id, ())
        return group_id
