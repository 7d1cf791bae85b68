"""The networks that are made for namespaces."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from kuryr_pool.model.addresses import IpRange, parse_range
from kuryr_pool.model.cluster import Namespace
from kuryr_pool.model.proof import Proof
from kuryr_pool.model.reading import Json
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.api import Api
from kuryr_pool.neutron.mark import Mark


@dataclass(frozen=True)
class NamespaceNetwork:
    id: str
    namespace_uid: str
    namespace_name: str
    subnets: Mapping[str, int]  # with their IP versions: those on the router, or with none there, one of the family
    doubles: Mapping[str, int]  # the others, of creates that landed late or were cut short
    subnet_pool: str = ""  # a NetworkProfile's; empty for the network that kuryr.conf asks for
    project: str = ""


@dataclass(frozen=True)
class NeutronNetwork:
    id: str
    name: str
    description: str
    subnets: tuple[str, ...]
    tags: tuple[str, ...]


@dataclass(frozen=True)
class SubnetPool:
    id: str
    ip_version: int
    prefixes: tuple[IpRange, ...]


def network_name(namespace: Namespace, subnet_pool: str = "") -> str:
    """As Kuryr's. The UID keeps a namespace from inheriting the network of an earlier namesake."""
    return "/".join(filter(None, (namespace.uid, namespace.name, subnet_pool)))


def parse_network_name(name: str) -> tuple[str, str, str]:
    """Return the namespace's UID and name, and the subnet pool. What is not there is empty."""
    uid, namespace, subnet_pool, *_ = (*name.split("/", 2), "", "")
    return uid, namespace, subnet_pool


def _network(network: Json, subnets: list[Json], routed: Collection[str]) -> NamespaceNetwork:
    leading = {one["ip_version"]: one["id"] for one in sorted(subnets, key=lambda one: one["id"] in routed)}
    chosen = {one["id"]: one["ip_version"] for one in subnets if one["id"] in routed or one["id"] in leading.values()}
    doubles = {one["id"]: one["ip_version"] for one in subnets if one["id"] not in chosen}
    uid, name, subnet_pool = parse_network_name(network["name"])
    return NamespaceNetwork(network["id"], uid, name, chosen, doubles, subnet_pool, network["project_id"])


class Networks:
    """Every method raises TroubleError. Before repeating a create, look with `ours`."""

    def __init__(self, api: Api, mark: Mark, mtu: int = 0) -> None:
        self._api = api
        self._mark = mark
        self._mtu = mtu

    def ours(self, name: str | None = None, routed: Collection[str] = ()) -> list[NamespaceNetwork]:
        """Of a family's subnets, those that are `routed` count. Only a list by name proves an absence."""
        filters = {"description": self._mark.description, **({"name": name} if name else {})}
        networks = self._api.list("networks", ("id", "name", "project_id"), filters, doubt_empty=bool(name or routed))
        subnets: dict[str, list[Json]] = {network["id"]: [] for network in networks}
        for subnet in self._api.list("subnets", ("id", "network_id", "ip_version"), filters) if networks else ():
            subnets.get(subnet["network_id"], []).append(subnet)
        return [_network(network, subnets[network["id"]], routed) for network in networks if "/" in network["name"]]

    def marked(self) -> dict[str, str]:
        """Return the names of all that have our mark, by id, even of those that someone has renamed."""
        networks = self._api.list("networks", ("id", "name"), {"description": self._mark.description})
        return {network["id"]: network["name"] for network in networks}

    def find(self, key: Literal["id", "name"], values: Collection[str]) -> list[NeutronNetwork]:
        """Whoever made them."""
        found = self._api.list_by("networks", ("id", "name", "description", "subnets", "tags"), key, values)
        return [
            NeutronNetwork(
                one["id"], one["name"], one["description"] or "", tuple(one["subnets"]), tuple(one.get("tags", ()))
            )
            for one in found
        ]

    def subnet_pools(self, ids: Sequence[str]) -> list[SubnetPool]:
        found = self._api.list_by("subnetpools", ("id", "ip_version", "prefixes"), "id", ids)
        if missing := set(ids) - {pool["id"] for pool in found}:
            raise TroubleError("SubnetPoolNotFound", f"Subnet pool {min(missing)} does not exist, or we may not see it")
        return [SubnetPool(pool["id"], pool["ip_version"], tuple(map(parse_range, pool["prefixes"]))) for pool in found]

    def create(self, name: str, project: str) -> NamespaceNetwork:
        network_id = self._create("network", name, project, {"mtu": self._mtu} if self._mtu else {})
        return _network({"id": network_id, "name": name, "project_id": project}, [], ())

    def create_subnet(self, network_id: str, name: str, project: str, pool: SubnetPool, length: int | None) -> str:
        fields = {"network_id": network_id, "subnetpool_id": pool.id, "ip_version": pool.ip_version}
        return self._create(
            "subnet", name, project, fields | {"enable_dhcp": False} | ({"prefixlen": length} if length else {})
        )

    def delete(self, network_id: str, proof: Proof) -> None:
        """Its subnets go with it. Neutron refuses while a port is left on it."""
        self._api.delete(f"/networks/{network_id}", proof)

    def delete_subnet(self, subnet_id: str, proof: Proof) -> None:
        self._api.delete(f"/subnets/{subnet_id}", proof)

    def take_over(self, network_id: str, subnet_ids: Collection[str], namespace: Namespace, proof: Proof) -> None:
        ours = {"name": network_name(namespace), "description": self._mark.description}
        # The network comes last: if ours lacked a subnet, it would be given a new one.
        for subnet_id in subnet_ids:
            self._api.change(f"/subnets/{subnet_id}", {"subnet": ours}, proof)
        self._api.change(f"/networks/{network_id}", {"network": ours}, proof)

    def _create(self, kind: str, name: str, project: str, fields: Json) -> str:
        common = {"name": name, "description": self._mark.description, "project_id": project}
        created = self._api.create(f"{kind}s", {kind: {**common, **fields}})[kind]
        self._mark.tag(self._api, f"{kind}s", created["id"], ())
        return str(created["id"])
