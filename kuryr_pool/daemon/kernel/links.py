"""Links: requests that make and change them, and look-ups."""

import ctypes
import errno
import fcntl
import os
import socket
import struct
from collections.abc import Container
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pyroute2.netlink import NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL
from pyroute2.netlink.rtnl import RTM_DELLINK, RTM_GETLINK, RTM_NEWLINK, RTM_SETLINK
from pyroute2.netlink.rtnl.ifinfmsg import IFF_NOARP, IFF_UP, ifinfmsg

from kuryr_pool.daemon.kernel.netlink import HEADER, Netlink, attribute, decode, encode, extended

_SIOCGIFFLAGS, _SIOCETHTOOL, _ETHTOOL_STXCSUM = 0x8913, 0x8946, 0x17
_FLAGS = struct.Struct("16sH22x")
_INDEX = struct.Struct("=4xi")
_SKIP_STATISTICS = ("IFLA_EXT_MASK", 1 << 3)
_IFLA_AF_SPEC, _IFLA_INET_CONF, _IFLA_INET6_ADDR_GEN_MODE, _NO_ADDRESS = 26, 1, 8, b"\1"
_IPV4_SETTINGS = {"forwarding": 1, "rp_filter": 8, "arp_ignore": 19, "accept_local": 23, "src_valid_mark": 24}


@dataclass(frozen=True)
class Link:
    index: int
    name: str
    kind: str | None
    mac: str
    mtu: int
    up: bool
    alias: str | None
    master: int | None
    lower: int | None
    lower_nsid: int | None
    vlan_id: int | None
    unfiltered: bool  # promiscuous, or receiving all multicast


def _parse(data: bytes) -> Link:
    message = decode(ifinfmsg, data)
    kind = message.get_nested("IFLA_LINKINFO", "IFLA_INFO_KIND")
    return Link(
        index=message["index"],
        name=message.get_attr("IFLA_IFNAME"),
        kind=kind,
        mac=message.get_attr("IFLA_ADDRESS"),
        mtu=message.get_attr("IFLA_MTU"),
        up=bool(message["flags"] & IFF_UP),
        alias=message.get_attr("IFLA_IFALIAS"),
        master=message.get_attr("IFLA_MASTER"),
        lower=message.get_attr("IFLA_LINK"),
        lower_nsid=message.get_attr("IFLA_LINK_NETNSID"),
        vlan_id=message.get_nested("IFLA_LINKINFO", "IFLA_INFO_DATA", "IFLA_VLAN_ID") if kind == "vlan" else None,
        unfiltered=bool(message.get_attr("IFLA_PROMISCUITY") or message.get_attr("IFLA_ALLMULTI")),
    )


def _attributes(values: dict[str, Any]) -> list[tuple[str, Any]]:
    return [(f"IFLA_{name.upper()}", value) for name, value in values.items() if value is not None]


def find(netlink: Netlink, name: str) -> Link | None:
    try:
        (reply,) = netlink.query(encode(ifinfmsg, RTM_GETLINK, 0, [("IFLA_IFNAME", name), _SKIP_STATISTICS]))
    except OSError as error:
        if error.errno == errno.ENODEV:
            return None
        raise
    return _parse(reply)


def index_of(name: str) -> int | None:
    """Look in this thread's namespace. Far quicker than `find`."""
    try:
        return socket.if_nametoindex(name)
    except OSError:
        return None


def exists(name: str) -> bool:
    return index_of(name) is not None


def is_up(name: str) -> bool:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        try:
            return bool(_FLAGS.unpack(fcntl.ioctl(handle, _SIOCGIFFLAGS, _FLAGS.pack(name.encode(), 0)))[1] & IFF_UP)
        except OSError:
            return False


def indexes() -> set[int]:
    return {index for index, _ in socket.if_nameindex()}


def require(netlink: Netlink, name: str) -> Link:
    if link := find(netlink, name):
        return link
    raise OSError(errno.ENODEV, f"there is no link {name}")


def names() -> list[str]:
    """From their settings' folders, which spares a dump of the links."""
    return [name for name in os.listdir("/proc/sys/net/ipv4/conf") if name not in ("all", "default")]


def dump(
    netlink: Netlink,
    *,
    kind: str | None = None,
    nsid: int | None = None,
    master: int | None = None,
    containing: bytes = b"",
    skip: Container[int] = (),
) -> list[Link]:
    """List the links of the socket's namespace, or of the one that it knows as `nsid`.

    `containing` and the indexes in `skip` drop links before the cost of decoding them.
    """
    replies = netlink.query(_dump_request(kind, nsid, master), containing)
    found = (_parse(reply) for reply in replies if _INDEX.unpack_from(reply, HEADER.size)[0] not in skip)
    return [link for link in found if kind in (None, link.kind)]


@lru_cache(maxsize=1024)
def _dump_request(kind: str | None, nsid: int | None, master: int | None) -> bytes:
    wanted = _attributes({"linkinfo": kind and _info(kind), "if_netnsid": nsid, "master": master})
    return encode(ifinfmsg, RTM_GETLINK, NLM_F_DUMP, [*wanted, _SKIP_STATISTICS])


