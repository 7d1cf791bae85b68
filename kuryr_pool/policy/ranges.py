"""Ranges of numbers, always merged and in order: the kernel refuses a set whose ranges overlap."""

from collections.abc import Iterable
from typing import NamedTuple

from kuryr_pool.model.addresses import IpAddress, IpRange

Ranges = tuple[tuple[int, int], ...]  # the first and the last of each


def merged(ranges: Iterable[tuple[int, int]]) -> Ranges:
    result: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if result and first <= result[-1][1] + 1:
            result[-1] = result[-1][0], max(last, result[-1][1])
        else:
            result.append((first, last))
    return tuple(result)


def includes(ranges: Ranges, number: int) -> bool:
    return any(first <= number <= last for first, last in ranges)


class AddressRanges(NamedTuple):
    ipv4: Ranges = ()
    ipv6: Ranges = ()

    @classmethod
    def of_blocks(cls, blocks: Iterable[tuple[IpRange, Iterable[IpRange]]]) -> "AddressRanges":
        """Each block loses its own exceptions, which another block may bring back."""
        found: dict[int, list[tuple[int, int]]] = {4: [], 6: []}
        for cidr, exceptions in blocks:
            start, end = _bounds(cidr)
            for first, last in merged(map(_bounds, exceptions)):
                found[cidr.version].append((start, first - 1))
                start = last + 1
            found[cidr.version].append((start, end))
        return cls(*(merged(one for one in ranges if one[0] <= one[1]) for ranges in found.values()))

    def of(self, version: int) -> Ranges:
        return self.ipv4 if version == 4 else self.ipv6

    def include(self, address: IpAddress) -> bool:
        return includes(self.of(address.version), int(address))


def _bounds(cidr: IpRange) -> tuple[int, int]:
    return int(cidr.network_address), int(cidr.broadcast_address)
