"""The links that pods hold: children of a parked veth or of the trunk, in whatever namespace.

Before a child is made, the parent's namespace gives the pod's namespace an id. Through that id the
child can be found and deleted for as long as it exists, even when no path leads to it any more.
"""

import errno
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from pyroute2.netlink import NLM_F_DUMP
from pyroute2.netlink.rtnl import RTM_GETNSID, RTM_NEWNSID
from pyroute2.netlink.rtnl.nsidmsg import nsidmsg

from kuryr_pool.daemon.kernel import links, netns
from kuryr_pool.daemon.kernel.links import Link
from kuryr_pool.daemon.kernel.netlink import Netlink, decode, encode

_DESCRIPTOR = struct.Struct("=I")
_ANY_NSID = 0xFFFFFFFF
_IFLA_VLAN_ID = 1
_ASSIGN_NSID = encode(nsidmsg, RTM_NEWNSID, 0, [("NETNSA_NSID", _ANY_NSID), ("NETNSA_FD", 0)])
_LIST_NSIDS = encode(nsidmsg, RTM_GETNSID, NLM_F_DUMP, [])


@dataclass(frozen=True)
class Parent:
    """A place for exactly one child: the kernel refuses a second."""

    namespace: str | None  # None is the node's own
    index: int
    vlan_id: int | None = None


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
    return [decode(nsidmsg, reply).get_attr("NETNSA_NSID") for reply in netlink.query(request)]


def _search(netlink: Netlink, parent: Parent) -> Iterator[tuple[int, Link]]:
    if parent.vlan_id is None:
        kind, mark = "macvlan", b""
    else:
        kind, mark = "vlan", struct.pack("=HHH", 6, _IFLA_VLAN_ID, parent.vlan_id)
    for nsid in _nsids(netlink, _LIST_NSIDS):
        try:
            candidates = links.dump(netlink, kind=kind, nsid=nsid, containing=mark)
        except OSError as error:
            if error.errno == errno.EINVAL:  # The namespace is going, and its links with it.
                continue
            raise
        for link in candidates:
            if (link.lower, link.vlan_id) == (parent.index, parent.vlan_id):
                with netns.opened() as here:
                    own = _nsids(netlink, encode(nsidmsg, RTM_GETNSID, 0, [("NETNSA_FD", here)]))
                if link.lower_nsid in own:
                    yield nsid, link


def _is_gone(parent: Parent) -> bool:
    return parent.namespace is not None and netns.identify(parent.namespace) is None


def exists(parent: Parent) -> bool:
    if _is_gone(parent):
        return False
    with netns.entered(parent.namespace), Netlink() as netlink:
        return any(_search(netlink, parent))


def remove(parent: Parent) -> bool:
    """Return whether there was a child to delete."""
    if _is_gone(parent):
        return False
    with netns.entered(parent.namespace), Netlink() as netlink:
        found = list(_search(netlink, parent))
        for nsid, link in found:
            links.delete(netlink, link, nsid)
    return bool(found)
