"""What pods need to know of subnets, cached: it seldom changes, and every new port needs it."""

import itertools
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from kuryr_pool.model.addresses import addresses_among, parse_address, parse_range
from kuryr_pool.model.families import Family, by_family, has_one_of_each
from kuryr_pool.model.port import Address, Plug, Port, Profile, Subnet
from kuryr_pool.model.reading import Json
from kuryr_pool.model.room import Room
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.api import Api
from kuryr_pool.neutron.mark import Mark
from kuryr_pool.neutron.networks import parse_network_name
from kuryr_pool.neutron.ports import NeutronPort
from kuryr_pool.neutron.routers import parse_route

_FIELDS = ("id", "name", "description", "network_id", "cidr", "gateway_ip", "host_routes", "dns_nameservers")
_IPV6_MODES = ("ipv6_address_mode", "ipv6_ra_mode")
_COUNTED_AT_ONCE = 50  # subnets, whose filter must fit a URL
_OF_NETWORKS = ("id", "mtu", "admin_state_up", "port_security_enabled")


class NetworkFacts(NamedTuple):
    mtu: int  # Neutron's own; 0 if it does not say
    enabled: bool
    port_security: bool  # the default for its ports


class Subnets:
    """Every method that may ask Neutron raises TroubleError."""

    def __init__(self, api: Api, mark: Mark, mtu_limit: int = 0) -> None:
        self._api = api
        self._mark = mark
        self._mtu_limit = mtu_limit
        self._known: dict[str, Subnet] = {}
        self.networks: dict[str, NetworkFacts] = {}  # by id, of the subnets that `refresh` has read

    def remember(self, subnets: Iterable[Subnet]) -> None:
        self._known.update((subnet.id, subnet) for subnet in subnets)

    def refresh(self, ids: Collection[str]) -> dict[str, Subnet]:
        """Read these subnets anew, and return those that exist."""
        found = self._api.list_by("subnets", _FIELDS, "id", ids)
        networks = self._api.list_by("networks", _OF_NETWORKS, "id", {subnet["network_id"] for subnet in found})
        self.networks |= {
            one["id"]: NetworkFacts(
                one.get("mtu") or 0, one.get("admin_state_up", True), one.get("port_security_enabled", True)
            )
            for one in networks
        }
        mtus = {network["id"]: self.networks[network["id"]].mtu for network in networks}
        subnets = {one["id"]: self._parse(one, mtus[one["network_id"]]) for one in found if one["network_id"] in mtus}
        self._known.update(subnets)
        return subnets

    def forget(self, ids: Iterable[str]) -> None:
        for subnet_id in ids:
            self._known.pop(subnet_id, None)

    def get(self, ids: Sequence[str]) -> list[Subnet]:
        known = {one: subnet for one in ids if (subnet := self._known.get(one))}
        known |= self.refresh(set(ids) - known.keys())
        if missing := sorted(set(ids) - known.keys()):
            raise TroubleError("SubnetNotFound", f"Subnet {missing[0]} does not exist, or we may not see it")
        return [known[one] for one in ids]

    def learn(self, ids: Collection[str]) -> None:
        """Read those that are not known yet. One that is gone is no error."""
        self.refresh([one for one in ids if one not in self._known])

    def families(self, ids: Sequence[str]) -> list[Family]:
        """Makes no call. A subnet that has yet to be read is a family of its own, so that no port seems to fit."""
        return by_family({one: known.cidr.version if (known := self._known.get(one)) else one for one in ids})

    def versions(self, ids: Sequence[str]) -> set[int]:
        """Of those that have been read. Makes no call."""
        return {known.cidr.version for one in ids if (known := self._known.get(one))}

    def fits(self, own: Profile, due: Profile) -> bool:
        """Whether a port with the profile `own` has just what is due. Makes no call."""
        return own == due or (due.covers(own) and has_one_of_each(own.subnets, self.families(due.subnets)))

    def choices(self, ids: Sequence[str]) -> list[tuple[str, ...]]:
        """Return each way to take one subnet of each family. The lowest come first, and IPv4 changes first."""
        subnets = sorted(self.get(ids), key=lambda one: (-one.cidr.version, int(one.cidr.network_address)))
        families = by_family({one.id: one.cidr.version for one in subnets})
        return [tuple(sorted(choice)) for choice in itertools.product(*families)]

    def port_fields(self, network_id: str) -> Json:
        """What a new port on the network needs to take groups. Only its owner may say so, so it is not said in vain."""
        facts = self.networks.get(network_id)
        return {"port_security_enabled": True} if facts and not facts.port_security else {}

    def project_of(self, subnet_id: str) -> str:
        return str(self._api.call("GET", f"/subnets/{subnet_id}")["subnet"]["project_id"])

    def automatic(self, network_id: str) -> set[str]:
        """Return the subnets on which each port of the network gets an address, asked for or not."""
        found = self._api.list("subnets", ("id", *_IPV6_MODES), {"network_id": network_id})
        return {one["id"] for one in found for mode in _IPV6_MODES if one.get(mode) in ("slaac", "dhcpv6-stateless")}

    def describe(self, port: NeutronPort, plug: Plug) -> Port:
        """Return the port as a node needs it."""
        return Port(port.id, port.mac, self.addresses(port), plug, port.active)

    def addresses(self, port: NeutronPort) -> tuple[Address, ...]:
        """IPv4 first."""
        subnets = self.get([subnet for subnet, _ in port.fixed_ips])
        addresses = [Address(ip, subnet) for (_, ip), subnet in zip(port.fixed_ips, subnets, strict=True)]
        return tuple(sorted(addresses, key=lambda address: (address.ip.version, str(address.ip))))

    def rooms(self, ids: Collection[str], own_project: str = "") -> dict[str, Room]:
        """Of those that exist. Count from the ports that we can see: Neutron's own figure is for admins only."""
        wanted = sorted(ids)
        rooms: dict[str, Room] = {}
        for start in range(0, len(wanted), _COUNTED_AT_ONCE):
            rooms |= self._count(wanted[start : start + _COUNTED_AT_ONCE], own_project)
        return rooms

    def _count(self, ids: Sequence[str], own_project: str) -> dict[str, Room]:
        subnets = self._api.list("subnets", ("id", "project_id", "ip_version", "allocation_pools"), {"id": ids})
        spans = {one["id"]: [_span(pool) for pool in one["allocation_pools"]] for one in subnets}

        used: Counter[str] = Counter()
        # Only a network's owner and an admin see all its ports. To be shown one of the owner's is to be either.
        projects_seen = {one: {own_project} for one in spans}
        on_them = {"fixed_ips": [f"subnet_id={one}" for one in spans]}
        ports = self._api.list_as(_places, "ports", ("id", "project_id", "fixed_ips"), on_them) if spans else ()
        for project, subnet, address in itertools.chain.from_iterable(ports):
            if subnet in spans:
                projects_seen[subnet].add(project)
                used[subnet] += any(address in span for span in spans[subnet])
        return {
            one["id"]: Room(
                size=sum(span.stop - span.start for span in spans[one["id"]]),
                used=used[one["id"]],
                partial=one["project_id"] not in projects_seen[one["id"]],
                ip_version=one["ip_version"],
            )
            for one in subnets
        }

    def _parse(self, subnet: Json, mtu: int) -> Subnet:
        ours, (uid, _, pool) = subnet["description"] == self._mark.description, parse_network_name(subnet["name"])
        return Subnet(
            id=subnet["id"],
            network_id=subnet["network_id"],
            cidr=parse_range(subnet["cidr"]),
            gateway=parse_address(subnet["gateway_ip"]) if subnet["gateway_ip"] else None,
            mtu=min((one for one in (mtu, self._mtu_limit) if one), default=0),
            routes=tuple(map(parse_route, subnet["host_routes"])),
            dns=addresses_among(subnet["dns_nameservers"]),
            namespace_uid=uid if ours else None,
            subnet_pool=pool if ours else "",
        )


def _places(port: Json) -> list[tuple[str, str, int]]:
    """Return its project, the subnet and the address, for each of its addresses."""
    project = sys.intern(port["project_id"])
    return [(project, sys.intern(one["subnet_id"]), int(parse_address(one["ip_address"]))) for one in port["fixed_ips"]]


def _span(pool: Json) -> range:
    return range(int(parse_address(pool["start"])), int(parse_address(pool["end"])) + 1)
