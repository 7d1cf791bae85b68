"""A plain netlink socket for messages that pyroute2 encodes and decodes.

pyroute2's own sockets take a millisecond to open and encode each request as it is sent. Here a
request is bytes, so it can be encoded before the pod exists, and a batch is one system call.
"""

import errno
import os
import socket
import struct
from collections.abc import Container, Iterator
from typing import Any, Self

from pyroute2.netlink import NLA_F_NESTED, NLM_F_DUMP_INTR, NLM_F_MULTI, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR
from retrying import retry

HEADER = struct.Struct("=IHHII")
_ERROR_CODE = struct.Struct("=i")
SOL_NETLINK, _NETLINK_CAP_ACK, _NETLINK_EXT_ACK = 270, 10, 11
_NLM_F_ACK_TLVS = 0x200
_SO_SNDBUFFORCE = 32
_BUFFER_BYTES = 65536


class DumpInterruptedError(OSError):
    """The table changed while it was being read."""


def encode(message: Any, kind: int, flags: int, attributes: list[tuple[str, Any]], /, **fields: int) -> bytes:
    """Encode a request with one of pyroute2's message classes."""
    request = message()
    request.update(fields, attrs=attributes)
    request["header"].update(type=kind, flags=NLM_F_REQUEST | flags)
    request.encode()
    return bytes(request.data)


def attribute(kind: int, *parts: bytes) -> bytes:
    """Encode by hand an attribute that pyroute2 can only decode."""
    payload = b"".join(parts)
    return struct.pack("=HH", 4 + len(payload), kind) + payload + bytes(-len(payload) % 4)


def attributes(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Split what `attribute` has joined."""
    offset = 0
    while offset < len(data):
        length, kind = struct.unpack_from("=HH", data, offset)
        yield kind & ~NLA_F_NESTED, data[offset + 4 : offset + length]
        offset += (length + 3) & ~3


def extended(request: bytes, *more: bytes) -> bytes:
    body = request[4:] + b"".join(more)
    return struct.pack("=I", 4 + len(body)) + body


def decode(message: Any, data: bytes) -> Any:
    reply = message(data)
    reply.decode()
    return reply


def _split(data: bytes) -> Iterator[tuple[int, int, bytes]]:
    offset = 0
    while offset < len(data):
        length, kind, flags, _, _ = HEADER.unpack_from(data, offset)
        yield kind, flags, data[offset : offset + length]
        offset += (length + 3) & ~3


def _error(flags: int, message: bytes) -> OSError:
    code = -_ERROR_CODE.unpack_from(message, HEADER.size)[0]
    text = os.strerror(code)
    if flags & _NLM_F_ACK_TLVS:  # The kernel's own words follow the code and the request's header.
        text += ": " + message[2 * HEADER.size + 8 :].partition(b"\0")[0].decode(errors="replace")
    return OSError(code, text)


class Netlink:
    """Talks to the namespace that the thread was in when it opened the socket."""

    def __init__(self, protocol: int = socket.NETLINK_ROUTE) -> None:
        self._buffer = memoryview(bytearray(_BUFFER_BYTES))
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol)
        self._socket.setsockopt(SOL_NETLINK, _NETLINK_CAP_ACK, 1)
        self._socket.setsockopt(SOL_NETLINK, _NETLINK_EXT_ACK, 1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._socket.close()

    def change(self, requests: bytes, tolerate: Container[int] = ()) -> None:
        """Run all the requests, then raise the first error whose number is not tolerated."""
        if not requests:
            return
        if len(requests) > _BUFFER_BYTES:  # A transaction must go in one piece.
            self._socket.setsockopt(socket.SOL_SOCKET, _SO_SNDBUFFORCE, 2 * len(requests))
        self._socket.send(requests)
        # The kernel has done the work by the time send returns, and has queued only the failures.
        errors = []
        while True:
            try:
                data = self._receive(socket.MSG_DONTWAIT)
            except BlockingIOError:
                break
            errors += [_error(flags, message) for kind, flags, message in _split(data) if kind == NLMSG_ERROR]
        for error in errors:
            if error.errno not in tolerate:
                raise error

    @retry(stop_max_attempt_number=20, retry_on_exception=lambda e: isinstance(e, DumpInterruptedError))  # type: ignore[untyped-decorator]
    def query(self, request: bytes, containing: bytes = b"") -> list[bytes]:
        """Return the replies to a get or a dump. `containing` drops some before the cost of decoding."""
        self._socket.send(request)
        replies, interrupted = [], False
        while True:
            for kind, flags, message in _split(self._receive()):
                interrupted |= bool(flags & NLM_F_DUMP_INTR)
                if kind in (NLMSG_ERROR, NLMSG_DONE):
                    if (error := _error(flags, message)).errno:
                        raise error
                elif containing in message:
                    replies.append(message)
                if kind == NLMSG_DONE or not flags & NLM_F_MULTI:
                    if interrupted:
                        raise DumpInterruptedError(errno.EINTR, "the kernel's table kept changing")
                    return replies

    def _receive(self, flags: int = 0) -> bytes:
        # `recv` would shrink a large block to each reply, and every thread's malloc cache would keep such pieces.
        return bytes(self._buffer[: self._socket.recv_into(self._buffer, 0, flags)])
