"""The two things asked of ovs-vswitchd itself, over a bridge's management socket."""

import socket
import struct
from pathlib import Path

_HEADER = struct.Struct("!BBHI")
_VERSION = 4  # OpenFlow 1.3
_HELLO, _ERROR, _EXPERIMENTER, _BARRIER_REQUEST, _BARRIER_REPLY = 0, 1, 4, 20, 21
_MULTIPART_REQUEST, _MULTIPART_REPLY, _AGGREGATE, _ANY = 18, 19, 2, 0xFFFFFFFF
_SUM_UP_FIRST_TABLE = struct.pack("!H6xB3xII20xHH4x", _AGGREGATE, 0, _ANY, _ANY, 1, 4)  # with an empty match
_SUM = struct.Struct("!24xI")  # after the counts of packets and bytes
_NICIRA, _CT_FLUSH_ZONE = 0x2320, 29
_TIMEOUT = 5


def _message(kind: int, body: bytes = b"") -> bytes:
    return _HEADER.pack(_VERSION, kind, _HEADER.size + len(body), 0) + body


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
                raise OSError(f"ovs-vswitchd refused the request with OpenFlow error {body[:4].hex()}")
            if kind == _MULTIPART_REPLY:
                answer = body
            if kind == _BARRIER_REPLY:
                return answer
    raise ConnectionError("ovs-vswitchd closed the connection")


def count_first_flows(switch: socket.socket, path: Path) -> int:
    """Connect the socket, which stays open, and return how many flows the bridge's first table has."""
    answer = _exchange(switch, path, _message(_MULTIPART_REQUEST, _SUM_UP_FIRST_TABLE))
    if len(answer) < _SUM.size:
        raise OSError("ovs-vswitchd did not count its flows")
    return int(_SUM.unpack_from(answer)[0])


def flush_zone(path: Path, zone: int) -> None:
    """Forget the connections tracked in one zone, on the kernel or the user-space datapath."""
    with socket.socket(socket.AF_UNIX) as switch:
        _exchange(switch, path, _message(_EXPERIMENTER, struct.pack("!II6xH", _NICIRA, _CT_FLUSH_ZONE, zone)))
