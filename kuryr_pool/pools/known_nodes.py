"""The Nodes, with only the addresses that are their own."""

from collections.abc import Collection
from dataclasses import replace

from kuryr_pool.kube.informer import Informer
from kuryr_pool.model.addresses import IpAddress
from kuryr_pool.model.cluster import Node
from kuryr_pool.pools.ledger import Ledger


class KnownNodes:
    """cloud-provider-openstack lists a VM's subports as InternalIPs, and for minutes after they were deleted.

    So no address counts that is on a subnet where the VM has had a port of ours.
    """

    def __init__(self, listed: Informer[Node], ledger: Ledger, nodes_subnets: Collection[str]) -> None:
        self._listed = listed
        self._ledger = ledger
        self._nodes_subnets = nodes_subnets

    def get(self, key: str) -> Node | None:
        node = self._listed.get(key)
        return node and self._without_subports(node)

    def values(self) -> list[Node]:
        return [self._without_subports(node) for node in self._listed.values()]

    def _without_subports(self, node: Node) -> Node:
        if len(node.addresses) <= 1:
            return node
        with self._ledger.read(node.name) as book:
            subnets = list(book.subnets.values()) if book.machine.uses_trunk or book.machine.trunk else []
        own: list[IpAddress] = []
        shared = set(self._nodes_subnets)  # Where ports of ours are beside the VM's, its own address is listed first.
        for address in node.addresses:
            around = {subnet.id for subnet in subnets if address in subnet.cidr}
            if not around or (around & shared and not self._is_booked(node, address)):
                own.append(address)
                shared -= around
        return node if len(own) == len(node.addresses) else replace(node, addresses=tuple(own))

    def _is_booked(self, node: Node, address: IpAddress) -> bool:
        return any(home == node.name for home, _ in self._ledger.find(address))
