"""Ports."""

import functools
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from ipaddress import ip_network

from kuryr_pool.model.addresses import IpAddress, IpRange, parse_address
from kuryr_pool.model.port import Profile
from kuryr_pool.model.proof import Proof
from kuryr_pool.model.reading import Json
from kuryr_pool.model.sharing import shared
from kuryr_pool.neutron.api import Api
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.mark import Mark
from kuryr_pool.neutron.timestamps import updated_at
from kuryr_pool.neutron.transport import Query

POD_OWNER = "compute:kuryr"
SUBPORT_OWNER = "trunk:subport"
GATEWAY_OWNER = "compute:kuryr-gateway"  # A distributed router serves a bound port only if its owner begins so.
POOLED_NAME = "available-port"
GATEWAY_PREFIX = "gateway:"  # of its name, since a trunk overwrites its owner. No pod's name has a colon.

_FIELDS = (
    *("id", "name", "description", "project_id", "network_id", "mac_address", "fixed_ips", "security_groups"),
    *("status", "admin_state_up", "device_owner", "device_id", "port_security_enabled", "allowed_address_pairs"),
    *("binding:host_id", "binding:vif_type", "binding:vif_details", "trunk_details", "qos_policy_id", "tags"),
    *("dns_name", "extra_dhcp_opts", "revision_number", "updated_at"),
)

_profile = functools.lru_cache(maxsize=1024)(Profile)
_details = functools.lru_cache(maxsize=64)(json.loads)


@dataclass(frozen=True, slots=True)
class NeutronPort:
    """A port as Neutron showed it. The binding's fields are empty if our role may not read them."""

    id: str
    name: str
    description: str
    profile: Profile
    network_id: str
    mac: str
    fixed_ips: tuple[tuple[str, IpAddress], ...]  # (subnet id, address)
    active: bool
    enabled: bool
    owner: str
    device_id: str
    port_security: bool
    address_pairs: frozenset[IpRange]
    qos_policy: str | None
    dns_name: str
    has_dhcp_options: bool
    host: str
    vif_type: str
    vif_details: Mapping[str, object]
    parent_of: str | None  # a trunk's id
    tags: tuple[str, ...]
    revision: int
    updated: float  # seconds since the epoch, by Neutron's clock

    @property
    def is_gateway(self) -> bool:
        return self.owner == GATEWAY_OWNER or self.name.startswith(GATEWAY_PREFIX)

    @property
    def is_taken(self) -> bool:
        """Someone gave it to a server, a router or another service. Whatever its mark, it is no longer ours."""
        return bool(self.device_id) and self.owner not in ("", POD_OWNER, SUBPORT_OWNER, GATEWAY_OWNER)

    @property
    def binding_is_hidden(self) -> bool:
        """Neutron leaves out what a role may not read. It calls a port with no binding "unbound"."""
        return not self.vif_type

    @property
    def is_subport(self) -> bool:
        return self.owner == SUBPORT_OWNER

    @classmethod
    def from_json(cls, port: Json) -> "NeutronPort":
        """An audit holds every port, so what they have in common is shared."""
        fixed_ips = tuple((shared(one["subnet_id"]), parse_address(one["ip_address"])) for one in port["fixed_ips"])
        pairs = (ip_network(pair["ip_address"], strict=False) for pair in port.get("allowed_address_pairs", ()))
        subnets = tuple(subnet for subnet, _ in fixed_ips)
        return cls(
            id=port["id"],
            name=port["name"] or "",
            description=shared(port["description"] or ""),
            profile=_profile(port["project_id"], tuple(port["security_groups"]), subnets),
            network_id=shared(port["network_id"]),
            mac=port["mac_address"].lower(),
            fixed_ips=fixed_ips,
            active=port["status"] == "ACTIVE",
            enabled=port["admin_state_up"],
            owner=shared(port["device_owner"]),
            device_id=port["device_id"],
            port_security=port.get("port_security_enabled", True),
            address_pairs=shared(frozenset(pairs)),
            qos_policy=port.get("qos_policy_id"),
            dns_name=port.get("dns_name") or "",
            has_dhcp_options=bool(port.get("extra_dhcp_opts")),
            host=shared(port.get("binding:host_id") or ""),
            vif_type=shared(port.get("binding:vif_type") or ""),
            vif_details=_details(json.dumps(port.get("binding:vif_details") or {})),
            parent_of=(port.get("trunk_details") or {}).get("trunk_id"),
            tags=tuple(port.get("tags", ())),
            revision=port.get("revision_number", 0),
            updated=updated_at(port),
        )