def _info(kind: str, **data: Any) -> dict[str, Any]:
    details = {"attrs": _attributes(data)} if data else None
    return {"attrs": _attributes({"info_kind": kind, "info_data": details})}


def _create(name: str, info: dict[str, Any], index: int = 0, **values: Any) -> bytes:
    attributes = _attributes({"ifname": name, "linkinfo": info, **values})
    return encode(ifinfmsg, RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, attributes, index=index)


def create_bridge(name: str, mtu: int) -> bytes:
    # Without ageing it floods like a hub, so it cannot learn an address on the wrong side.
    hub = {"br_ageing_time": 0, "br_forward_delay": 0, "br_mcast_snooping": 0}
    # Its frames pass iptables, and so the security groups, whatever the node's default.
    return _create(name, _info("bridge", **hub, br_nf_call_iptables=1, br_nf_call_ip6tables=1), mtu=mtu)


def create_veth(name: str, peer: str, mtu: int, index: int = 0, mac: str | None = None, **peer_values: Any) -> bytes:
    return _create_veth(name, index, {"address": mac}, {"attrs": _attributes({"ifname": peer, **peer_values})}, mtu)


def create_point_to_point(name: str, index: int, peer: str, peer_index: int, mac: str, mtu: int) -> bytes:
    """A veth whose ends share a MAC address and send every frame to it, so neither asks for a neighbour.

    The request ends with the descriptor of the peer's namespace, which is yet to be filled in.
    """
    attributes = _attributes({"ifname": peer, "address": mac, "net_ns_fd": 0})
    other_end = {"index": peer_index, "flags": IFF_NOARP, "change": IFF_NOARP, "attrs": attributes}
    return _create_veth(name, index, {"address": mac}, other_end, mtu, flags=IFF_NOARP, change=IFF_NOARP)


def _create_veth(name: str, index: int, values: dict[str, Any], peer: dict[str, Any], mtu: int, **fields: int) -> bytes:
    # One queue: the default is one for each processor, and the kernel then waits to take the others away.
    shared = {"mtu": mtu, "num_tx_queues": 1, "num_rx_queues": 1}
    peer = peer | {"attrs": _attributes(shared) + peer["attrs"]}
    info = {"attrs": [("IFLA_INFO_KIND", "veth"), ("IFLA_INFO_DATA", {"attrs": [("VETH_INFO_PEER", peer)]})]}
    attributes = _attributes({"ifname": name, **shared, **values, "linkinfo": info})
    return encode(ifinfmsg, RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, attributes, index=index, **fields)


def create_passthru(name: str, lower: int, index: int = 0, **values: Any) -> bytes:
    # A veth filters nothing anyway. Making it promiscuous would wake the switch, and write to the kernel's log.
    info = _info("macvlan", macvlan_mode="passthru", macvlan_flags="nopromisc")
    return _create(name, info, index, link=lower, **values)


def create_vlan(name: str, lower: int, vlan_id: int, index: int = 0, **values: Any) -> bytes:
    return _create(name, _info("vlan", vlan_id=vlan_id), index, link=lower, **values)


def bring_up(index: int, **values: Any) -> bytes:
    return encode(ifinfmsg, RTM_SETLINK, 0, _attributes(values), index=index, flags=IFF_UP, change=IFF_UP)


def set_ipv4(index: int, **settings: int) -> bytes:
    """Set some of net/ipv4/conf/LINK, far quicker than through /proc."""
    values = (attribute(_IPV4_SETTINGS[name], struct.pack("=I", value)) for name, value in settings.items())
    return _set_for_family(index, socket.AF_INET, attribute(_IFLA_INET_CONF, *values))


def generate_no_ipv6_address(index: int) -> bytes:
    """A kernel without IPv6 answers EAFNOSUPPORT."""
    return _set_for_family(index, socket.AF_INET6, attribute(_IFLA_INET6_ADDR_GEN_MODE, _NO_ADDRESS))


def _set_for_family(index: int, family: int, setting: bytes) -> bytes:
    request = encode(ifinfmsg, RTM_SETLINK, 0, [], index=index)
    return extended(request, attribute(_IFLA_AF_SPEC, attribute(family, setting)))


def set_mtu(index: int, mtu: int) -> bytes:
    return encode(ifinfmsg, RTM_SETLINK, 0, [("IFLA_MTU", mtu)], index=index)


def set_alias(index: int, alias: str) -> bytes:
    return encode(ifinfmsg, RTM_SETLINK, 0, [("IFLA_IFALIAS", alias)], index=index)


def delete(netlink: Netlink, index: int, nsid: int | None = None) -> None:
    request = encode(ifinfmsg, RTM_DELLINK, 0, _attributes({"if_netnsid": nsid}), index=index)
    netlink.change(request, tolerate=(errno.ENODEV, errno.EINVAL))  # the link, or its namespace, went first


def disable_checksum_offload(name: str) -> None:
    command = ctypes.create_string_buffer(struct.pack("II", _ETHTOOL_STXCSUM, 0))
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        fcntl.ioctl(handle, _SIOCETHTOOL, struct.pack("16sP16x", name.encode(), ctypes.addressof(command)))
