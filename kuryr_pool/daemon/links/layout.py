"""What a link should be. ADD applies this one description, CHECK compares with it, and repair adds what it lacks."""

import errno
import itertools
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from kuryr_pool.daemon.kernel import addressing, links, netns, rules
from kuryr_pool.daemon.kernel.addressing import MAIN_TABLE, Address, KernelRoute, Network
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.daemon.kernel.rules import Rule
from kuryr_pool.model.addresses import IpAddress
from kuryr_pool.model.reading import Json

_PRIORITY = 3070  # of a rule in a pod


@dataclass(frozen=True, slots=True)
class Gap:
    """A part of a layout that the kernel lacks."""

    what: str
    request: bytes  # which closes it
    destination: Network | None = None  # if it is a route
    table: int = MAIN_TABLE


@dataclass(frozen=True, slots=True)
class Layout:
    name: str
    index: int
    addresses: tuple[Address, ...]
    routes: tuple[KernelRoute, ...]
    bare_routes: tuple[Network, ...] = ()  # the first release recorded no next hops: these can only be checked
    own_routes: tuple[KernelRoute, ...] = ()  # for what is sent from its addresses, in the table of its index
    # As a CNI result lists them. Worked out here, so that ADD need not.
    listed_routes: tuple[Json, ...] = field(init=False, compare=False)

    def __post_init__(self) -> None:
        routes = ({"dst": str(one.destination)} | ({"gw": str(one.via)} if one.via else {}) for one in self.routes)
        object.__setattr__(self, "listed_routes", tuple(routes))

    def requests(self) -> bytes:
        """Encode all that a link just made lacks."""
        return b"".join(gap.request for gap in self._gaps(up=False, addresses=(), routes=()))

    def gaps(self, netlink: Netlink) -> list[Gap]:
        link = links.find(netlink, self.name)
        if link is None or link.index != self.index:
            return [Gap(f"{self.name} is missing", b"")]
        addresses = [address for index, address in addressing.addresses(netlink) if index == self.index]
        return list(self._gaps(link.up, addresses, addressing.routes(netlink, own_on=self.index)))

    def apply(self, netlink: Netlink, requests: bytes) -> None:
        """Run what `requests` gave, or those of some gaps, in the link's namespace."""
        # Neutron gives every address and route, so the link neither probes for duplicates nor heeds routers.
        has_ipv6 = any(address.version == 6 for address in self.addresses)
        if has_ipv6:
            netns.set_sysctl(f"ipv6/conf/{self.name}/accept_dad", 0)
            netns.set_sysctl(f"ipv6/conf/{self.name}/accept_ra", 0)
        netns.set_sysctl(f"ipv6/conf/{self.name}/disable_ipv6", int(not has_ipv6))
        # Somebody else's route to the same place stays, such as another plugin's default.
        netlink.change(requests, tolerate=(errno.EEXIST,))

    def repair(self, netlink: Netlink) -> None:
        self.apply(netlink, b"".join(gap.request for gap in self.gaps(netlink)))

    def restore(self, netlink: Netlink) -> list[str]:
        """Repair a running pod's link, and say what it lacked. A route that another has replaced stays away."""
        gaps, reached = self.gaps(netlink), {(route.destination, route.table) for route in addressing.routes(netlink)}
        if all(gap.destination for gap in gaps):  # Otherwise the kernel makes the subnets' routes with the addresses.
            subnets = [KernelRoute(address.network, None) for address in self.addresses]
            gaps[:0] = [_missing(one.destination, addressing.add_route(self.index, one)) for one in subnets]
        if gaps := [gap for gap in gaps if gap.request and (gap.destination, gap.table) not in reached]:
            self.apply(netlink, b"".join(gap.request for gap in gaps))
        return [gap.what for gap in gaps]

    def unrecoverable(self, netlink: Netlink) -> list[Gap]:
        reached = {route.destination for route in addressing.routes(netlink)} if self.bare_routes else ()
        return [_missing(place, b"") for place in self.bare_routes if place not in reached]

    def _gaps(self, up: bool, addresses: Collection[Address], routes: Collection[KernelRoute]) -> Iterator[Gap]:
        if not up:
            yield Gap(f"{self.name} is down", links.bring_up(self.index))
        for address in self.addresses:
            if address not in addresses:
                yield Gap(f"{self.name} lacks the address {address}", addressing.add_address(self.index, address))
        missing = {one.destination: addressing.add_route(self.index, one) for one in self.routes if one not in routes}
        missing |= {place: b"" for place in self.bare_routes if all(one.destination != place for one in routes)}
        yield from itertools.starmap(_missing, missing.items())
        for route in (one for one in self.own_routes if one not in routes):
            sources = (address.ip for address in self.addresses if address.version == route.destination.version)
            leading_there = (rules.add(Rule(one.version, _PRIORITY, table=route.table, source=one)) for one in sources)
            request = b"".join([addressing.add_route(self.index, route), *leading_there])
            yield Gap(
                f"{self.name} lacks its own route to {route.destination}", request, route.destination, route.table
            )


def _missing(destination: Network, request: bytes) -> Gap:
    return Gap(f"the route to {destination} is missing", request, destination)


def route_from(addresses: Iterable[Address], destination: Network, via: IpAddress | None) -> KernelRoute:
    if via is None or via.is_unspecified:  # Neutron's way to say that the destination is on the link
        return KernelRoute(destination, None)
    return KernelRoute(destination, via, onlink=not any(via in own.network for own in addresses))
