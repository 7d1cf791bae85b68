"""The kernel's connection tracker, which holds Service translations and some back ends' filter state."""

import errno
import struct
from collections.abc import Collection
from ipaddress import IPv4Address, IPv6Address

from pyroute2.netlink import NETLINK_NETFILTER, NLM_F_DUMP, NLM_F_REQUEST
from pyroute2.netlink.nfnetlink import NFNL_SUBSYS_CTNETLINK
from pyroute2.netlink.nfnetlink.nfctsocket import IPCTNL_MSG_CT_DELETE, IPCTNL_MSG_CT_GET, nfct_msg

from kuryr_pool.daemon.kernel.netlink import HEADER, Netlink, encode

_GET = NFNL_SUBSYS_CTNETLINK << 8 | IPCTNL_MSG_CT_GET
_DELETE = NFNL_SUBSYS_CTNETLINK << 8 | IPCTNL_MSG_CT_DELETE
_SOURCE_ATTRIBUTE = {4: 1, 6: 3}
_NOT_IN_THIS_KERNEL = (errno.EPROTONOSUPPORT, errno.EOPNOTSUPP, errno.EINVAL)


def forget(addresses: Collection[IPv4Address | IPv6Address]) -> None:
    """Delete every connection that has one of the addresses at either end."""
    if not addresses:
        return
    # Either end is the source of one direction. Matching its bytes spares decoding a large table.
    marks = [struct.pack("=HH", 4 + len(a.packed), _SOURCE_ATTRIBUTE[a.version]) + a.packed for a in addresses]
    try:
        with Netlink(NETLINK_NETFILTER) as netlink:
            for entry in netlink.query(encode(nfct_msg, _GET, NLM_F_DUMP, [])):
                if any(mark in entry for mark in marks):
                    deletion = HEADER.pack(len(entry), _DELETE, NLM_F_REQUEST, 0, 0) + entry[HEADER.size :]
                    netlink.change(deletion, tolerate=(errno.ENOENT,))
    except OSError as error:
        if error.errno not in _NOT_IN_THIS_KERNEL:
            raise
