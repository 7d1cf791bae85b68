"""Trunks and their subports."""

from tests.support.neutron_standin.store import RefusalError


def create_trunk(store, given):
    row = store.new_row(given, port_id=None, admin_state_up=True)
    parent = store.ports[row["port_id"]]
    if store.trunks.count("port_id", parent["id"]):
        raise RefusalError(409, "ParentPortInUse")
    return store.trunks.put(row | {"status": "ACTIVE", "sub_ports": []})


def delete_trunk(store, trunk):
    for subport in trunk["sub_ports"]:
        _detach(store, subport["port_id"])
    store.trunks.remove(trunk["id"])


def add_subports(store, trunk, body):
    if not trunk["admin_state_up"]:
        raise RefusalError(409, "TrunkDisabled")
    if trunk["status"] == "ERROR":
        raise RefusalError(409, "TrunkInErrorState")
    parent = store.ports[trunk["port_id"]]
    vlans = {subport["segmentation_id"] for subport in trunk["sub_ports"]}
    added = {}
    for subport in body["sub_ports"]:
        port, vlan = store.ports[subport["port_id"]], subport["segmentation_id"]
        if store.networks[port["network_id"]]["mtu"] > store.networks[parent["network_id"]]["mtu"]:
            raise RefusalError(409, "SubPortMtuGreaterThanTrunkPortMtu")
        if subport["segmentation_type"] != "vlan" or not 1 <= vlan <= 4094:
            raise RefusalError(400, "InvalidInput", f"Segmentation ID '{vlan}' is not in range.")
        if port["id"] in store.trunk_of_subport or store.trunks.count("port_id", port["id"]):
            raise RefusalError(409, "TrunkPortInUse", f"Port {port['id']} is in use by another trunk.")
        if port["device_id"]:
            raise RefusalError(409, "PortInUse", f"Port {port['id']} already has an attached device.")
        if vlan in vlans or port["id"] in added:
            raise RefusalError(409, "DuplicateSubPort", f"segmentation_id {vlan} already in use on the trunk.")
        vlans.add(vlan)
        added[port["id"]] = subport
    for port_id, subport in added.items():
        store.trunk_of_subport[port_id] = trunk["id"]
        profile = {"parent_name": parent["id"], "tag": subport["segmentation_id"]}
        owner = {"device_owner": "trunk:subport"} if store.marks_subports else {}
        bound = {"status": parent["status"], "binding:vif_type": "ovs", "binding:profile": profile}
        store.change(store.ports, port_id, bound | owner)
    return store.change(store.trunks, trunk["id"], {"sub_ports": [*trunk["sub_ports"], *added.values()]})


def remove_subports(store, trunk, body):
    remaining = {subport["port_id"]: subport for subport in trunk["sub_ports"]}
    for subport in body["sub_ports"]:
        if not remaining.pop(subport["port_id"], None):
            raise RefusalError(404, "SubPortNotFound", f"Subport {subport['port_id']} could not be found.")
    for subport in body["sub_ports"]:
        _detach(store, subport["port_id"])
    return store.change(store.trunks, trunk["id"], {"sub_ports": list(remaining.values())})


def _detach(store, port_id):
    del store.trunk_of_subport[port_id]
    if store.marks_subports:
        unbound = {"status": "DOWN", "device_owner": "", "binding:vif_type": "unbound", "binding:profile": {}}
        store.change(store.ports, port_id, unbound)
