"""The sockets of the thread's network namespace, as /proc shows them."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path

_TCP_ENDED = (0x06, 0x07, 0x0A)  # TIME_WAIT, CLOSE and LISTEN


@dataclass(frozen=True, slots=True)
class Socket:
    local: IPv4Address | IPv6Address
    local_port: int
    remote: IPv4Address | IPv6Address
    remote_port: int  # 0 unless it is connected


def tcp_connections() -> list[Socket]:
    """Those that one end has yet to close. They outlast the process that had them."""
    return [socket for socket, state in _table("tcp") if state not in _TCP_ENDED]


def udp_sockets() -> list[Socket]:
    return [socket for socket, _ in _table("udp")]


def udp_refused() -> int:
    """How many datagrams have come for a port on which nothing listened."""
    names, values = (line.split() for line in _lines("snmp") if line.startswith("Udp:"))
    in_ipv6 = (int(line.split()[1]) for line in _lines("snmp6") if line.startswith("Udp6NoPorts"))
    return int(values[names.index("NoPorts")]) + sum(in_ipv6)


def _lines(name: str) -> list[str]:
    try:
        return Path("/proc/thread-self/net", name).read_text().splitlines()
    except FileNotFoundError:  # a kernel without IPv6
        return []


def _table(protocol: str) -> Iterator[tuple[Socket, int]]:
    for line in _lines(protocol)[1:] + _lines(f"{protocol}6")[1:]:
        _, local, remote, state, _ = line.split(maxsplit=4)
        yield Socket(*_end(local), *_end(remote)), int(state, 16)


def _end(text: str) -> tuple[IPv4Address | IPv6Address, int]:
    digits, _, port = text.partition(":")
    words = (int(digits[start : start + 8], 16) for start in range(0, len(digits), 8))
    address = ip_address(b"".join(struct.pack("=I", word) for word in words))
    return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address, int(port, 16)
