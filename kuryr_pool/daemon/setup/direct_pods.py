"""What a node does for pods whose main interface an earlier release wired directly. Delete it whole with the last.

Their routes lead Services and nodes through the gateway. The controller lists those ranges for as long as a node
reports such a pod, and all of this follows from that.
"""

import errno
from dataclasses import replace
from ipaddress import ip_address

from kuryr_pool.daemon.guard import routed
from kuryr_pool.daemon.guard.gateway import NAME
from kuryr_pool.daemon.guard.occupants import Origin
from kuryr_pool.daemon.kernel import addressing, links, netns
from kuryr_pool.daemon.kernel import rules as routing_rules
from kuryr_pool.daemon.kernel.addressing import KernelRoute
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.daemon.kernel.nftables import FAMILY
from kuryr_pool.daemon.kernel.rules import Rule
from kuryr_pool.daemon.links.numbering import Numbering
from kuryr_pool.daemon.links.plan import gateway_layout
from kuryr_pool.daemon.state.port import LocalPort, PortState
from kuryr_pool.daemon.state.shared import SharedState
from kuryr_pool.model.addresses import IpRange
from kuryr_pool.model.inventory import Gateway, Spec

# A routed backend on the gateway's own node would answer the gateway's address past its port. So it sees one of these.
_STAND_INS = {4: ip_address("192.0.0.8"), 6: ip_address("100::8")}


def node_ranges(spec: Spec) -> tuple[IpRange, ...]:
    """An earlier controller takes these from the node's status, and tells the nodes' addresses in no other way."""
    return spec.gateway.node_ranges if spec.gateway else ()


def ports(state: SharedState) -> tuple[str, ...]:
    """Those that such pods have. Until the kernel has been looked at, any that a running pod names may be one."""
    with state.lock:
        doubt = _is_needed(state.ports.spec.gateway if state.ports.spec else None)
        return tuple(
            sorted(
                local.id
                for local in state.ports.by_id.values()
                if _is_direct(local) or (doubt and local.state is PortState.UNCHECKED and _is_run_on(state, local))
            )
        )


def _is_direct(local: LocalPort) -> bool:
    if link := local.link:
        return local.holder is not None and link is local.holder.links[0] and not link.routed
    occupant = local.occupant
    return bool(occupant and occupant.origin in (Origin.OURS, Origin.KURYR) and not (occupant.routed or local.direct))


def _is_run_on(state: SharedState, local: LocalPort) -> bool:
    return local.port is not None and state.pods.runs_on(local.port)


def _is_needed(gateway: Gateway | None) -> bool:
    return bool(gateway and (gateway.service_ranges or gateway.node_ranges))


def rules(version: int, gateway: Gateway | None) -> tuple[str, str]:
    """Return rules for our forward chain, and chains to add to our table."""
    own = [one.ip for one in gateway.port.addresses if one.ip.version == version] if gateway else []
    if not (gateway and own and _is_needed(gateway)):
        return "", ""
    ip, link, port, stand_in = FAMILY[version], f'"{NAME}"', f'"{routed.PORT_PREFIX}*"', _STAND_INS[version]
    forwarded = [
        f'iifname {link} oifname != "{routed.POD_PREFIX}*" ct status dnat accept',
        f"oifname {link} ct direction reply accept",
        *(
            f'iifname {link} oifname != {link} oifname != "{routed.POD_PREFIX}*" {ip} daddr {cidr} accept'
            for cidr in gateway.node_ranges
            if cidr.version == version
        ),
    ]
    discovery = "icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept" * (version == 6)
    chains = f"""
        chain direct_pods_source {{
            type nat hook postrouting priority srcnat + 2
            iifname {link} masquerade
        }}
        chain direct_pods_arrival {{
            type filter hook prerouting priority raw - 5
            {discovery}
            iifname {port} {ip} saddr {own[0]} {ip} saddr set {stand_in}
        }}
        chain direct_pods_departure {{
            type filter hook postrouting priority srcnat + 20
            oifname {port} {ip} daddr {stand_in} {ip} daddr set {own[0]}
        }}
    """
    return "\n".join(forwarded), chains


class WayBack:
    """Sends what comes in by the gateway for a pod out by it again, so that even a local pod's groups apply."""

    def __init__(self, numbering: Numbering) -> None:
        self._numbering = numbering
        self._is_removed = False

    def ensure(self, gateway: Gateway | None) -> None:
        index, table = links.index_of(NAME), self._numbering.first_table
        if gateway is None or index is None or not _is_needed(gateway):
            self._remove()
            return
        self._is_removed = False
        layout = gateway_layout(gateway, NAME, index)
        routes = [*(KernelRoute(address.network, None) for address in layout.addresses), *layout.routes]
        requests = [addressing.add_route(index, replace(route, table=table)) for route in routes]
        for version in {address.version for address in layout.addresses}:
            requests.append(routing_rules.add(Rule(version, self._numbering.first_priority, NAME, table=table)))
        with Netlink() as netlink:
            netlink.change(b"".join(requests), tolerate=(errno.EEXIST,))
        # Their Service traffic leaves by the link that it came in on, and a redirect would teach them to go around.
        for name in ("all", NAME):
            netns.set_sysctl(f"ipv4/conf/{name}/send_redirects", 0)

    def _remove(self) -> None:
        if self._is_removed:
            return
        with Netlink() as netlink:
            found = routing_rules.dump(netlink)
            routed.remove_rules(netlink, [rule for rule in found if rule.is_ours and rule.link == NAME])
            if index := links.index_of(NAME):
                own = addressing.routes(netlink, index)
                routed.remove_routes(netlink, [(index, one) for one in own if one.table != addressing.MAIN_TABLE])
        self._is_removed = True
