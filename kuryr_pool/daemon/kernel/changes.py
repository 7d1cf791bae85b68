"""Whether any link, address, route or rule has changed, so that an idle node need not look at each."""

import errno
import socket

from pyroute2.netlink import NLM_F_DUMP, rtnl
from pyroute2.netlink.rtnl.ndmsg import NTF_PROXY, ndmsg

from kuryr_pool.daemon.kernel.netlink import HEADER, SOL_NETLINK, Netlink, encode

_LISTEN_ALL_NSID = 8
_GROUPS = (
    *(rtnl.RTNLGRP_LINK, rtnl.RTNLGRP_IPV4_IFADDR, rtnl.RTNLGRP_IPV4_ROUTE, rtnl.RTNLGRP_IPV4_RULE),
    *(rtnl.RTNLGRP_IPV6_IFADDR, rtnl.RTNLGRP_IPV6_ROUTE, rtnl.RTNLGRP_IPV6_RULE),
)
_LIST_PROXIES = encode(ndmsg, rtnl.RTM_GETNEIGH, NLM_F_DUMP, [], flags=NTF_PROXY)


class Changes:
    """In this thread's namespace, and in every other that has a veth to it. One thread asks."""

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, socket.NETLINK_ROUTE)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)  # An overflow says as much as the messages.
        self._socket.setsockopt(SOL_NETLINK, _LISTEN_ALL_NSID, 1)
        self._socket.bind((0, sum(1 << group - 1 for group in _GROUPS)))
        self._proxies: int | None = None

    def close(self) -> None:
        self._socket.close()

    def happened(self) -> bool:
        """Since the last call. True at the first."""
        with Netlink() as netlink:  # The kernel announces no change to these.
            proxies = hash(tuple(entry[HEADER.size :] for entry in netlink.query(_LIST_PROXIES)))
        changed, self._proxies = proxies != self._proxies, proxies
        while True:
            try:
                self._socket.recv(1)
            except BlockingIOError:
                return changed
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    raise
            changed = True
