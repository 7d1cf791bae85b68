"""All that lets the node carry routed links, whichever ports it has."""

from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.daemon.kernel import nftables
from kuryr_pool.daemon.setup import ipvs, kernel_needs
from kuryr_pool.daemon.setup.network_managers import NetworkManagers
from kuryr_pool.daemon.setup.other_firewalls import OtherFirewalls
from kuryr_pool.daemon.setup.packet_filter import PacketFilter
from kuryr_pool.model.inventory import Spec
from kuryr_pool.model.trouble import TroubleError


class Forwarding:
    """One thread calls `ensure` and `remove`; any may read."""

    def __init__(self, packet_filter: PacketFilter, managers: NetworkManagers) -> None:
        self._managers = managers
        self._filter = packet_filter
        self._others = OtherFirewalls()
        self._tried: tuple[bool, bool] | None = None
        self.trouble: str | None = "the node's packet filter is not set up yet"

    def conflicts(self) -> list[TroubleError]:
        """What other software on the node does that we cannot mend."""
        causes = {
            "OtherFirewall": self._others.refusals,
            "OtherNetworkManager": self._managers.complaints,
            "ProxyModeUnsupported": [ipvs.CAUSE] * self._filter.stops_ipvs,
        }
        return [TroubleError(reason, "; ".join(some[:5])) for reason, some in causes.items() if some]

    def ensure(self, spec: Spec) -> None:
        ports = [entry.port for entry in spec.ports.values()] + ([spec.gateway.port] if spec.gateway else [])
        needs = spec.trunk is not None, any(one.ip.version == 6 for port in ports for one in port.addresses)
        self._managers.ensure()
        try:
            if needs != self._tried:
                kernel_needs.require(vlans=needs[0], ipv6=needs[1])
                self._tried = needs
            self._filter.ensure()
            self._others.ensure()
        except (NodeError, OSError) as error:
            self.trouble = f"the node cannot route pods' traffic: {error}"
            raise
        self.trouble = None

    def remove(self) -> None:
        self._managers.remove()
        if not nftables.is_usable():  # Then nothing was made.
            return
        self._others.remove()
        self._filter.remove()
