"""Several subnets on one network, in the simulation."""

from collections import Counter


def routed_subnets(world, *cidrs):
    """Return the ids of new subnets on the pods' router, all on one network."""
    neutron = world.neutron
    network = neutron.create("network", project_id=neutron.project)["id"]
    made = [neutron.create("subnet", network_id=network, cidr=cidr, project_id=neutron.project)["id"] for cidr in cidrs]
    for subnet in made:
        neutron.admin("PUT", f"/routers/{neutron.router}/add_router_interface", {"subnet_id": subnet})
    return made


def subnets_of(port):
    return {entry["subnet_id"] for entry in port["fixed_ips"]}


def ports_by_subnet(world):
    """Gateways too."""
    return Counter(subnet for port in world.ports(gateways=True) for subnet in subnets_of(port))
