"""Find the networks that Kuryr made for namespaces."""

from collections.abc import Collection

from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient
from kuryr_pool.model.cluster import Namespace
from kuryr_pool.model.kuryr import NET_ANNOTATION
from kuryr_pool.model.reading import Json
from kuryr_pool.neutron.cloud import Cloud
from kuryr_pool.neutron.networks import network_name
from kuryr_pool.takeover.proofs import KuryrsNetwork
from kuryr_pool.takeover.steps import KuryrNetwork


def kuryr_networks(kube: KubeClient, cloud: Cloud, namespaces: Collection[Namespace]) -> list[KuryrNetwork]:
    """Return those that lack our mark. Raises KubeError or NeutronError.

    Only Kuryr's own objects count as evidence: any cluster's namespace could own a network called ns/shop-net.
    """
    records = _records(kube, namespaces)
    recorded = {record["netId"] for record in records.values() if record.get("netId")}
    # Kuryr may have been stopped between making a network and noting it.
    unnoted = [network_name(one) for one in namespaces if one.name in records and not records[one.name].get("netId")]
    by_id = {network.id: network for network in cloud.networks.find("id", recorded)}
    by_name = {network.name: network for network in cloud.networks.find("name", unnoted)}
    found = []
    for namespace in namespaces:
        record = records.get(namespace.name, {})
        network = by_id.get(record.get("netId", "")) or by_name.get(network_name(namespace))
        proof = KuryrsNetwork(namespace, network.name, network.description) if network else None
        if network and proof and not proof.objection():
            subnets = tuple(one for one in network.subnets if one == record.get("subnetId")) or network.subnets
            found.append(KuryrNetwork(namespace, network.id, subnets, network.tags, proof))
    return found


def _records(kube: KubeClient, namespaces: Collection[Namespace]) -> dict[str, Json]:
    """Return the ids that Kuryr noted, by namespace."""
    records = {}
    owners = {f"ns-{one.name}": one.name for one in namespaces if NET_ANNOTATION in one.annotations}
    for net in kube.items_if_served(paths.KURYR_NETS) if owners else ():
        if owner := owners.get(net["metadata"]["name"]):
            records[owner] = net.get("spec") or {}
    only = {"fieldSelector": f"metadata.name={next(iter(namespaces)).name}"} if len(namespaces) == 1 else None
    for network in kube.items_if_served(paths.KURYR_NETWORKS, only):
        if network["metadata"]["name"] == network["metadata"]["namespace"]:
            records[network["metadata"]["name"]] = network.get("status") or {}
    return records
