"""Bare metal: a port is bound to the node, and plugged into the node's own switch."""

from collections.abc import Collection, Mapping, Sequence

from kuryr_pool.drivers.contracts import Placement, VifDriver
from kuryr_pool.model.cluster import Node
from kuryr_pool.model.port import BridgePlug, Plug, Port, Trunk
from kuryr_pool.model.proof import Proof
from kuryr_pool.model.reading import Json
from kuryr_pool.neutron.ports import NeutronPort


class NeutronVif(VifDriver):
    def create_fields(self, node: str) -> Json:
        return {"binding:host_id": node}

    def attach(self, node: str, trunk: Trunk | None, ports: Sequence[NeutronPort]) -> Mapping[str, Plug]:
        placed = self.placements(ports, (), {})
        return {port_id: placement.plug for port_id, placement in placed.items() if placement.node == node}

    def restore(self, node: str, trunk: Trunk | None, port: Port, proof: Proof) -> bool:
        rebound = self.context.cloud.ports.update(port.id, self.create_fields(node), proof)
        return port.id in self.attach(node, trunk, [rebound])

    def placements(
        self, ports: Collection[NeutronPort], nodes: Collection[Node], trunks: Mapping[str, Trunk]
    ) -> Mapping[str, Placement]:
        return {
            port.id: Placement(port.host, self._plug(port))
            for port in ports
            # ML2/OVS binds a subport to the VM's hypervisor, which may be a node of ours too.
            if port.host and port.vif_type == "ovs" and not port.owner.startswith("trunk:")
        }

    def _plug(self, port: NeutronPort) -> BridgePlug:
        details = port.vif_details
        return BridgePlug(
            bridge=str(details.get("bridge_name") or self.context.settings.neutron_defaults.ovs_bridge),
            hybrid=bool(details.get("ovs_hybrid_plug")),
            netdev=details.get("datapath_type") == "netdev",
        )
