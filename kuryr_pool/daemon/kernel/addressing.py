"""Addresses and routes: requests that set them, and look-ups."""

import socket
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
from typing import Any

from pyroute2.netlink import NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL
from pyroute2.netlink.rtnl import (
    RTM_DELADDR,
    RTM_DELROUTE,
    RTM_GETADDR,
    RTM_GETROUTE,
    RTM_NEWADDR,
    RTM_NEWROUTE,
)
from pyroute2.netlink.rtnl.ifaddrmsg import IFA_F_NODAD, ifaddrmsg
from pyroute2.netlink.rtnl.rtmsg import RTNH_F_ONLINK, rtmsg

from kuryr_pool.daemon.kernel.netlink import Netlink, decode, encode

Address = IPv4Interface | IPv6Interface
Network = IPv4Network | IPv6Network

_FAMILY = {4: socket.AF_INET, 6: socket.AF_INET6}
_MAIN_TABLE, _UNICAST = 254, 1
_OUR_PROTOCOL = 107  # marks a route as ours; no routing daemon has registered it
_SCOPE_GLOBAL, _SCOPE_LINK = 0, 253


@dataclass(frozen=True)
class KernelRoute:
    destination: Network
    via: IPv4Address | IPv6Address | None
    onlink: bool = field(default=False, compare=False)  # `via` is on the link, though not in its subnet


def _address(kind: int, flags: int, index: int, address: Address) -> bytes:
    attributes = [("IFA_LOCAL", str(address.ip)), ("IFA_ADDRESS", str(address.ip))]
    fields = {"family": _FAMILY[address.version], "prefixlen": address.network.prefixlen, "index": index}
    # Neutron has made the address unique, so it is usable without duplicate detection.
    return encode(ifaddrmsg, kind, flags, attributes, **fields, flags=IFA_F_NODAD * (address.version == 6))


def add_address(index: int, address: Address) -> bytes:
    return _address(RTM_NEWADDR, NLM_F_CREATE | NLM_F_EXCL, index, address)


def remove_address(index: int, address: Address) -> bytes:
    return _address(RTM_DELADDR, 0, index, address)


def addresses(netlink: Netlink) -> list[tuple[int, Address]]:
    """List the addresses of global scope, each with its link's index."""
    messages = [decode(ifaddrmsg, data) for data in netlink.query(encode(ifaddrmsg, RTM_GETADDR, NLM_F_DUMP, []))]
    return [
        (m["index"], ip_interface((m.get_attr("IFA_LOCAL") or m.get_attr("IFA_ADDRESS"), m["prefixlen"])))
        for m in messages
        if m["scope"] == _SCOPE_GLOBAL and m["family"] in _FAMILY.values()
    ]


def _route(kind: int, flags: int, index: int, route: KernelRoute) -> bytes:
    attributes: list[tuple[str, Any]] = [("RTA_DST", str(route.destination.network_address)), ("RTA_OIF", index)]
    fields = {
        "family": _FAMILY[route.destination.version],
        "dst_len": route.destination.prefixlen,
        "table": _MAIN_TABLE,
        "proto": _OUR_PROTOCOL,
        "type": _UNICAST,
    }
    if route.via is None:
        return encode(rtmsg, kind, flags, attributes, **fields, scope=_SCOPE_LINK)
    attributes.append(("RTA_GATEWAY", str(route.via)))
    return encode(rtmsg, kind, flags, attributes, **fields, flags=RTNH_F_ONLINK * route.onlink)


def add_route(index: int, route: KernelRoute) -> bytes:
    return _route(RTM_NEWROUTE, NLM_F_CREATE | NLM_F_EXCL, index, route)


def remove_route(index: int, route: KernelRoute) -> bytes:
    return _route(RTM_DELROUTE, 0, index, route)


def routes(netlink: Netlink, own_on: int | None = None) -> list[KernelRoute]:
    """List all routes or, given a link's index, only those that `add_route` put on it."""
    found = []
    # pyroute2 encodes a request for no family as one for IPv4.
    dumps = (encode(rtmsg, RTM_GETROUTE, NLM_F_DUMP, [], family=family) for family in _FAMILY.values())
    for data in chain.from_iterable(map(netlink.query, dumps)):
        message = decode(rtmsg, data)
        wanted = own_on is None or (message["proto"], message.get_attr("RTA_OIF")) == (_OUR_PROTOCOL, own_on)
        if wanted and message["family"] in _FAMILY.values():
            anywhere = "0.0.0.0" if message["family"] == socket.AF_INET else "::"
            destination = ip_network((message.get_attr("RTA_DST", anywhere), message["dst_len"]))
            via = message.get_attr("RTA_GATEWAY")
            found.append(KernelRoute(destination, via and ip_address(via)))
    return found
