"""IP addresses and ranges as values. Neither equals its text, and the two families do not sort together."""

import contextlib
import functools
import socket
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network

from kuryr_pool.model.reading import FormatError

IpAddress = IPv4Address | IPv6Address
IpRange = IPv4Network | IPv6Network


def parse_address(text: str) -> IpAddress:
    """Raises FormatError."""
    try:
        # Several times quicker than `ipaddress` alone, and an inventory holds hundreds.
        if ":" in text:
            return IPv6Address(socket.inet_pton(socket.AF_INET6, text))
        return IPv4Address(socket.inet_pton(socket.AF_INET, text))
    except (OSError, TypeError, ValueError):
        raise FormatError(f"{text!r:.60} is not an IP address") from None


def address_text(address: IpAddress) -> str:
    """As `str`, but several times quicker."""
    return socket.inet_ntop(socket.AF_INET if address.version == 4 else socket.AF_INET6, address.packed)


@functools.lru_cache(maxsize=1024)  # every inventory repeats the same few
def parse_range(text: str) -> IpRange:
    """Raises FormatError."""
    if "%" not in text:  # `ipaddress` takes any text as a scope, and ranges go into firewall rules
        with contextlib.suppress(ValueError):
            return ip_network(text)
    raise FormatError(f"{text!r:.60} is not an address range")


def addresses_among(texts: Iterable[str]) -> tuple[IpAddress, ...]:
    found = []
    for text in texts:
        with contextlib.suppress(FormatError):
            found.append(parse_address(text))
    return tuple(found)


def in_order(ranges: Iterable[IpRange]) -> tuple[IpRange, ...]:
    """Each once, in the order in which they are stored."""
    return tuple(sorted(set(ranges), key=str))


def listed(values: Iterable[IpAddress | IpRange]) -> str:
    return ", ".join(map(str, values))


def outermost(ranges: Iterable[IpRange]) -> tuple[IpRange, ...]:
    """Leave out those that lie within another."""
    kept: list[IpRange] = []
    for cidr in sorted(ranges, key=lambda cidr: (cidr.version, int(cidr.network_address), cidr.prefixlen)):
        if not (kept and cidr.overlaps(kept[-1])):
            kept.append(cidr)
    return in_order(kept)