class Ports:
    """Every method raises NeutronError. All but `create` are safe to repeat."""

    def __init__(self, api: Api, mark: Mark) -> None:
        self._api = api
        self._mark = mark

    def create(self, profile: Profile, network_id: str, count: int, fields: Json) -> list[NeutronPort]:
        """Create marked ports in one call, with an address on every subnet of the profile.

        After an unclear error some may exist: look with `ours`.
        """
        port = {
            "project_id": profile.project,
            "network_id": network_id,
            "fixed_ips": [{"subnet_id": subnet} for subnet in profile.subnets],
            "security_groups": list(profile.security_groups),
            "description": self._mark.description,
            **({"tags": list(self._mark.tags)} if self._mark.tags else {}),
            **fields,
        }
        created = self._api.create("ports", {"ports": [port] * count})["ports"]
        return [NeutronPort.from_json(one) for one in created]

    def matching(self, filters: Query, *, doubt_empty: bool = True) -> list[NeutronPort]:
        """Return ports whoever's they are."""
        return list(self._api.list_as(NeutronPort.from_json, "ports", _FIELDS, filters, doubt_empty=doubt_empty))

    def ours(self, filters: Query | None = None, *, doubt_empty: bool = True) -> list[NeutronPort]:
        marked = self.matching({**(filters or {}), "description": self._mark.description}, doubt_empty=doubt_empty)
        return [port for port in marked if self.is_ours(port)]

    def named(self, names: Collection[str]) -> list[NeutronPort]:
        return [NeutronPort.from_json(port) for port in self._api.list_by("ports", _FIELDS, "name", names)]

    def of_servers(self, ids: Collection[str]) -> list[NeutronPort]:
        return [NeutronPort.from_json(port) for port in self._api.list_by("ports", _FIELDS, "device_id", ids)]

    def in_groups(self, group_ids: Collection[str]) -> list[NeutronPort]:
        found = self._api.list_by("ports", _FIELDS, "security_groups", group_ids)
        return [NeutronPort.from_json(port) for port in found]

    def is_ours(self, port: NeutronPort) -> bool:
        return port.description == self._mark.description and not port.is_taken

    def is_anothers(self, port: NeutronPort) -> bool:
        """A port that has merely lost its mark is not."""
        return port.is_taken or self._mark.is_another_clusters(port.description)

    def by_id(self, ids: Collection[str]) -> dict[str, NeutronPort]:
        return {port["id"]: NeutronPort.from_json(port) for port in self._api.list_by("ports", _FIELDS, "id", ids)}

    def find(self, port_id: str) -> NeutronPort | None:
        port = self._api.find(f"/ports/{port_id}")
        return NeutronPort.from_json(port) if port else None

    def active_among(self, ids: Collection[str]) -> set[str]:
        ports = self._api.list_by("ports", ("id", "status"), "id", ids)
        return {port["id"] for port in ports if port["status"] == "ACTIVE"}

    def update(self, port_id: str, changes: Json, proof: Proof, revision: int = 0) -> NeutronPort:
        """Given a revision, fail with status 412 if the port has changed since."""
        return NeutronPort.from_json(
            self._api.change(f"/ports/{port_id}", {"port": changes}, proof, revision or None)["port"]
        )

    def tag(self, port: NeutronPort) -> None:
        self._mark.tag(self._api, "ports", port.id, port.tags)

    def delete(self, port_id: str, proof: Proof) -> None:
        """Recent Neutrons let no member delete a port with a compute: owner, so give up our own claim if need be."""
        try:
            self._api.delete(f"/ports/{port_id}", proof)
        except NeutronError as error:
            port = self.find(port_id) if error.status == HTTPStatus.FORBIDDEN else None
            if port is None or port.owner not in (POD_OWNER, GATEWAY_OWNER):
                raise
            self.update(port_id, {"device_owner": ""}, proof, port.revision)
            self._api.delete(f"/ports/{port_id}", proof)
