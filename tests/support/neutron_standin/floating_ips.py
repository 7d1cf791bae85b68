"""Floating IPs. One that is made with no network needs no router, and has an address of no subnet."""

import itertools

from tests.support.neutron_standin.store import RefusalError


def create_floatingip(store, given):
    row = store.new_row(given, floating_network_id=None, port_id=None) | {"port_forwardings": [], "revision_number": 0}
    store.check_quota(row["project_id"], "floatingip")
    if row["floating_network_id"] and not store.networks[row["floating_network_id"]]["router:external"]:
        raise RefusalError(400, "BadRequest", "Bad floatingip request: Network is not a valid external network.")
    row |= _association(store, row, row["port_id"])
    return store.floatingips.put(row | {"floating_ip_address": _new_address(store, row["floating_network_id"])})


def update_floatingip(store, floating, changes):
    if "port_id" in changes:
        if changes["port_id"] and floating["port_forwardings"]:
            raise RefusalError(409, "FipInUseByPortForwarding")
        changes = changes | _association(store, floating, changes["port_id"])
    return store.change(store.floatingips, floating["id"], changes)


def delete_floatingip(store, floating):
    store.floatingips.remove(floating["id"])
    if network := floating["floating_network_id"]:
        store.addresses[store.networks[network]["subnets"][0]].give_back(floating["floating_ip_address"])


def _new_address(store, network):
    if network:
        return store.addresses[store.networks[network]["subnets"][0]].take(None)
    taken = {one["floating_ip_address"] for one in store.floatingips.rows.values()}
    return next(address for number in itertools.count(1) if (address := f"203.0.113.{number}") not in taken)


def _association(store, floating, port_id):
    if not port_id:
        return {"fixed_ip_address": None}
    fixed, network = store.ports[port_id]["fixed_ips"][0], floating["floating_network_id"]
    if network and not _is_routed(store, fixed["subnet_id"], network):
        raise RefusalError(404, "ExternalGatewayForFloatingIPNotFound")
    others = (one for one in store.floatingips.where("port_id", port_id) if one["id"] != floating["id"])
    if network and any(one["floating_network_id"] == network for one in others):
        raise RefusalError(409, "FloatingIPPortAlreadyAssociated")
    return {"fixed_ip_address": fixed["ip_address"]}


def _is_routed(store, subnet_id, network):
    return any(
        entry["subnet_id"] == subnet_id
        for router in store.routers.rows.values()
        if (router.get("external_gateway_info") or {}).get("network_id") == network
        for port in store.ports.where("device_id", router["id"])
        for entry in port["fixed_ips"]
    )
