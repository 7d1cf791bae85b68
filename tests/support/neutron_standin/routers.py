"""Routers, their interfaces and their extra routes."""

import ipaddress

from tests.support.neutron_standin.ports import create_ports, remove_port
from tests.support.neutron_standin.store import RefusalError


def create_router(store, given):
    row = store.new_row(given, admin_state_up=True, external_gateway_info=None)
    return store.routers.put(row | {"status": "ACTIVE", "routes": []})


def delete_router(store, router):
    if _interfaces(store, router):
        raise RefusalError(409, "RouterInUse")
    store.routers.remove(router["id"])


def add_router_interface(store, router, body):
    subnet = store.subnets[body["subnet_id"]]
    network = store.addresses[subnet["id"]].network
    if any(network.overlaps(store.addresses[other].network) for other in _interfaces(store, router)):
        raise RefusalError(400, "BadRequest", f"Bad router request: Cidr {network} overlaps with another.")
    interface = {
        "project_id": router["project_id"],
        "network_id": subnet["network_id"],
        "fixed_ips": [{"subnet_id": subnet["id"], "ip_address": subnet["gateway_ip"]}],
        "device_id": router["id"],
        "device_owner": "network:router_interface",
        "port_security_enabled": False,
    }
    [port] = create_ports(store, [interface])
    return {"id": router["id"], "port_id": port["id"], "subnet_id": subnet["id"]}


def remove_router_interface(store, router, body):
    if "port_id" in body:
        body = store.ports[body["port_id"]]["fixed_ips"][0]
    subnet_id = store.subnets[body["subnet_id"]]["id"]
    if any(_reaches(store, subnet_id, route) for route in router["routes"]):
        raise RefusalError(409, "RouterInterfaceInUseByRoute")
    port = _interfaces(store, router).get(subnet_id)
    if port is None:
        raise RefusalError(404, "RouterInterfaceNotFoundForSubnet")
    remove_port(store, port)
    return {"id": router["id"], "port_id": port["id"], "subnet_id": subnet_id}


def add_extraroutes(store, router, body):
    added = [route for route in body["router"]["routes"] if route not in router["routes"]]
    for route in added:
        if not any(_reaches(store, subnet_id, route) for subnet_id in _interfaces(store, router)):
            raise RefusalError(400, "InvalidRoutes", "the nexthop is not connected with router")
    return {"router": store.change(store.routers, router["id"], {"routes": router["routes"] + added})}


def remove_extraroutes(store, router, body):
    remaining = [route for route in router["routes"] if route not in body["router"]["routes"]]
    return {"router": store.change(store.routers, router["id"], {"routes": remaining})}


def _interfaces(store, router):
    ports = store.ports.where("device_id", router["id"])
    return {entry["subnet_id"]: port for port in ports for entry in port["fixed_ips"]}


def _reaches(store, subnet_id, route):
    return ipaddress.ip_address(route["nexthop"]) in store.addresses[subnet_id].network
