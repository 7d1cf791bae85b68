"""Tell a network whose an address is now. Neutron gives a deleted port's address to a new one, with another MAC.

OVN answers a pod's own queries itself, so a neighbour would otherwise keep the old MAC until its probes fail.
"""

import logging
import socket
import struct
from ipaddress import IPv4Address, IPv6Address

from kuryr_pool.daemon.kernel import netns
from kuryr_pool.daemon.kernel.children import Parent
from kuryr_pool.model.port import Port

LOG = logging.getLogger(__name__)

_IPV4, _ARP, _VLAN, _IPV6 = 0x0800, 0x0806, 0x8100, 0x86DD
_BROADCAST_MAC, _ALL_NODES_MAC = bytes.fromhex("ffffffffffff"), bytes.fromhex("333300000001")
_ALL_NODES = IPv6Address("ff02::1")
_ETHERNET = _REQUEST = 1
_ADVERTISEMENT, _OVERRIDE, _TARGET_MAC_OPTION = 136, 0x20000000, 2


def announce(port: Port, parent: Parent) -> None:
    """Send a gratuitous ARP or a neighbour advertisement for each address. The port works without, so never raises."""
    mac = bytes.fromhex(port.mac.replace(":", ""))
    tag = b"" if parent.vlan_id is None else struct.pack("!HH", _VLAN, parent.vlan_id)
    try:
        with netns.entered(parent.namespace), socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
            wire.bind((socket.if_indextoname(parent.index), 0))
            for address in (one.ip for one in port.addresses):
                if isinstance(address, IPv4Address):
                    wire.send(_BROADCAST_MAC + mac + tag + _gratuitous_arp(mac, address))
                else:
                    wire.send(_ALL_NODES_MAC + mac + tag + _advertisement(mac, address))
    except OSError as error:
        LOG.warning("Cannot announce the addresses of port %s: %s", port.id, error)


def _gratuitous_arp(mac: bytes, address: IPv4Address) -> bytes:
    header = struct.pack("!HHHBBH", _ARP, _ETHERNET, _IPV4, len(mac), len(address.packed), _REQUEST)
    return header + mac + address.packed + bytes(len(mac)) + address.packed


def _advertisement(mac: bytes, address: IPv6Address) -> bytes:
    def message(checksum: int) -> bytes:
        return struct.pack(
            "!BxHI16sBB6s", _ADVERTISEMENT, checksum, _OVERRIDE, address.packed, _TARGET_MAC_OPTION, 1, mac
        )

    length, ends = len(message(0)), address.packed + _ALL_NODES.packed
    covered = ends + struct.pack("!II", length, socket.IPPROTO_ICMPV6) + message(0)
    checksum = -int.from_bytes(covered) % 0xFFFF  # the ones' complement of the sum of its 16-bit words
    return struct.pack("!HIHBB", _IPV6, 6 << 28, length, socket.IPPROTO_ICMPV6, 255) + ends + message(checksum)
