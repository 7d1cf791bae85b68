"""The kernel's connection tracker, which holds Service translations and some back ends' filter state."""

import errno
import socket
import struct
from collections.abc import Collection, Iterator
from ipaddress import IPv4Address, IPv6Address

from pyroute2.netlink import NETLINK_NETFILTER, NLA_F_NESTED, NLM_F_DUMP, NLM_F_REQUEST
from pyroute2.netlink.nfnetlink import NFNL_SUBSYS_CTNETLINK
from pyroute2.netlink.nfnetlink.nfctsocket import IPCTNL_MSG_CT_DELETE, IPCTNL_MSG_CT_GET, nfct_msg

from kuryr_pool.daemon.kernel.netlink import HEADER, Netlink, attribute, encode, extended

_GET = NFNL_SUBSYS_CTNETLINK << 8 | IPCTNL_MSG_CT_GET
_DELETE = NFNL_SUBSYS_CTNETLINK << 8 | IPCTNL_MSG_CT_DELETE
_SOURCE_ATTRIBUTE = {4: 1, 6: 3}
_ORIGINAL, _REPLY = 1, 2  # the same numbers for a tuple and for its part of a filter
_TUPLE_IP, _FILTER, _BY_SOURCE = 1, 25, struct.pack("=I", 1)
_NOT_IN_THIS_KERNEL = (errno.EPROTONOSUPPORT, errno.EOPNOTSUPP, errno.EINVAL)


def forget(addresses: Collection[IPv4Address | IPv6Address]) -> None:
    """Delete every connection that has one of the addresses at either end."""
    if not addresses:
        return
    try:
        with Netlink(NETLINK_NETFILTER) as netlink:
            for address in addresses:
                # Either end is the source of one direction.
                source = attribute(_SOURCE_ATTRIBUTE[address.version], address.packed)
                for dump in _dumps(address.version, source):
                    for entry in netlink.query(dump, containing=source):
                        deletion = HEADER.pack(len(entry), _DELETE, NLM_F_REQUEST, 0, 0) + entry[HEADER.size :]
                        netlink.change(deletion, tolerate=(errno.ENOENT,))
    except OSError as error:
        if error.errno not in _NOT_IN_THIS_KERNEL:
            raise


def _dumps(version: int, source: bytes) -> Iterator[bytes]:
    """Have the kernel pick the entries, so that a large table does not pass through this process."""
    if version == 6:  # Kernels have had this filter's test of IPv6 addresses the wrong way round.
        yield encode(nfct_msg, _GET, NLM_F_DUMP, [], nfgen_family=socket.AF_INET6)
        return
    dump = encode(nfct_msg, _GET, NLM_F_DUMP, [], nfgen_family=socket.AF_INET)
    for direction in (_ORIGINAL, _REPLY):
        wanted = attribute(direction | NLA_F_NESTED, attribute(_TUPLE_IP | NLA_F_NESTED, source))
        yield extended(dump, wanted, attribute(_FILTER | NLA_F_NESTED, attribute(direction, _BY_SOURCE)))
