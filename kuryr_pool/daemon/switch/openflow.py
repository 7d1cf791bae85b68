"""The few things asked of ovs-vswitchd itself, over a bridge's management socket."""

import socket
import struct
from pathlib import Path

from kuryr_pool.model.addresses import IpAddress

_HEADER = struct.Struct("!BBHI")
_VERSION = 4  # OpenFlow 1.3
_HELLO, _ERROR, _EXPERIMENTER, _BARRIER_REQUEST, _BARRIER_REPLY = 0, 1, 4, 20, 21
_MULTIPART_REQUEST, _MULTIPART_REPLY, _AGGREGATE, _ANY = 18, 19, 2, 0xFFFFFFFF
_FIRST_TABLE, _ALL_TABLES = 0, 0xFF
_MATCH, _IN_PORT = 1, 0x80000004
_SUM = struct.Struct("!24xI")  # after the counts of packets and bytes
_NICIRA, _CT_FLUSH_ZONE, _CT_FLUSH = 0x2320, 29, 32
_ORIGINAL_TUPLE, _ZONE = 0, 2
_SOURCE, _DESTINATION = 0, 1
# 0 is any protocol. Asked to forget an ICMPv6 flow, version 3.1.0 aborts; such a flow admits only echo replies.
_FLUSHED = {4: (0,), 6: (socket.IPPROTO_TCP, socket.IPPROTO_UDP, socket.IPPROTO_SCTP)}
_TIMEOUT = 5


class RefusedError(OSError):
    """ovs-vswitchd answered with an error."""


def _message(kind: int, body: bytes = b"") -> bytes:
    return _HEADER.pack(_VERSION, kind, _HEADER.size + len(body), 0) + body


def _property(kind: int, value: bytes) -> bytes:
    length = 4 + len(value)
    return struct.pack("!HH", kind, length) + value + bytes(-length % 8)


def _exchange(switch: socket.socket, path: Path, request: bytes) -> bytes:
    """Return the body of the multipart reply, if the request has one."""
    switch.settimeout(_TIMEOUT)
    switch.connect(str(path))
    switch.sendall(_message(_HELLO) + request + _message(_BARRIER_REQUEST))
    answer = b""
    with switch.makefile("rb") as replies:
        while len(header := replies.read(_HEADER.size)) == _HEADER.size:
            _, kind, length, _ = _HEADER.unpack(header)
            body = replies.read(length - _HEADER.size)
            if kind == _ERROR:
                raise RefusedError(f"ovs-vswitchd refused the request with OpenFlow error {body[:4].hex()}")
            if kind == _MULTIPART_REPLY:
                answer = body
            if kind == _BARRIER_REPLY:
                return answer
    raise ConnectionError("ovs-vswitchd closed the connection")


def count_first_flows(switch: socket.socket, path: Path) -> int:
    """Connect the socket, which stays open, and return how many flows the bridge's first table has."""
    return _count(switch, path, _FIRST_TABLE, b"")


def count_flows_from(path: Path, number: int) -> int:
    """Return how many flows are just for the packets that come in by the port with that number."""
    with socket.socket(socket.AF_UNIX) as switch:
        return _count(switch, path, _ALL_TABLES, struct.pack("!II", _IN_PORT, number))


def _count(switch: socket.socket, path: Path, table: int, fields: bytes) -> int:
    request = struct.pack("!H6xB3xII20x", _AGGREGATE, table, _ANY, _ANY) + _property(_MATCH, fields)
    answer = _exchange(switch, path, _message(_MULTIPART_REQUEST, request))
    if len(answer) < _SUM.size:
        raise OSError("ovs-vswitchd did not count its flows")
    return int(_SUM.unpack_from(answer)[0])


def flush_zone(path: Path, zone: int) -> None:
    """Forget the connections tracked in one zone, on the kernel or the user-space datapath."""
    with socket.socket(socket.AF_UNIX) as switch:
        _exchange(switch, path, _message(_EXPERIMENTER, struct.pack("!II6xH", _NICIRA, _CT_FLUSH_ZONE, zone)))


def flush_address(path: Path, zone: int, address: IpAddress) -> None:
    """Forget a zone's connections that have the address at either end. Before version 3.1 it raises RefusedError."""
    as_ipv6 = address.packed if address.version == 6 else bytes(10) + b"\xff\xff" + address.packed
    tuples = [_property(_ORIGINAL_TUPLE, bytes(4) + _property(end, as_ipv6)) for end in (_SOURCE, _DESTINATION)]
    in_zone = _property(_ZONE, struct.pack("!H", zone))
    heads = (struct.pack("!IIB7x", _NICIRA, _CT_FLUSH, protocol) for protocol in _FLUSHED[address.version])
    requests = (_message(_EXPERIMENTER, head + one + in_zone) for head in heads for one in tuples)
    with socket.socket(socket.AF_UNIX) as switch:
        _exchange(switch, path, b"".join(requests))
