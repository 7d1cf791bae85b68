"""Addresses, routes and proxy neighbours: requests that set them, and look-ups."""

import socket
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from ipaddress import (
    IPv4Address,
    IPv4Interface,
    IPv4Network,
    IPv6Address,
    IPv6Interface,
    IPv6Network,
    ip_address,
    ip_interface,
    ip_network,
)
from itertools import chain

from pyroute2.netlink import NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, NLM_F_REPLACE
from pyroute2.netlink.rtnl import (
    RTM_DELADDR,
    RTM_DELROUTE,
    RTM_GETADDR,
    RTM_GETROUTE,
    RTM_NEWADDR,
    RTM_NEWNEIGH,
    RTM_NEWROUTE,
)
from pyroute2.netlink.rtnl.ifaddrmsg import IFA_F_NODAD, ifaddrmsg
from pyroute2.netlink.rtnl.ndmsg import NTF_PROXY, ndmsg
from pyroute2.netlink.rtnl.rtmsg import RTNH_F_ONLINK, rtmsg

from kuryr_pool.daemon.kernel.netlink import HEADER, Netlink, attribute, decode, encode

Address = IPv4Interface | IPv6Interface
Network = IPv4Network | IPv6Network

FAMILY = {4: socket.AF_INET, 6: socket.AF_INET6}
OUR_PROTOCOL = 107  # marks a route as ours; no routing daemon has registered it
EVERYWHERE = {4: ip_network("0.0.0.0/0"), 6: ip_network("::/0")}
MAIN_TABLE = 254
_LOCAL_TABLE, _UNICAST, _LOCAL = 255, 1, 2
_SCOPE_GLOBAL, _SCOPE_LINK, _SCOPE_HOST = 0, 253, 254
_SCOPE_AT = HEADER.size + 3  # in an address's message
_RTA_OIF = 4
_LIST_ADDRESSES = encode(ifaddrmsg, RTM_GETADDR, NLM_F_DUMP, [])
# pyroute2 encodes a request for no family as one for IPv4.
_LIST_ROUTES = [encode(rtmsg, RTM_GETROUTE, NLM_F_DUMP, [], family=family) for family in FAMILY.values()]


@dataclass(frozen=True)
class KernelRoute:
    destination: Network
    via: IPv4Address | IPv6Address | None
    onlink: bool = field(default=False, compare=False)  # `via` is on the link, though not in its subnet
    table: int = MAIN_TABLE


def _address(kind: int, flags: int, index: int, address: Address, scope: int = _SCOPE_GLOBAL) -> bytes:
    attributes = [("IFA_LOCAL", str(address.ip)), ("IFA_ADDRESS", str(address.ip))]
    fields = {"family": FAMILY[address.version], "prefixlen": address.network.prefixlen, "index": index}
    # Neutron has made the address unique, so it is usable without duplicate detection.
    return encode(ifaddrmsg, kind, flags, attributes, **fields, scope=scope, flags=IFA_F_NODAD * (address.version == 6))


def add_address(index: int, address: Address) -> bytes:
    return _address(RTM_NEWADDR, NLM_F_CREATE | NLM_F_EXCL, index, address)


def add_arp_sender(index: int, address: IPv4Address) -> bytes:
    """Have the link's ARP requests come from an address that is not the node's. Tolerate EEXIST and ESRCH.

    With its scope the kernel picks it for nothing else, and without its local route it takes no packet for it.
    """
    attributes = [("RTA_DST", str(address)), ("RTA_OIF", index)]
    local = {"family": socket.AF_INET, "dst_len": 32, "table": _LOCAL_TABLE, "type": _LOCAL, "scope": _SCOPE_HOST}
    addition = _address(RTM_NEWADDR, NLM_F_CREATE | NLM_F_EXCL, index, IPv4Interface(address), _SCOPE_LINK)
    return addition + encode(rtmsg, RTM_DELROUTE, 0, attributes, **local)


