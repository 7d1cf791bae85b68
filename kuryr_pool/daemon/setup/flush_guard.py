"""Keeps a flush of the ruleset from opening the node.

A table that belongs to a socket outlasts a flush. Ours drops the pods' packets that lack the mark which our main table
gives, so nothing passes until that is back. It ends with the daemon, and so never holds up a node that has none.
"""

import logging

from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.daemon.guard.routed import POD_PREFIX, PORT_PREFIX
from kuryr_pool.daemon.kernel import nft_netlink
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.daemon.kernel.nft_netlink import FORWARD, IIFNAME, OIFNAME, PREROUTING, lacks_mark, name_begins

LOG = logging.getLogger(__name__)

_TABLE = nft_netlink.Table("inet", "kuryr_pool_guard")


class FlushGuard:
    """The caller does the locking."""

    def __init__(self, mark_bits: int) -> None:
        self._mark_bits = mark_bits
        self._owner: Netlink | None = None

    def ensure(self) -> None:
        """Call once the main table is there."""
        if self._owner:
            return
        self._owner, unmarked = nft_netlink.connect(), lacks_mark(self._mark_bits)
        from_others = [name_begins(IIFNAME, prefix, negated=True) for prefix in (POD_PREFIX, PORT_PREFIX)]
        # Each chain comes straight after the mark is set, before other software can change it.
        requests = [
            _TABLE.create_owned(),
            _TABLE.create_chain("arrival", PREROUTING, -449),
            _TABLE.drop_if("arrival", unmarked, name_begins(IIFNAME, POD_PREFIX)),
            _TABLE.drop_if("arrival", unmarked, name_begins(IIFNAME, PORT_PREFIX)),
            _TABLE.create_chain("forward", FORWARD, -449),
            _TABLE.drop_if("forward", unmarked, name_begins(OIFNAME, POD_PREFIX), *from_others),
        ]
        try:
            nft_netlink.commit(self._owner, b"".join(requests))
        except NodeError as error:
            LOG.warning("A flush of the ruleset will open pods for up to a second; that needs Linux 5.13: %s", error)

    def remove(self) -> None:
        if self._owner:
            self._owner.close()
            self._owner = None
