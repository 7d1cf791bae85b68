"""The cloud that an operator has prepared, and what other people do in it."""

from kuryr_pool.neutron.mark import Mark
from tests.support.neutron_standin import NeutronStandIn
from tests.support.simulation.leader import CLUSTER_ID

MARK = Mark(CLUSTER_ID).description


def lists_ours(call):
    """For a fault that is meant for the audit's list of ports."""
    return call.query.get("description") == [MARK]


class Cloud(NeutronStandIn):
    def __init__(self, wall_clock):
        super().__init__(wall_clock)
        self.project = self.add_project()
        self.subnet = self.add_subnet("10.10.0.0/16")
        self.vm_subnet = self.add_subnet("10.20.0.0/24")
        self.group = self.add_group()
        self.allow(self.group, "egress")
        self.allow(self.group, "ingress", remote_group_id=self.group)
        self.router = self.create("router", project_id=self.project)["id"]
        self.subnet_pool = self.create("subnetpool", prefixes=["10.128.0.0/16"], default_prefixlen=24)["id"]
        self.admin("PUT", f"/routers/{self.router}/add_router_interface", {"subnet_id": self.subnet})

    def add_project(self):
        project = self.store.new_id().replace("-", "")
        self.store.projects.add(project)
        return project

    def add_subnet(self, cidr, beside=None):
        """Return the id of a subnet on a new network, or on the network of another subnet."""
        network = self.store.subnets[beside]["network_id"] if beside else self.create("network")["id"]
        return self.create("subnet", network_id=network, cidr=cidr)["id"]

    def add_group(self):
        return self.create("security_group", project_id=self.project)["id"]

    def allow(self, group, direction, **rule):
        return self.create("security_group_rule", security_group_id=group, direction=direction, **rule)["id"]

    def add_port(self, subnet=None, host="", **fields):
        subnet = self.store.subnets[subnet or self.subnet]
        place = {
            "network_id": subnet["network_id"],
            "fixed_ips": [{"subnet_id": subnet["id"]}],
            "binding:host_id": host,
        }
        return self.create("port", **{"project_id": self.project, "security_groups": [self.group], **place, **fields})

    def add_trunk(self, subnet=None, **fields):
        """Return the id of a running VM's trunk, and its parent port."""
        parent = self.add_port(
            subnet or self.vm_subnet, device_owner="compute:nova", device_id="vm", security_groups=[], **fields
        )
        self.force(parent["id"], status="ACTIVE")
        return self.create("trunk", port_id=parent["id"])["id"], self.store.ports[parent["id"]]

    def attach(self, trunk, port_id, vlan):
        subport = {"port_id": port_id, "segmentation_type": "vlan", "segmentation_id": vlan}
        self.admin("PUT", f"/trunks/{trunk}/add_subports", {"sub_ports": [subport]})

    def detach(self, port_id):
        if trunk := self.store.trunk_of_subport.get(port_id):
            self.admin("PUT", f"/trunks/{trunk}/remove_subports", {"sub_ports": [{"port_id": port_id}]})

    def vlans(self, trunk):
        return {one["port_id"]: one["segmentation_id"] for one in self.store.trunks[trunk]["sub_ports"]}

    def change_port(self, port_id, **fields):
        self.admin("PUT", f"/ports/{port_id}", {"port": fields})

    def add_external_network(self, name="public", cidr="198.51.100.0/24", routed=True):
        network = self.create("network", name=name, **{"router:external": True})["id"]
        self.create("subnet", network_id=network, cidr=cidr)
        if routed:
            self.admin("PUT", f"/routers/{self.router}", {"router": {"external_gateway_info": {"network_id": network}}})
        return network

    def forward_to(self, port_id):
        path = f"/floatingips/{self.create('floatingip')['id']}/port_forwardings"
        self.admin("POST", path, {"port_forwarding": {"internal_port_id": port_id}})

    def leads_to(self, port_id):
        """Whether a floating IP does, or a port forwarding of one."""
        rows = self.store.floatingips.rows.values()
        forwarded = [one["internal_port_id"] for row in rows for one in row["port_forwardings"]]
        return port_id in forwarded or bool(self.store.floatingips.count("port_id", port_id))

    def leave_quota(self, ports):
        """Set the project's quota so that just this many more ports fit. None lifts it."""
        used = self.store.ports.count("project_id", self.project)
        self.store.quotas[self.project]["port"] = -1 if ports is None else used + ports
