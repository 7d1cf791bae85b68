"""Networks, subnets with their addresses, subnet pools and security groups."""

import ipaddress
import random

from tests.support.neutron_standin.store import RefusalError

_WINDOW = 100  # Neutron draws from about so many of the lowest free addresses


class Allocator:
    def __init__(self, cidr, gateway=None):
        self.network = ipaddress.ip_network(cidr)
        self._next = 2 if self.network.version == 4 else 1
        if gateway:
            self._next = int(ipaddress.ip_address(gateway)) - int(self.network.network_address) + 1
        self._end = self.network.num_addresses - (self.network.version == 4)
        self.gateway = str(self.network[self._next - 1])
        self.pool = {"start": str(self.network[self._next]), "end": str(self.network[self._end - 1])}
        self.total = self._end - self._next
        self.used = set()
        self._free = []
        self._random = random.Random(cidr)

    def take(self, wanted=None):
        if wanted in self.used:
            raise RefusalError(409, "IpAddressAlreadyAllocated", f"IP address {wanted} already allocated.")
        while wanted is None or wanted in self.used:
            while len(self._free) < _WINDOW and self._next < self._end:
                self._free.append(str(self.network[self._next]))
                self._next += 1
            if not self._free:
                raise RefusalError(409, "IpAddressGenerationFailure", "No more IP addresses available on network.")
            wanted = self._free.pop(self._random.randrange(len(self._free)))
        self.used.add(wanted)
        return wanted

    def give_back(self, address):
        self.used.remove(address)
        if address != self.gateway:
            self._free.append(address)


def create_network(store, given):
    flags = {"admin_state_up": True, "shared": False, "port_security_enabled": True, "router:external": False}
    row = store.new_row(given, mtu=1442, **flags)
    store.check_quota(row["project_id"], "network")
    return store.networks.put(row | {"status": "ACTIVE", "subnets": []})


def delete_network(store, network):
    if store.ports.count("network_id", network["id"]):
        raise RefusalError(409, "NetworkInUse", "There are one or more ports still in use on the network.")
    for subnet in store.subnets.where("network_id", network["id"]):
        delete_subnet(store, subnet)
    store.networks.remove(network["id"])


def create_subnet(store, given):
    row = store.new_row(
        given,
        **dict.fromkeys(("network_id", "cidr", "subnetpool_id", "prefixlen", "ip_version")),
        **dict.fromkeys(("ipv6_ra_mode", "ipv6_address_mode", "gateway_ip")),
        enable_dhcp=True,
        host_routes=[],
        dns_nameservers=[],
    )
    network = store.networks[row["network_id"]]
    store.check_quota(row["project_id"], "subnet")
    length = row.pop("prefixlen")
    cidr = row["cidr"] or _free_range(store, store.subnetpools[row["subnetpool_id"]], length)
    addresses = Allocator(cidr, row["gateway_ip"])
    store.addresses[row["id"]] = addresses
    store.change(store.networks, network["id"], {"subnets": [*network["subnets"], row["id"]]})
    row |= {"cidr": str(addresses.network), "ip_version": addresses.network.version}
    return store.subnets.put(row | {"gateway_ip": addresses.gateway, "allocation_pools": [addresses.pool]})


def _free_range(store, pool, length):
    taken = [ipaddress.ip_network(subnet["cidr"]) for subnet in store.subnets.where("subnetpool_id", pool["id"])]
    for prefix in pool["prefixes"]:
        for candidate in ipaddress.ip_network(prefix).subnets(new_prefix=int(length or pool["default_prefixlen"])):
            if not any(candidate.overlaps(other) for other in taken):
                return str(candidate)
    raise RefusalError(500, "SubnetAllocationError", "Failed to allocate subnet: Insufficient prefix space.")


def delete_subnet(store, subnet):
    if store.addresses[subnet["id"]].used:
        raise RefusalError(409, "SubnetInUse", "One or more ports have an IP allocation from this subnet.")
    remaining = [other for other in store.networks[subnet["network_id"]]["subnets"] if other != subnet["id"]]
    store.change(store.networks, subnet["network_id"], {"subnets": remaining})
    store.subnets.remove(subnet["id"])
    del store.addresses[subnet["id"]]


def create_rbac_policy(store, given):
    return store.rbac_policies.put(
        store.new_row(given, **dict.fromkeys(("object_type", "object_id", "action", "target_tenant")))
    )


def create_subnetpool(store, given):
    row = store.new_row(given, prefixes=[], default_prefixlen=24, shared=False)
    version = ipaddress.ip_network(row["prefixes"][0]).version
    return store.subnetpools.put(row | {"ip_version": version, "default_prefixlen": str(row["default_prefixlen"])})


def ip_availability(store, network_id):
    network = store.networks[network_id]
    subnets = [
        {
            "subnet_id": subnet["id"],
            "subnet_name": subnet["name"],
            "cidr": subnet["cidr"],
            "ip_version": subnet["ip_version"],
            "total_ips": store.addresses[subnet["id"]].total,
            "used_ips": len(store.addresses[subnet["id"]].used),
        }
        for subnet in store.subnets.where("network_id", network_id)
    ]
    totals = {name: sum(subnet[name] for subnet in subnets) for name in ("total_ips", "used_ips")}
    return {"network_id": network_id, "network_name": network["name"], "subnet_ip_availability": subnets, **totals}


def create_security_group(store, given):
    return store.security_groups.put(store.new_row(given, stateful=True))


def create_security_group_rule(store, given):
    rule = {"security_group_id": None, "direction": None, "ethertype": "IPv4", "remote_ip_prefix": None}
    rule |= {"remote_group_id": None, "protocol": None, "port_range_min": None, "port_range_max": None}
    row = store.new_row(given, **rule)
    others = store.security_group_rules.where(
        "security_group_id", store.security_groups[row["security_group_id"]]["id"]
    )
    if any(all(other[name] == row[name] for name in rule) for other in others):
        raise RefusalError(409, "SecurityGroupRuleExists")
    return store.security_group_rules.put(row)


def default_security_group(store, project):
    existing = (group for group in store.security_groups.where("project_id", project) if group["name"] == "default")
    return next(existing, None) or create_security_group(store, {"project_id": project, "name": "default"})


def delete_security_group(store, group):
    if any(group["id"] in port["security_groups"] for port in store.ports.rows.values()):
        raise RefusalError(409, "SecurityGroupInUse", f"Security Group {group['id']} in use.")
    for rule in store.security_group_rules.where("security_group_id", group["id"]):
        store.security_group_rules.remove(rule["id"])
    store.security_groups.remove(group["id"])
