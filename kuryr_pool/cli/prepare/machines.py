"""Which nodes are VMs, and on which of their ports a trunk belongs."""

from collections.abc import Sequence
from dataclasses import dataclass

from kuryr_pool.cli.errors import CommandError
from kuryr_pool.drivers.node_ports import NodePorts
from kuryr_pool.management.protocol import some_of
from kuryr_pool.model.cluster import Node
from kuryr_pool.model.port import BARE_METAL, NESTED
from kuryr_pool.model.reading import Json
from kuryr_pool.neutron.cloud import Cloud
from kuryr_pool.neutron.ports import GATEWAY_OWNER, POD_OWNER, NeutronPort


@dataclass(frozen=True)
class Machines:
    parents: dict[str, NeutronPort]  # by the node's name, or for a VM that is no node yet, by the port's id
    bare_metal: tuple[str, ...]
    default_driver: str

    @property
    def subnets(self) -> list[str]:
        return sorted({subnet for port in self.parents.values() for subnet in port.profile.subnets})

    @property
    def options(self) -> dict[str, Json]:
        """Their part of kuryr.conf."""
        if not self.parents:
            return {}
        options: dict[str, Json] = {"pod_vif_nested": {"worker_nodes_subnets": self.subnets}}
        if self.default_driver == NESTED:
            options["kubernetes"] = {"pod_vif_driver": NESTED, "vif_pool_driver": "nested"}
        if self.bare_metal:
            options["vif_pool"] = {"vif_pool_mapping": {NESTED: "nested", BARE_METAL: "neutron"}}
        return options


def find_machines(cloud: Cloud, project: str, nodes: Sequence[Node], given: Sequence[NeutronPort]) -> Machines:
    """`given` are ports that the operator has named. Raises CommandError or NeutronError."""
    maybe_vms = [node for node in nodes if node.pod_vif in (None, NESTED)]
    ports = cloud.ports.of_servers({node.server for node in maybe_vms if node.server})
    if any(not node.server for node in maybe_vms):
        # Only the project's: another's network may have the same addresses.
        ports += filter(_is_a_servers, cloud.ports.matching({"project_id": project}))
    # A port that is named wins over one that has a trunk, and that over the rest.
    choices = [NodePorts(given), NodePorts(port for port in ports if port.parent_of), NodePorts(ports)]
    parents = {node.name: port for node in maybe_vms if (port := _parent(node, choices))}
    found = {port.id for port in parents.values()}
    parents |= {port.id: port for port in given if port.id not in found}
    bare_metal = [node for node in nodes if node.name not in parents]

    plain_metal = [node.name for node in bare_metal if not node.pod_vif]
    if plain_metal and any(node.name in parents and not node.pod_vif for node in nodes):
        raise CommandError(
            f"Some nodes are VMs, but Neutron shows no port for {some_of(plain_metal)}. For bare metal, run kubectl "
            f"label node NODE pod_vif={BARE_METAL}; to leave nodes out, give --selector"
        )
    return Machines(parents, tuple(node.name for node in bare_metal), BARE_METAL if plain_metal else NESTED)


def _is_a_servers(port: NeutronPort) -> bool:
    return bool(port.parent_of) or (port.owner.startswith("compute:") and port.owner not in (POD_OWNER, GATEWAY_OWNER))


def _parent(node: Node, choices: Sequence[NodePorts]) -> NeutronPort | None:
    """None if it is bare metal."""
    found = next(filter(None, (ports.of(node) for ports in choices)), [])
    if len(found) > 1:
        ids = some_of(sorted(port.id for port in found))
        raise CommandError(f"Node {node.name} has the ports {ids}: name the one for its trunk with --trunk")
    if found:
        return found[0]
    if node.server:
        raise CommandError(
            f"Node {node.name} is the server {node.server}, of which this login sees no port: check its project and "
            "region, or delete the Node if the server is gone"
        )
    if not (node.addresses or node.pod_vif):
        raise CommandError(
            f"Node {node.name} has neither a providerID nor an InternalIP to find its port by: give its kubelet "
            "--provider-id or --node-ip"
        )
    if node.pod_vif:
        raise CommandError(
            f"Node {node.name} has pod_vif={NESTED}, but no server's port of this project has its address: name the "
            "port with --trunk"
        )
    return None