def add_proxy(index: int, address: IPv4Address | IPv6Address) -> bytes:
    """Have the link answer its neighbours' queries for the address."""
    fields = {"family": FAMILY[address.version], "ifindex": index, "flags": NTF_PROXY}
    return encode(ndmsg, RTM_NEWNEIGH, NLM_F_CREATE, [("NDA_DST", str(address))], **fields)


def remove_address(index: int, address: Address) -> bytes:
    return _address(RTM_DELADDR, 0, index, address)


def addresses(netlink: Netlink) -> list[tuple[int, Address]]:
    """List the addresses of global scope, each with its link's index."""
    messages = [decode(ifaddrmsg, data) for data in netlink.query(_LIST_ADDRESSES) if data[_SCOPE_AT] == _SCOPE_GLOBAL]
    return [
        (m["index"], ip_interface((m.get_attr("IFA_LOCAL") or m.get_attr("IFA_ADDRESS"), m["prefixlen"])))
        for m in messages
        if m["family"] in FAMILY.values()
    ]


def _route(kind: int, flags: int, index: int, route: KernelRoute) -> bytes:
    destination = route.destination
    attributes = [("RTA_DST", str(destination.network_address)), ("RTA_OIF", index), ("RTA_TABLE", route.table)]
    fields = {
        "family": FAMILY[destination.version],
        "dst_len": destination.prefixlen,
        "proto": OUR_PROTOCOL,
        "type": _UNICAST,
    }
    if route.via is None:
        return encode(rtmsg, kind, flags, attributes, **fields, scope=_SCOPE_LINK)
    attributes.append(("RTA_GATEWAY", str(route.via)))
    return encode(rtmsg, kind, flags, attributes, **fields, flags=RTNH_F_ONLINK * route.onlink)


def add_route(index: int, route: KernelRoute, *, replace: bool = False) -> bytes:
    return _route(RTM_NEWROUTE, NLM_F_CREATE | (NLM_F_REPLACE if replace else NLM_F_EXCL), index, route)


def remove_route(index: int, route: KernelRoute) -> bytes:
    return _route(RTM_DELROUTE, 0, index, route)


def routes(netlink: Netlink, own_on: int | None = None) -> list[KernelRoute]:
    """List all routes or, given a link's index, only those that `add_route` put on it."""
    if own_on is None:
        return [route for _, _, route in _routes(netlink, b"")]
    on_link = _routes(netlink, attribute(_RTA_OIF, struct.pack("=I", own_on)))
    return [route for protocol, index, route in on_link if (protocol, index) == (OUR_PROTOCOL, own_on)]


def own_routes(netlink: Netlink) -> list[tuple[int, KernelRoute]]:
    """List those that `add_route` made, each with its link's index."""
    return [(index, route) for protocol, index, route in _routes(netlink, b"") if protocol == OUR_PROTOCOL]


def fingerprint(netlink: Netlink) -> int:
    """A number that changes with the addresses and routes, at a fraction of the cost of listing them."""
    return hash(tuple(data[HEADER.size :] for dump in (_LIST_ADDRESSES, *_LIST_ROUTES) for data in netlink.query(dump)))


def _routes(netlink: Netlink, containing: bytes) -> Iterator[tuple[int, int, KernelRoute]]:
    for data in chain.from_iterable(netlink.query(dump, containing) for dump in _LIST_ROUTES):
        message = decode(rtmsg, data)
        if message["family"] in FAMILY.values():
            anywhere = "0.0.0.0" if message["family"] == socket.AF_INET else "::"
            destination = ip_network((message.get_attr("RTA_DST", anywhere), message["dst_len"]))
            via, onlink = message.get_attr("RTA_GATEWAY"), bool(message["flags"] & RTNH_F_ONLINK)
            route = KernelRoute(destination, via and ip_address(via), onlink, message.get_attr("RTA_TABLE"))
            yield message["proto"], message.get_attr("RTA_OIF"), route
