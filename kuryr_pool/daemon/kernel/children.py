"""The links that pods hold: children of a parked veth or of the trunk, in whatever namespace.

Before a child is made, the parent's namespace gives the pod's namespace an id. Through that id the
child can be found and deleted for as long as it exists, even when no path leads to it any more.
"""

import errno
import struct
from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import lru_cache

from pyroute2.netlink import NLM_F_DUMP
from pyroute2.netlink.rtnl import RTM_GETNSID, RTM_NEWNSID
from pyroute2.netlink.rtnl.nsidmsg import nsidmsg

from kuryr_pool.daemon.kernel import links, netns
from kuryr_pool.daemon.kernel.links import Link
from kuryr_pool.daemon.kernel.netlink import HEADER, Netlink, decode, encode

# We choose a child's index, so that its addresses and routes can be encoded before it exists. It is drawn anew for each
# sandbox, and so tells one sandbox's link from the next. The first release gave FIRST_INDEX plus the link's position.
FIRST_INDEX = 1_000_000
INDEXES = range(FIRST_INDEX + 100, 16_000_000, 2)  # a veth's other end has the next one
_DESCRIPTOR = struct.Struct("=I")
_ANY_NSID = 0xFFFFFFFF
_IFLA_VLAN_ID = 1
_ASSIGN_NSID = encode(nsidmsg, RTM_NEWNSID, 0, [("NETNSA_NSID", _ANY_NSID), ("NETNSA_FD", 0)])
_GET_NSID = encode(nsidmsg, RTM_GETNSID, 0, [("NETNSA_FD", 0)])
_LIST_NSIDS = encode(nsidmsg, RTM_GETNSID, NLM_F_DUMP, [])


@dataclass(frozen=True)
class Parent:
    """A place for exactly one child: the kernel refuses a second."""

    namespace: str | None  # None is the node's own
    index: int
    vlan_id: int | None = None


@dataclass(frozen=True)
class Child:
    link: Link
    nsid: int | None  # by which the parent's namespace knows the child's; None if they are the same


class RefusedError(OSError):
    """The parent is gone or has a child already, or the child's name is taken."""


def creation(parent: Parent, name: str, index: int, mac: str, mtu: int) -> bytes:
    """Encode the request for `create`.

    With an index given, older kernels do not mistake the node's own eth0 for the link to be made.
    """
    if parent.vlan_id is None:
        return links.create_passthru(name, parent.index, index, net_ns_fd=0)
    return links.create_vlan(name, parent.index, parent.vlan_id, index, address=mac, mtu=mtu, net_ns_fd=0)


def _aimed(request: bytes, namespace: int) -> bytes:
    """Fill in a request whose last attribute is a namespace's descriptor."""
    return request[: -_DESCRIPTOR.size] + _DESCRIPTOR.pack(namespace)


def create(parent: Parent, request: bytes, namespace: int) -> None:
    """Make the child directly in `namespace`: moving a link would wait for the kernel's readers."""
    with netns.entered(parent.namespace), Netlink() as netlink:
        netlink.change(_aimed(_ASSIGN_NSID, namespace), tolerate=(errno.EEXIST,))
        try:
            netlink.change(_aimed(request, namespace))
        except OSError as error:
            if error.errno in (errno.EEXIST, errno.EINVAL, errno.EBUSY, errno.ENODEV):
                raise RefusedError(*error.args) from error
            raise


def _nsids(netlink: Netlink, request: bytes) -> list[int]:
    return [_nsid(reply[HEADER.size :]) for reply in netlink.query(request)]


@lru_cache(maxsize=1024)
def _nsid(body: bytes) -> int:
    header = HEADER.pack(HEADER.size + len(body), RTM_NEWNSID, 0, 0, 0)
    return int(decode(nsidmsg, header + body).get_attr("NETNSA_NSID"))


def _search(netlink: Netlink, kind: str, containing: bytes = b"", skip: Container[int] = ()) -> Iterator[Child]:
    """Yield the links whose lower link is in the socket's namespace."""
    for link in links.dump(netlink, kind=kind, containing=containing, skip=skip):
        if link.lower_nsid is None:
            yield Child(link, None)
    for nsid in _nsids(netlink, _LIST_NSIDS):
        try:
            candidates = links.dump(netlink, kind=kind, nsid=nsid, containing=containing, skip=skip)
        except OSError as error:
            if error.errno == errno.EINVAL:  # The namespace is going, and its links with it.
                continue
            raise
        for link in candidates:
            with netns.opened() as here:
                if link.lower_nsid in _nsids(netlink, _aimed(_GET_NSID, here)):
                    yield Child(link, nsid)


def find(parent: Parent) -> list[Child]:
    if parent.namespace is not None and netns.identify(parent.namespace) is None:
        return []
    if parent.vlan_id is None:
        kind, mark = "macvlan", b""
    else:
        kind, mark = "vlan", struct.pack("=HHH", 6, _IFLA_VLAN_ID, parent.vlan_id)
    with netns.entered(parent.namespace), Netlink() as netlink:
        found = _search(netlink, kind, mark)
        return [child for child in found if (child.link.lower, child.link.vlan_id) == (parent.index, parent.vlan_id)]


def vlans(skip: Container[int]) -> list[Child]:
    """List the VLAN links of the node's interfaces, but for those with the indexes in `skip`."""
    with Netlink() as netlink:
        return list(_search(netlink, "vlan", skip=skip))
