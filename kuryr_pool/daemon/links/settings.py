"""The sysctls of a port's links. udev applies the node's sysctl.d to each new link, and `sysctl --system` to all."""

import logging
from collections.abc import Iterator, Sequence

from kuryr_pool.daemon.guard import routed, veths
from kuryr_pool.daemon.kernel import netns
from kuryr_pool.model.port import Port

LOG = logging.getLogger(__name__)

# Our filter checks the sources. A node that checks them too looks the way back up under the packet's mark.
FORWARDING = {"forwarding": 1, "rp_filter": 0, "accept_local": 1, "src_valid_mark": 1}
PORT_LINK = FORWARDING | {"arp_ignore": 1}
_IPV6 = {"accept_dad": 0, "accept_ra": 0, "disable_ipv6": 0, "proxy_ndp": 1}
_PORTS_A_TURN = 8


def for_neighbours(port: Port) -> dict[str, int]:
    """Those of the port's link that netlink cannot set."""
    name, versions = routed.port_link(port.id), {address.ip.version for address in port.addresses}
    ipv6 = _IPV6 if 6 in versions else {"disable_ipv6": 1}
    settings = {f"ipv6/conf/{name}/{setting}": value for setting, value in ipv6.items()}
    return settings | {f"ipv{version}/neigh/{name}/proxy_delay": 0 for version in versions}


class SettingsKeeper:
    """The kernel announces a change to few of them, and reading all is dear. So the ports take turns."""

    def __init__(self) -> None:
        self._next = 0

    def keep(self, ports: Sequence[Port]) -> None:
        """One thread calls it, with the ports that are plugged. What has changed one has most likely changed all."""
        start = self._next if self._next < len(ports) else 0
        self._next = start + _PORTS_A_TURN
        if any(next(_changed(port), None) for port in ports[start : self._next]):
            changed = [one for port in ports for one in _changed(port)]
            for name, value in changed:
                netns.set_sysctl(name, value)
            LOG.warning("Set %d sysctls of our links back: %.200s", len(changed), " ".join(name for name, _ in changed))


def _changed(port: Port) -> Iterator[tuple[str, int]]:
    port_link, pod_link = routed.port_link(port.id), routed.pod_link(port.id)
    wanted = for_neighbours(port)
    for link, settings in ((port_link, PORT_LINK), (pod_link, FORWARDING)):
        # Most distributions set rp_filter on every link, and packets pass with any value.
        wanted |= {f"ipv4/conf/{link}/{name}": value for name, value in settings.items() if name != "rp_filter"}
    if any(address.ip.version == 6 for address in port.addresses):
        wanted[f"ipv6/conf/{pod_link}/disable_ipv6"] = 0
    for link in veths.link_names(port.id):
        wanted[f"ipv6/conf/{link}/disable_ipv6"] = 1
        # On a link with no address, the loose check refuses as much as the strict one.
        if netns.sysctl(check := f"ipv4/conf/{link}/rp_filter") == 0:
            yield check, 1
    yield from ((name, value) for name, value in wanted.items() if netns.sysctl(name) not in (None, value))
