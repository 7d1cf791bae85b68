"""The addresses that a claim's port is made with, and whether its author may have them."""

import itertools
from collections.abc import Collection, Sequence

from kuryr_pool.model.addresses import IpAddress, addresses_among, listed
from kuryr_pool.model.claim import PortClaim
from kuryr_pool.model.cluster import Namespace
from kuryr_pool.model.port import Subnet
from kuryr_pool.model.reading import Json
from kuryr_pool.model.trouble import NotYetError, TroubleError
from kuryr_pool.teams.directory import Directory


def check_spec(claim: PortClaim, namespace: Namespace | None, teams: Directory) -> None:
    """Raises TroubleError or NotYetError."""
    if claim.fault:
        raise TroubleError("InvalidClaim", f"PortClaim {claim.name}: {claim.fault}")
    if not claim.addresses:
        return
    if claim.status.port_id and not set(claim.addresses) <= set(addresses_of(claim)):
        raise TroubleError(
            "InvalidClaim",
            f"PortClaim {claim.name} has {listed(addresses_of(claim))}, which cannot change to "
            f"{listed(claim.addresses)}: delete the claim, and make another",
        )
    if namespace is None:
        raise NotYetError(f"namespace {claim.namespace} is not known")
    team = teams.team_of(namespace)
    profile = teams.get(team.name) if team else None
    allowed = profile.spec.allowed.ranges if profile and profile.spec else ()
    if forbidden := [one for one in claim.addresses if not any(one in cidr for cidr in allowed)]:
        where = f"NetworkProfile {team.name}" if team else f"a NetworkProfile that selects namespace {namespace.name}"
        raise TroubleError(
            "AddressNotAllowed",
            f"PortClaim {claim.name} chooses {listed(forbidden)}, which is not in allowed.addresses of {where}",
        )


def addresses_of(claim: PortClaim) -> tuple[IpAddress, ...]:
    """Those that it has, or else those that it chooses."""
    return addresses_among(claim.status.addresses) or claim.addresses


def fixed_ips(claim: PortClaim, subnets: Sequence[Subnet], automatic: Collection[str]) -> list[tuple[Json, ...]]:
    """Return each way to make its port: in a family of which it has no address, any subnet will do.

    On the `automatic` subnets it gets its address from its MAC, and Neutron lets nobody name one. Raises TroubleError.
    """
    entries: dict[int, list[Json]] = {}
    for subnet in subnets:
        entries.setdefault(subnet.cidr.version, []).append({"subnet_id": subnet.id})
    for address in addresses_of(claim):
        if not (home := next((one for one in subnets if address in one.cidr), None)):
            raise TroubleError(
                "AddressNotInSubnet",
                f"PortClaim {claim.name} is for {address}, which is not in the namespace's "
                f"{listed(one.cidr for one in subnets)}",
            )
        follows_from_mac = home.id in automatic and claim.status.mac
        entries[address.version] = [{"subnet_id": home.id} | ({} if follows_from_mac else {"ip_address": str(address)})]
    return list(itertools.product(*entries.values()))
