"""What a cloud's operator would make for a cluster: a project, its users and its networks."""

from . import addresses, openstack, paths
from .api import Api
from .files import write_json
from .tasks import together

PROJECT = "pods"
USERS = ("admin", "member")


def keystone_api(user: str = "admin", project: str = PROJECT) -> Api:
    domain = {"id": "default"}
    login = {"user": {"name": user, "domain": domain, "password": openstack.password()}}
    request = {
        "identity": {"methods": ["password"], "password": login},
        "scope": {"project": {"name": project, "domain": domain}},
    }
    headers, _ = Api(addresses.KEYSTONE_URL).exchange("POST", "/auth/tokens?nocatalog", {"auth": request})
    return Api(addresses.KEYSTONE_URL, {"X-Auth-Token": headers["X-Subject-Token"]})


def neutron_api(user: str = "admin", project: str = PROJECT) -> Api:
    """What this client creates belongs to that project."""
    return Api(f"{addresses.NEUTRON_URL}/v2.0", keystone_api(user, project).headers)


def create(api: Api, kind: str, **fields: object) -> str:
    return str(api.post(f"/{kind.replace('_', '-')}s", {kind: fields})[kind]["id"])


def create_project() -> dict[str, str]:
    keystone = keystone_api(project="admin")
    service = create(keystone, "service", type="network", name="neutron")
    endpoint = {"interface": "public", "region_id": openstack.REGION, "url": addresses.NEUTRON_URL}
    create(keystone, "endpoint", service_id=service, **endpoint)

    project = create(keystone, "project", name=PROJECT, domain_id="default")
    create(keystone, "user", name="member", domain_id="default", password=openstack.password())
    users = {user["name"]: user["id"] for user in keystone.get("/users")["users"]}
    roles = {role["name"]: role["id"] for role in keystone.get("/roles")["roles"]}
    for name in USERS:  # each user is named after its role
        keystone.put(f"/projects/{project}/users/{users[name]}/roles/{roles[name]}")

    clouds = {name: {"auth": openstack.credentials(name, PROJECT), "region_name": openstack.REGION} for name in USERS}
    write_json(paths.CLOUDS, {"clouds": clouds})
    return {"project_id": project}


def create_networks() -> dict[str, str]:
    neutron = neutron_api()
    ids = {
        "network_id": create(neutron, "network", name="pods"),
        "router_id": create(neutron, "router", name="pods"),
        "security_group_id": create(neutron, "security_group", name="pods"),
    }

    def routed_subnet(key: str, **fields: object) -> None:
        ids[key] = create(neutron, "subnet", enable_dhcp=False, **fields)
        neutron.put(f"/routers/{ids['router_id']}/add_router_interface", {"subnet_id": ids[key]})

    def pod_subnets() -> None:
        network = ids["network_id"]
        routed_subnet("subnet_id", name="pods", network_id=network, ip_version=4, cidr=addresses.POD_CIDR)
        ipv6 = {"ip_version": 6, "cidr": addresses.POD_CIDR6, "gateway_ip": addresses.POD_GATEWAY6}
        routed_subnet("subnet6_id", name="pods6", network_id=network, **ipv6)

    def rules_and_pool() -> None:
        group = ids["security_group_id"]
        for family in ("IPv4", "IPv6"):
            rule = {"direction": "ingress", "ethertype": family, "remote_group_id": group}
            create(neutron, "security_group_rule", security_group_id=group, **rule)
        by_floating_ip = {"direction": "ingress", "remote_ip_prefix": f"{addresses.CONTROL_EXTERNAL}/32"}
        create(neutron, "security_group_rule", security_group_id=group, **by_floating_ip)
        pool = {"prefixes": [addresses.NAMESPACE_POOL_CIDR], "default_prefixlen": 24}
        ids["subnet_pool_id"] = create(neutron, "subnetpool", name="namespaces", **pool)

    def external_network() -> None:
        operator = neutron_api(project="admin")
        flat = {"provider:network_type": "flat", "provider:physical_network": addresses.PHYSICAL_NETWORK}
        network = ids["external_network_id"] = create(
            operator, "network", name="public", **flat, **{"router:external": True}
        )
        subnet = {"ip_version": 4, "cidr": addresses.EXTERNAL_CIDR, "gateway_ip": addresses.CONTROL_EXTERNAL}
        create(operator, "subnet", name="public", network_id=network, enable_dhcp=False, **subnet)

    together(pod_subnets, rules_and_pool, external_network)
    network = ids["vm_network_id"] = create(neutron, "network", name="vms")
    routed_subnet("vm_subnet_id", name="vms", network_id=network, ip_version=4, cidr=addresses.VM_CIDR)
    # Without SNAT, only a floating IP gives a pod a way out.
    gateway = {"network_id": ids["external_network_id"], "enable_snat": False}
    neutron.put(f"/routers/{ids['router_id']}", {"router": {"external_gateway_info": gateway}})
    return ids


def create_trunk(vm: str, hypervisor: str, ids: dict[str, str]) -> dict[str, str]:
    """Do Nova's part for a VM: a port, made a trunk's parent and then bound to the hypervisor."""
    neutron = neutron_api()
    port = create(
        neutron,
        "port",
        name=vm,
        network_id=ids["vm_network_id"],
        security_groups=[ids["security_group_id"]],
        mac_address=addresses.trunk_parent_mac(vm),
        fixed_ips=[{"ip_address": addresses.trunk_parent(vm)}],
        device_owner="compute:nova",
    )
    trunk = create(neutron, "trunk", name=vm, port_id=port)
    neutron.put(f"/ports/{port}", {"port": {"binding:host_id": hypervisor}})
    return {f"{vm}_port_id": port, f"{vm}_trunk_id": trunk}
