"""The text of our nftables table, which is the same for either IP version. docs/services.md draws a packet's way."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from ipaddress import collapse_addresses
from typing import Any

from kuryr_pool.daemon.guard import gateway, routed
from kuryr_pool.daemon.kernel.nftables import FAMILY
from kuryr_pool.daemon.links.numbering import Numbering
from kuryr_pool.model.addresses import IpAddress, IpRange

_POD, _PORT, _GATEWAY = f'"{routed.POD_PREFIX}*"', f'"{routed.PORT_PREFIX}*"', f'"{gateway.NAME}"'
LINKS = (_POD, _PORT, _GATEWAY)
_VXLAN, _GENEVE, _GRE = 4789, 6081, 47

Elements = Mapping[str, frozenset[str]]  # by the kind and name of a set


@dataclass(frozen=True, slots=True)
class Owner:
    """A port, with what its pod may send from."""

    port_id: str
    mac: str
    addresses: tuple[IpAddress, ...]


def elements(
    version: int, numbering: Numbering, owners: Iterable[Owner], nodes: Iterable[IpRange], cloud: Iterable[IpRange]
) -> Elements:
    rows = [
        (f'"{routed.pod_link(one.port_id)}"', f'"{routed.port_link(one.port_id)}"', one.mac, address, mark)
        for one in owners
        for mark in [numbering.mark(one.port_id)]
        for address in one.addresses
        if address.version == version
    ]
    return {
        "map senders": frozenset(f"{pod} . {mac} . {address} : {mark}" for pod, _, mac, address, mark in rows),
        "map receivers": frozenset(f"{port} . {address} : {mark}" for _, port, _, address, mark in rows),
        "set own": frozenset(f"{pod} . {address}" for pod, _, _, address, _ in rows),
        "set pods": frozenset(str(address) for _, _, _, address, _ in rows),
        "set nodes": _collapsed(version, nodes),
        "set cloud": _collapsed(version, cloud),
    }


def hybrid_plug_chains(version: int) -> str:
    """A packet that crosses a port's Linux bridge passes the node's hooks there too, in the port's own zone.

    Translated there, it would leave the bridge past the security groups, and its answers would not be translated back.
    The first to name an address wins.
    """
    ip = FAMILY[version]
    return f"""
        chain bridged_destination {{
            type nat hook prerouting priority dstnat - 1
            iifname "qbr*" dnat to {ip} daddr
        }}
        chain bridged_source {{
            type nat hook postrouting priority srcnat - 1
            oifname "qbr*" snat to {ip} saddr
        }}
    """


def _collapsed(version: int, ranges: Iterable[IpRange]) -> frozenset[str]:
    of_version: list[Any] = [one for one in ranges if one.version == version]
    return frozenset(map(str, collapse_addresses(of_version)))


def table(version: int, numbering: Numbering, also_forwarded: str, more_chains: str) -> str:
    ip, address, by_node = FAMILY[version], f"ipv{version}_addr", numbering.by_node
    is_by_node, now_by_node = f"ct mark and {by_node} == {by_node}", f"ct mark set ct mark or {by_node}"
    from_outside = " ".join(f"iifname != {link}" for link in LINKS)
    neighbours = "icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert }"
    discovery = f"iifname {_PORT} {neighbours} meta mark set {by_node} accept" * (version == 6)
    return f"""
        map senders {{ type ifname . ether_addr . {address} : mark; }}
        map receivers {{ type ifname . {address} : mark; }}
        set own {{ type ifname . {address}; }}
        set pods {{ type {address}; }}
        set nodes {{ type {address}; flags interval; }}
        set cloud {{ type {address}; flags interval; }}

        # A pod sends only as itself, and a port brings only what is for its pod. No other packet is even tracked,
        # and no other fragment reassembled.
        chain arrival {{
            type filter hook prerouting priority -450
            iifname {_POD} meta mark set iifname . ether saddr . {ip} saddr map @senders accept
            iifname {_POD} drop
            {discovery}
            iifname {_PORT} meta mark set iifname . {ip} daddr map @receivers accept
            iifname {_PORT} drop
        }}

        # After kube-proxy has chosen the endpoint: a connection goes by the pod's port, or by the node.
        chain way {{
            type filter hook prerouting priority dstnat + 10
            iifname {_POD} ct state new jump choose_way
            # Between local pods a packet passes twice. A reset ends its entry, and kube-proxy drops the invalid.
            iifname {_PORT} {ip} saddr @pods tcp flags & rst == rst ct state invalid notrack
            iifname {_POD} {is_by_node} meta mark set meta mark or {by_node}
            {from_outside} {ip} daddr @pods meta mark set meta mark or {by_node}
        }}
        chain choose_way {{
            {ip} daddr @nodes {now_by_node}
            iifname . {ip} daddr @own {now_by_node}
            ct status dnat {ip} daddr != @cloud {now_by_node}
        }}

        # Nothing reaches a pod past its security groups, unless kube-proxy or portmap has sent it there.
        chain forward {{
            type filter hook forward priority filter
            iifname {_POD} oifname {_PORT} accept
            iifname {_PORT} oifname {_POD} accept
            iifname {_PORT} drop
            oifname {_PORT} drop
            iifname {_POD} ct direction reply {is_by_node} accept
            iifname {_POD} jump tunnels
            iifname {_POD} iifname . {ip} daddr @own accept
            iifname {_POD} oifname != {_POD} oifname != {_GATEWAY} {is_by_node} accept
            iifname {_POD} drop
            {also_forwarded}
            iifname {_GATEWAY} oifname != {_POD} ct direction reply accept
            iifname {_GATEWAY} drop
            oifname {_POD} ct direction reply {is_by_node} accept
            oifname {_POD} ct direction original ct status dnat accept
            oifname {_POD} drop
            oifname {_GATEWAY} ct status dnat accept
            oifname {_GATEWAY} drop
        }}

        chain input {{
            type filter hook input priority filter
            iifname {_POD} jump tunnels
        }}
        # Nodes whose switches tunnel between their own addresses would take a pod's packets for each other's.
        chain tunnels {{
            udp dport {{ {_VXLAN}, {_GENEVE} }} drop
            meta l4proto {_GRE} drop
        }}

        # The first to name a source wins. So a pod keeps its own, whatever kube-proxy or portmap would masquerade.
        chain own_source {{
            type nat hook postrouting priority srcnat - 1
            iifname {_POD} oifname {_PORT} snat to {ip} saddr
        }}
        chain nodes_source {{
            type nat hook postrouting priority srcnat + 1
            iifname {_POD} masquerade
            oifname {_GATEWAY} masquerade
        }}

        # A pod answers the way that it was called. No mark follows a packet into the switch.
        chain departure {{
            type filter hook postrouting priority srcnat + 10
            oifname {_PORT} meta mark set 0 accept
            oifname {_POD} iifname != {_PORT} ct state new {now_by_node}
        }}
        {more_chains}
    """
