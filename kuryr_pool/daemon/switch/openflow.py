"""The two things asked of ovs-vswitchd itself, over a bridge's management socket."""

import socket
import struct
from pathlib import Path

_HEADER = struct.Struct("!BBHI")
_VERSION = 4  # OpenFlow 1.3
_HELLO, _ERROR, _EXPERIMENTER, _BARRIER_REQUEST, _BARRIER_REPLY = 0, 1, 4, 20, 21
_NICIRA, _CT_FLUSH_ZONE = 0x2320, 29
_TIMEOUT = 5


def _message(kind: int, body: bytes = b"") -> bytes:
    return _HEADER.pack(_VERSION, kind, _HEADER.size + len(body), 0) + body


def _run(path: Path, request: bytes) -> None:
    with socket.socket(socket.AF_UNIX) as switch, switch.makefile("rb") as replies:
        switch.settimeout(_TIMEOUT)
        switch.connect(str(path))
        switch.sendall(_message(_HELLO) + request + _message(_BARRIER_REQUEST))
        while len(header := replies.read(_HEADER.size)) == _HEADER.size:
            _, kind, length, _ = _HEADER.unpack(header)
            body = replies.read(length - _HEADER.size)
            if kind == _ERROR:
                raise OSError(f"ovs-vswitchd refused the request with OpenFlow error {body[:4].hex()}")
            if kind == _BARRIER_REPLY:
                return
    raise ConnectionError("ovs-vswitchd closed the connection")


def ping(path: Path) -> None:
    _run(path, b"")


def flush_zone(path: Path, zone: int) -> None:
    """Forget the connections tracked in one zone, on the kernel or the user-space datapath."""
    _run(path, _message(_EXPERIMENTER, struct.pack("!II6xH", _NICIRA, _CT_FLUSH_ZONE, zone)))
