"""Which of Neutron's ports are a VM's own. The controller, the doctor and `prepare` must agree on that."""

from collections.abc import Collection, Iterable

from kuryr_pool.model.addresses import IpAddress, listed
from kuryr_pool.model.cluster import Node
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.ports import NeutronPort


class NodePorts:
    def __init__(self, ports: Iterable[NeutronPort], subnets: Collection[str] | None = None) -> None:
        """Only addresses on `subnets` count, if those are given."""
        self._by_server: dict[str, dict[str, NeutronPort]] = {}
        self._by_address: dict[IpAddress, dict[str, NeutronPort]] = {}
        for port in ports:
            for subnet, address in port.fixed_ips:
                if subnets is None or subnet in subnets:
                    self._by_server.setdefault(port.device_id, {})[port.id] = port
                    self._by_address.setdefault(address, {})[port.id] = port

    def of(self, node: Node) -> list[NeutronPort]:
        """A providerID decides: a Node may have no address yet, or one that its successor has been given since."""
        if not node.server:
            addressed = {key: port for one in node.addresses for key, port in self._by_address.get(one, {}).items()}
            return list(addressed.values())
        attached = self._by_server.get(node.server, {})
        for address in node.addresses:  # Of a server's several ports, the Node's first address chooses.
            if chosen := [port for key, port in self._by_address.get(address, {}).items() if key in attached]:
                return chosen
        return list(attached.values())


def not_one_trunk(node: Node, count: int) -> TroubleError:
    by_address = f"with its address ({listed(node.addresses) or 'it has no InternalIP, and no providerID'})"
    return TroubleError(
        "TrunkNotFound",
        f"Node {node.name} must have one trunk, but {count} have a parent port "
        f"{f'of its server {node.server}' if node.server else by_address} on [pod_vif_nested] worker_nodes_subnets",
    )
