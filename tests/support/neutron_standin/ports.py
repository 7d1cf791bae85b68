"""Ports, their bindings, and the floating IPs that point at them."""

import collections
import ipaddress

from tests.support.neutron_standin.networks import default_security_group
from tests.support.neutron_standin.store import RefusalError, bad_request

_WRITABLE = {
    "admin_state_up": True,
    "device_id": "",
    "device_owner": "",
    "fixed_ips": None,
    "security_groups": None,
    "port_security_enabled": True,
    "allowed_address_pairs": [],
    "extra_dhcp_opts": [],
    "dns_name": "",
    "qos_policy_id": None,
    "binding:host_id": "",
    "binding:vnic_type": "normal",
    "binding:profile": {},
}


def create_ports(store, requests):
    """Create all of them or none."""
    rows = [store.new_row(given, network_id=None, mac_address=None, tags=[], **_WRITABLE) for given in requests]
    for row, given in zip(rows, requests, strict=True):
        secured = store.networks[row["network_id"]]["port_security_enabled"]
        row["port_security_enabled"] = given.get("port_security_enabled", secured)
    for project, wanted in collections.Counter(row["project_id"] for row in rows).items():
        store.check_quota(project, "port", wanted)
    made = []
    try:
        for row, given in zip(rows, requests, strict=True):
            tags = sorted(given.get("tags", ())) if store.tags_at_creation else []
            made.append(_create(store, row | {"tags": tags}))
    except RefusalError:
        for port in made:
            remove_port(store, port)
        raise
    return made


def _create(store, row):
    network = store.networks[row["network_id"]]
    row["mac_address"] = row["mac_address"] or store.new_mac()
    if row["security_groups"] is None:
        secured = row["port_security_enabled"]
        row["security_groups"] = [default_security_group(store, row["project_id"])["id"]] if secured else []
    row |= _checked_security(store, row) | _binding(store, row["binding:host_id"])
    if row["fixed_ips"] is None:
        first_of_family = {store.subnets[subnet]["ip_version"]: subnet for subnet in reversed(network["subnets"])}
        row["fixed_ips"] = [{"subnet_id": subnet} for subnet in first_of_family.values()]
    return store.ports.put(row | {"fixed_ips": _allocate(store, network, row["fixed_ips"]), "status": "DOWN"})


def _checked_security(store, port):
    groups = sorted({store.security_groups[group]["id"] for group in port["security_groups"]}, reverse=True)
    if len({store.security_groups[group]["stateful"] for group in groups}) > 1:
        raise RefusalError(409, "SecurityGroupConflict")
    if not port["port_security_enabled"] and port["allowed_address_pairs"]:
        raise RefusalError(409, "AddressPairAndPortSecurityRequired")
    if not port["port_security_enabled"] and groups:
        raise RefusalError(409, "PortSecurityPortHasSecurityGroup")
    pairs = [{"mac_address": port["mac_address"], **pair} for pair in port["allowed_address_pairs"]]
    return {"security_groups": groups, "allowed_address_pairs": pairs}


def _binding(store, host):
    if host in store.hosts:
        return {"binding:vif_type": "ovs", "binding:vif_details": dict(store.vif_details)}
    return {"binding:vif_type": "binding_failed" if host else "unbound", "binding:vif_details": {}}


def _allocate(store, network, wanted):
    taken = []
    try:
        for entry in wanted:
            subnet = store.subnets[entry.get("subnet_id") or _subnet_of(store, network, entry["ip_address"])]
            if subnet["network_id"] != network["id"]:
                raise RefusalError(400, "InvalidInput", f"{subnet['id']} is not on network {network['id']}")
            address = store.addresses[subnet["id"]].take(entry.get("ip_address"))
            taken.append({"subnet_id": subnet["id"], "ip_address": address})
    except RefusalError:
        _release(store, taken)
        raise
    return taken


def _subnet_of(store, network, address):
    for subnet_id in network["subnets"]:
        if ipaddress.ip_address(address) in store.addresses[subnet_id].network:
            return subnet_id
    raise RefusalError(400, "InvalidIpForNetwork")


def _release(store, fixed_ips):
    for entry in fixed_ips:
        store.addresses[entry["subnet_id"]].give_back(entry["ip_address"])


def update_port(store, port, changes):
    if unknown := changes.keys() - _WRITABLE.keys() - {"name", "description", "mac_address"}:
        raise bad_request(f"Cannot update read-only attribute {', '.join(sorted(unknown))}")
    if changes.get("mac_address", port["mac_address"]) != port["mac_address"] and port["binding:vif_type"] == "ovs":
        raise RefusalError(409, "PortBound")
    changes = changes | _checked_security(store, port | changes)
    host = changes.get("binding:host_id", port["binding:host_id"]) or ""
    if host != port["binding:host_id"] or port["binding:vif_type"] == "binding_failed":
        changes |= _binding(store, host) | {"binding:host_id": host, "status": "DOWN"}
    if "fixed_ips" in changes:
        kept = [entry for entry in port["fixed_ips"] if entry in changes["fixed_ips"]]
        wanted = [entry for entry in changes["fixed_ips"] if entry not in kept]
        changes["fixed_ips"] = kept + _allocate(store, store.networks[port["network_id"]], wanted)
        _release(store, [entry for entry in port["fixed_ips"] if entry not in kept])
    return store.change(store.ports, port["id"], changes)


def delete_port(store, port):
    if port["id"] in store.trunk_of_subport:
        raise RefusalError(409, "PortInUseAsSubPort", f"Port {port['id']} is currently a subport.")
    if store.trunks.count("port_id", port["id"]):
        raise RefusalError(409, "PortInUseAsTrunkParent", f"Port {port['id']} is currently a parent port.")
    if port["device_owner"] == "network:router_interface":
        raise RefusalError(409, "ServicePortInUse")
    remove_port(store, port)


def remove_port(store, port):
    for floating in store.floatingips.where("port_id", port["id"]):
        store.change(store.floatingips, floating["id"], {"port_id": None})
    for floating in list(store.floatingips.rows.values()):
        for forwarding in (one for one in floating["port_forwardings"] if one["internal_port_id"] == port["id"]):
            delete_port_forwarding(store, floating, forwarding["id"])
    _release(store, port["fixed_ips"])
    store.ports.remove(port["id"])


def with_trunk_details(store, port):
    for trunk in store.trunks.where("port_id", port["id"]):
        subports = [sub | {"mac_address": store.ports[sub["port_id"]]["mac_address"]} for sub in trunk["sub_ports"]]
        return port | {"trunk_details": {"trunk_id": trunk["id"], "sub_ports": subports}}
    return port


def create_port_forwarding(store, floating, given):
    forwarding = {"id": store.new_id(), **given, "internal_port_id": store.ports[given["internal_port_id"]]["id"]}
    store.change(store.floatingips, floating["id"], {"port_forwardings": [*floating["port_forwardings"], forwarding]})
    return forwarding


def delete_port_forwarding(store, floating, forwarding_id):
    present = store.floatingips[floating["id"]]["port_forwardings"]
    if forwarding_id not in [one["id"] for one in present]:
        raise RefusalError(404, "PortForwardingNotFound")
    others = [one for one in present if one["id"] != forwarding_id]
    store.change(store.floatingips, floating["id"], {"port_forwardings": others})
