"""Security groups and their rules. We make only one, the gateways'."""

from collections.abc import Collection
from dataclasses import dataclass
from ipaddress import ip_network

from kuryr_pool.model.addresses import IpRange, in_order
from kuryr_pool.model.proof import Proof
from kuryr_pool.model.reading import Json
from kuryr_pool.neutron.api import Api
from kuryr_pool.neutron.mark import Mark

_GATEWAY_GROUP = "kuryr-pool-gateway"
_PROTOCOLS = {"0": None, "IP": None, "ANY": None, "6": "TCP", "17": "UDP", "132": "SCTP"}
_RULE_FIELDS = (
    *("id", "security_group_id", "direction", "protocol", "description"),
    *("ethertype", "port_range_min", "port_range_max"),
    *("remote_ip_prefix", "remote_group_id", "remote_address_group_id"),
)


@dataclass(frozen=True, slots=True)
class GroupRule:
    """With none of the three remote ends, it is about everybody."""

    id: str
    group_id: str
    direction: str
    version: int
    protocol: str | None
    ports: tuple[int, int]
    description: str
    remote_range: IpRange | None
    remote_group: str | None
    remote_address_group: str | None

    def covers(self, direction: str, version: int, protocol: str, port: int) -> bool:
        """Whoever is at the other end."""
        on_port = self.protocol is None or (self.protocol == protocol and self.ports[0] <= port <= self.ports[1])
        return on_port and (self.direction, self.version) == (direction, version)

    @classmethod
    def from_json(cls, rule: Json) -> "GroupRule":
        prefix, protocol = rule.get("remote_ip_prefix"), str(rule.get("protocol") or "0").upper()
        return cls(
            id=rule["id"],
            group_id=rule["security_group_id"],
            direction=rule["direction"],
            version=6 if rule.get("ethertype") == "IPv6" else 4,
            protocol=_PROTOCOLS.get(protocol, protocol),
            ports=(rule.get("port_range_min") or 0, rule.get("port_range_max") or 65535),
            description=rule.get("description") or "",
            remote_range=ip_network(prefix, strict=False) if prefix else None,
            remote_group=rule.get("remote_group_id"),
            remote_address_group=rule.get("remote_address_group_id"),
        )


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

    def of_gateways(self, project: str) -> str:
        """Return their group, which is made if there is none."""
        return next(iter(self.ours()), None) or self._create(project)

    def admit(self, group_id: str, project: str, ranges: Collection[IpRange]) -> None:
        """Let in everything from these ranges."""
        admitted = {rule.remote_range for rule in self.ingress_rules([group_id]) if rule.protocol is None}
        for cidr in in_order(set(ranges) - admitted):
            rule = {"security_group_id": group_id, "direction": "ingress", "project_id": project}
            source = {"ethertype": f"IPv{cidr.version}", "remote_ip_prefix": str(cidr)}
            self._api.create("security-group-rules", {"security_group_rule": rule | source})

    def stop_admitting(self, group_id: str, ranges: Collection[IpRange], proof: Proof) -> None:
        """Undo `admit`. A rule of any other shape is somebody else's, and stays."""
        for rule in self.ingress_rules([group_id]):
            if rule.remote_range in ranges and rule.protocol is None and not rule.description:
                self._api.delete(f"/security-group-rules/{rule.id}", proof)

    def ingress_rules(self, group_ids: Collection[str]) -> list[GroupRule]:
        return [rule for rule in self.rules(group_ids) if rule.direction == "ingress"]

    def rules(self, group_ids: Collection[str]) -> list[GroupRule]:
        rules = self._api.list_by("security-group-rules", _RULE_FIELDS, "security_group_id", group_ids)
        return [GroupRule.from_json(rule) for rule in rules]

    def described_as(self, description: str) -> list[GroupRule]:
        rules = self._api.list("security-group-rules", _RULE_FIELDS, {"description": description})
        return [GroupRule.from_json(rule) for rule in rules]

    def address_group(self, group_id: str) -> list[IpRange]:
        group = self._api.find(f"/address-groups/{group_id}")
        return [ip_network(text, strict=False) for text in group["addresses"]] if group else []

    def delete(self, group_id: str, proof: Proof) -> None:
        self._api.delete(f"/security-groups/{group_id}", proof)

    def _create(self, project: str) -> str:
        group = {"name": _GATEWAY_GROUP, "description": self._mark.description, "project_id": project}
        group_id: str = self._api.create("security-groups", {"security_group": group})["security_group"]["id"]
        self._mark.tag(self._api, "security-groups", group_id, ())
        return group_id
