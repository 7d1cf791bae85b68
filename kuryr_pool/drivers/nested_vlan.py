"""Nodes that are VMs: a port is a VLAN subport of the VM's trunk. A project member's rights are enough."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from kuryr_pool.drivers.contracts import Placement, VifDriver
from kuryr_pool.drivers.node_ports import NodePorts, not_one_trunk
from kuryr_pool.model.cluster import Node
from kuryr_pool.model.port import Plug, Port, Trunk, VlanPlug
from kuryr_pool.model.proof import Proof
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.ports import NeutronPort
from kuryr_pool.neutron.trunks import trunk_full


class NestedVlan(VifDriver):
    uses_trunk = True

    def trunk_of(self, node: Node) -> Trunk:
        # One address at a time: Neutron does not promise what several such filters mean together.
        by_address = [{"fixed_ips": f"ip_address={address}"} for address in node.addresses]
        searches = [{"device_id": node.server}] if node.server else by_address
        parents = self._parents(port for one in searches for port in self.context.cloud.ports.matching(one)).of(node)
        if len(parents) != 1:
            raise not_one_trunk(node, len(parents))
        return _trunk_on(parents[0])

    def room(self, trunk: Trunk | None, wanted: int) -> int:
        free = len(self.context.cloud.trunks.get(_id_of(trunk)).free_vlans)
        if not free:
            raise trunk_full(_id_of(trunk))
        return min(wanted, free)

    def attach(self, node: str, trunk: Trunk | None, ports: Sequence[NeutronPort]) -> Mapping[str, Plug]:
        wanted = dict.fromkeys(port.id for port in ports)
        vlans = self.context.cloud.trunks.attach(_id_of(trunk), wanted, avoid=self.context.vlans_in_use(node))
        return {port_id: VlanPlug(vlan) for port_id, vlan in vlans.items()}

    def restore(self, node: str, trunk: Trunk | None, port: Port, proof: Proof) -> bool:
        trunks = self.context.cloud.trunks
        found = trunks.find(trunk.id) if trunk else None
        if found is None or not isinstance(port.plug, VlanPlug):
            return False
        if port.id not in found.vlans and port.plug.vlan in found.free_vlans:
            return trunks.attach(found.id, {port.id: port.plug.vlan})[port.id] == port.plug.vlan
        return found.vlans.get(port.id) == port.plug.vlan

    def placements(
        self, ports: Collection[NeutronPort], nodes: Collection[Node], trunks: Mapping[str, Trunk]
    ) -> Mapping[str, Placement]:
        cloud, wanted = self.context.cloud, {port.id for port in ports}
        carrying = [trunk for trunk in cloud.trunks.all() if not wanted.isdisjoint(trunk.vlans)] if wanted else []
        owners = {trunk.id: (node, trunk) for node, trunk in trunks.items()}
        unknown = cloud.ports.by_id([one.parent_id for one in carrying if one.id not in owners])
        parents = self._parents(unknown.values())
        for node in sorted(nodes, key=lambda node: bool(node.server)) if unknown else ():  # A providerID wins.
            owners |= {trunk.id: (node.name, trunk) for trunk in map(_trunk_on, parents.of(node))}
        return {
            port_id: Placement(owners[trunk.id][0], VlanPlug(vlan), owners[trunk.id][1])
            for trunk in carrying
            if trunk.id in owners
            for port_id, vlan in trunk.vlans.items()
            if port_id in wanted
        }

    def _parents(self, ports: Iterable[NeutronPort]) -> NodePorts:
        subnets = self.context.settings.pod_vif_nested.worker_nodes_subnets
        return NodePorts((port for port in ports if port.parent_of), subnets)


def _trunk_on(parent: NeutronPort) -> Trunk:
    return Trunk(str(parent.parent_of), parent.mac, parent.device_id)


def _id_of(trunk: Trunk | None) -> str:
    if trunk is None:
        raise TroubleError("TrunkNotFound", "The node has no trunk")
    return trunk.id
