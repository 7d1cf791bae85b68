"""What Nova, Cluster API and cloud-provider-openstack do to a machine and its Node.

`neutron(method, path, body)` and `kube(method, path, body)` are the real services or their stand-ins.
"""

import contextlib
import uuid
from dataclasses import dataclass

from contrib.lab.kuryr_lab import cloud
from kuryr_pool.kube import paths

UNINITIALIZED = {"key": "node.cloudprovider.kubernetes.io/uninitialized", "value": "true", "effect": "NoSchedule"}


@dataclass
class Machine:
    neutron: object
    kube: object
    name: str
    server: str
    port: dict
    trunk: str | None

    @classmethod
    def create(cls, neutron, kube, name, *, trunk=True, **port_fields):
        """The port and its trunk come first, and then the server."""
        port = neutron("POST", "/ports", {"port": {"name": name, **port_fields}})["port"]
        body = {"trunk": {"name": name, "port_id": port["id"], "project_id": port["project_id"]}}
        trunk_id = neutron("POST", "/trunks", body)["trunk"]["id"] if trunk else None
        machine = cls(neutron, kube, name, str(uuid.uuid4()), port, trunk_id)
        machine._give_port_to(machine.server)
        return machine

    @property
    def address(self):
        return self.port["fixed_ips"][0]["ip_address"]

    @property
    def path(self):
        return paths.named(paths.NODES, self.name)

    def register(self, provider_id="openstack:///{}", *, cordoned=False, **labels):
        """As a kubelet with an external cloud provider and no --node-ip."""
        spec = {"providerID": provider_id.format(self.server), "taints": [UNINITIALIZED], "unschedulable": cordoned}
        status = {"addresses": [{"type": "Hostname", "address": self.name}]}
        self.kube(
            "POST", paths.NODES, {"metadata": {"name": self.name, "labels": labels}, "spec": spec, "status": status}
        )

    def subports(self):
        listed = self.neutron("GET", f"/trunks/{self.trunk}", None)["trunk"]["sub_ports"]
        return [one["port_id"] for one in listed]

    def initialize(self):
        """As the cloud provider does at first, and every five minutes. Return the subports' addresses."""
        ports = (self.neutron("GET", f"/ports/{one}", None)["port"] for one in self.subports())
        of_subports = [entry["ip_address"] for port in ports for entry in port["fixed_ips"]]
        addresses = [{"type": "InternalIP", "address": one} for one in (self.address, *of_subports)]
        self.kube("PATCH", self.path, {"spec": {"taints": None}})
        self.kube("PATCH", f"{self.path}/status", {"status": {"addresses": addresses}})
        return of_subports

    def delete(self, meanwhile=lambda: None):
        """The server, the subports, the trunk and the port, in that order. The Node stays."""
        self._give_port_to("")
        meanwhile()
        if subports := self.subports() if self.trunk else []:
            body = {"sub_ports": [{"port_id": one} for one in subports]}
            self.neutron("PUT", f"/trunks/{self.trunk}/remove_subports", body)
        for port_id in subports:
            self.neutron("DELETE", f"/ports/{port_id}", None)
        meanwhile()
        if self.trunk:
            self.neutron("DELETE", f"/trunks/{self.trunk}", None)
        self.neutron("DELETE", f"/ports/{self.port['id']}", None)

    def _give_port_to(self, server):
        owner = {"device_id": server, "device_owner": "compute:nova" if server else ""}
        self.neutron("PUT", f"/ports/{self.port['id']}", {"port": owner})


@contextlib.contextmanager
def machine_on_lab(lab, name, address=None, **options):
    """A member's. Whatever is left of it is deleted afterwards."""
    fixed_ips = [{"subnet_id": lab.info["vm_subnet_id"], **({"ip_address": address} if address else {})}]
    place = {"network_id": lab.info["vm_network_id"], "fixed_ips": fixed_ips}
    machine = Machine.create(cloud.neutron_api("member").call, lab.kube.call, name, **place | options)
    machine.neutron = lab.neutron.call
    try:
        yield machine
    finally:
        if lab.neutron.get("/ports", id=machine.port["id"])["ports"]:
            trunks = lab.neutron.get("/trunks", port_id=machine.port["id"])["trunks"]
            machine.trunk = trunks[0]["id"] if trunks else None
            machine.delete()
        if lab.kube.get(paths.NODES, fieldSelector=f"metadata.name={name}")["items"]:
            lab.kube.delete(machine.path)


def simulated_machine(world, name, address=None, **options):
    neutron = world.neutron
    subnet = neutron.store.subnets[neutron.vm_subnet]
    fixed_ips = [{"subnet_id": subnet["id"], **({"ip_address": address} if address else {})}]
    place = {"project_id": neutron.project, "network_id": subnet["network_id"], "fixed_ips": fixed_ips}
    machine = Machine.create(neutron.admin, world.kube.admin, name, **place | options)
    neutron.force(machine.port["id"], status="ACTIVE")
    return machine
