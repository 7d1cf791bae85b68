"""Which subports a pod leaves with open connections.

The hypervisor would let their peers reach the port's next holder, past its security groups, and a VM cannot make it
forget them. A TCP connection still shows when the sandbox ends. A UDP socket goes with its process, so it must be seen
while the pod runs.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from kuryr_pool.daemon.kernel import netns, sockets
from kuryr_pool.daemon.kernel.sockets import Socket
from kuryr_pool.daemon.links.plan import PodLink
from kuryr_pool.daemon.state.attachment import Attachment

_UDP_TRACKED = 180.0  # the longest that Linux or Open vSwitch keeps a silent flow, by default
_DNS = 53
_FIRST_EPHEMERAL_PORT = 32768


@dataclass(slots=True)
class _Seen:
    sockets: set[Socket] = field(default_factory=set)
    refused: int = 0
    was_refusing: bool = False
    last_flow: dict[str, float] = field(default_factory=dict)  # by port id


class ConnectionWatch:
    """One thread calls `look`; any may call `left_open`."""

    def __init__(self) -> None:
        self._seen: dict[Attachment, _Seen] = {}

    def look(self, attachments: Iterable[Attachment]) -> None:
        self._seen = {one: self._seen.get(one) or _Seen() for one in attachments if _watched(one)}
        for attachment, seen in self._seen.items():
            try:
                with netns.entered(attachment.netns):
                    found, refused = set(sockets.udp_sockets()), sockets.udp_refused()
            except OSError:  # The sandbox has ended.
                continue
            # A resolver's socket, or its late answer, is there for a moment only.
            lasting = {one for one in found if one in seen.sockets or not _may_be_a_resolvers(one)}
            refusing = refused > seen.refused
            for link in _watched(attachment):
                if (refusing and seen.was_refusing) or any(_crosses(link, one) for one in lasting):
                    seen.last_flow[link.port_id] = time.monotonic()
            seen.sockets, seen.refused, seen.was_refusing = found, refused, refusing

    def left_open(self, attachment: Attachment) -> list[str]:
        """Return the ids of such ports. Call before the links go. A sandbox that is out of sight may have had any."""
        links = _watched(attachment)
        if not links or netns.identify(attachment.netns) != attachment.inode:
            return [link.port_id for link in links]
        with netns.entered(attachment.netns):
            found = sockets.tcp_connections() + sockets.udp_sockets()
        flows, since = self._seen.get(attachment, _Seen()).last_flow, time.monotonic() - _UDP_TRACKED
        return [
            link.port_id
            for link in links
            if flows.get(link.port_id, since) > since or any(_crosses(link, socket) for socket in found)
        ]


def _crosses(link: PodLink, socket: Socket) -> bool:
    """Whether a peer could use the socket's flow later."""
    own = {address.ip for address in link.layout.addresses}
    return (socket.local.is_unspecified or socket.local in own) and socket.remote not in own


def _watched(attachment: Attachment) -> list[PodLink]:
    return [link for link in attachment.links if link.parent.vlan_id is not None]


def _may_be_a_resolvers(socket: Socket) -> bool:
    return socket.remote_port == _DNS or (not socket.remote_port and socket.local_port >= _FIRST_EPHEMERAL_PORT)
