"""ICMP echo from inside a pod's network, without the cost of starting a program."""

import socket
import struct

from .hosts import network_namespace
from .tasks import Word

_REQUEST, _REPLY = 8, 0
_MESSAGE = struct.Struct("!BBHHHI")  # type, code, checksum, identifier, sequence, and a wider sequence as the payload


def open_socket(netns: Word) -> socket.socket:
    with network_namespace(netns):
        return socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP)


def request(identifier: int, number: int) -> bytes:
    fields = (identifier, number & 0xFFFF, number)
    total = sum(struct.unpack("!6H", _MESSAGE.pack(_REQUEST, 0, 0, *fields)))
    return _MESSAGE.pack(_REQUEST, 0, -total % 0xFFFF, *fields)


def answered(packet: bytes, identifier: int) -> int | None:
    """The number of the request that this IP packet answers, if it answers one of ours."""
    message = packet[(packet[0] & 0xF) * 4 :]
    if len(message) != _MESSAGE.size:
        return None
    kind, _, _, theirs, _, number = _MESSAGE.unpack(message)
    return number if (kind, theirs) == (_REPLY, identifier) else None
