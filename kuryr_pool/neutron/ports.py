"""Ports."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from http import HTTPStatus

from kuryr_pool.model.port import Profile
from kuryr_pool.model.reading import Json
from kuryr_pool.neutron.api import Api
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.mark import Mark
from kuryr_pool.neutron.transport import Query

POD_OWNER = "compute:kuryr"
SUBPORT_OWNER = "trunk:subport"
GATEWAY_OWNER = "kuryr:gateway"
POOLED_NAME = "available-port"
GATEWAY_PREFIX = "gateway:"  # of its name, since a trunk overwrites its owner. No pod's name has a colon.

_FIELDS = (
    *("id", "name", "description", "project_id", "network_id", "mac_address", "fixed_ips", "security_groups"),
    *("status", "admin_state_up", "device_owner", "device_id", "port_security_enabled", "allowed_address_pairs"),
    *("binding:host_id", "binding:vif_type", "binding:vif_details", "trunk_details", "qos_policy_id", "tags"),
    "revision_number",
)


@dataclass(frozen=True, slots=True)
class NeutronPort:
    """A port as Neutron showed it. The binding's fields are empty if our role may not read them."""

    id: str
    name: str
    description: str
    profile: Profile
    network_id: str
    mac: str
    fixed_ips: tuple[tuple[str, str], ...]  # (subnet id, address)
    active: bool
    enabled: bool
    owner: str
    device_id: str
    port_security: bool
    address_pairs: frozenset[str]
    qos_policy: str | None
    host: str
    vif_type: str
    vif_details: Mapping[str, object]
    parent_of: str | None  # a trunk's id
    tags: tuple[str, ...]
    revision: int

    @property
    def is_gateway(self) -> bool:
        return self.owner == GATEWAY_OWNER or self.name.startswith(GATEWAY_PREFIX)

    @property
    def taken_by_nova(self) -> bool:
        """Someone attached it to a server. Whatever its mark, it is then no longer ours to touch."""
        return bool(self.device_id) and self.owner.startswith("compute:") and self.owner != POD_OWNER

    @classmethod
    def from_json(cls, port: Json) -> "NeutronPort":
        fixed_ips = tuple((entry["subnet_id"], entry["ip_address"]) for entry in port["fixed_ips"])
        subnets = tuple(subnet for subnet, _ in fixed_ips)
        return cls(
            id=port["id"],
            name=port["name"] or "",
            description=port["description"] or "",
            profile=Profile(port["project_id"], tuple(port["security_groups"]), subnets),
            network_id=port["network_id"],
            mac=port["mac_address"].lower(),
            fixed_ips=fixed_ips,
            active=port["status"] == "ACTIVE",
            enabled=port["admin_state_up"],
            owner=port["device_owner"],
            device_id=port["device_id"],
            port_security=port.get("port_security_enabled", True),
            address_pairs=frozenset(pair["ip_address"] for pair in port.get("allowed_address_pairs", ())),
            qos_policy=port.get("qos_policy_id"),
            host=port.get("binding:host_id") or "",
            vif_type=port.get("binding:vif_type") or "",
            vif_details=port.get("binding:vif_details") or {},
            parent_of=(port.get("trunk_details") or {}).get("trunk_id"),
            tags=tuple(port.get("tags", ())),
            revision=port.get("revision_number", 0),
        )


class Ports:
    """Every method raises NeutronError. All but `create` are safe to repeat."""

    def __init__(self, api: Api, mark: Mark) -> None:
        self._api = api
        self._mark = mark

    def create(self, profile: Profile, network_id: str, count: int, fields: Json) -> list[NeutronPort]:
        """Create marked ports in one call. After an unclear error some may exist: look with `ours`."""
        port = {
            "project_id": profile.project,
            "network_id": network_id,
            "fixed_ips": [{"subnet_id": subnet} for subnet in profile.subnets],
            "security_groups": list(profile.security_groups),
            "description": self._mark.description,
            **({"tags": list(self._mark.tags)} if self._mark.tags else {}),
            **fields,
        }
        created = self._api.call("POST", "/ports", {"ports": [port] * count})["ports"]
        return [NeutronPort.from_json(one) for one in created]

    def matching(self, filters: Query) -> list[NeutronPort]:
        """Return ports whoever's they are."""
        return [NeutronPort.from_json(port) for port in self._api.list("ports", _FIELDS, filters)]

    def ours(self, filters: Query | None = None) -> list[NeutronPort]:
        marked = self.matching({**(filters or {}), "description": self._mark.description})
        return [port for port in marked if self.is_ours(port)]

    def is_ours(self, port: NeutronPort) -> bool:
        return port.description == self._mark.description and not port.taken_by_nova

    def by_id(self, ids: Collection[str]) -> dict[str, NeutronPort]:
        return {port["id"]: NeutronPort.from_json(port) for port in self._api.list_by("ports", _FIELDS, "id", ids)}

    def find(self, port_id: str) -> NeutronPort | None:
        port = self._api.find(f"/ports/{port_id}")
        return NeutronPort.from_json(port) if port else None

    def active_among(self, ids: Collection[str]) -> set[str]:
        ports = self._api.list_by("ports", ("id", "status"), "id", ids)
        return {port["id"] for port in ports if port["status"] == "ACTIVE"}

    def with_floating_ip(self, ids: Collection[str] | None = None) -> set[str]:
        """Return those of these ports, or of all ports, that have one. It may be another project's."""
        fields = ("id", "port_id")
        try:
            if ids is None:
                found = self._api.list("floatingips", fields)
            else:
                found = self._api.list_by("floatingips", fields, "port_id", ids)
        except NeutronError as error:
            if error.kind != "HTTPNotFound":  # a cloud without routers has no floating IPs
                raise
            return set()
        return {address["port_id"] for address in found if address["port_id"]}

    def update(self, port_id: str, changes: Json, revision: int = 0) -> NeutronPort:
        """Given a revision, fail with status 412 if the port has changed since."""
        reply = self._api.call("PUT", f"/ports/{port_id}", {"port": changes}, revision=revision)
        return NeutronPort.from_json(reply["port"])

    def tag(self, port: NeutronPort) -> None:
        self._mark.tag(self._api, "ports", port.id, port.tags)

    def delete(self, port_id: str) -> None:
        """Recent Neutrons let no member delete a port with a compute: owner, so give up our own claim if need be."""
        try:
            self._api.delete(f"/ports/{port_id}")
        except NeutronError as error:
            port = self.find(port_id) if error.status == HTTPStatus.FORBIDDEN else None
            if port is None or port.owner != POD_OWNER:
                raise
            self.update(port_id, {"device_owner": ""}, port.revision)
            self._api.delete(f"/ports/{port_id}")
