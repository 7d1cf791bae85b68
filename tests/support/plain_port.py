"""A host of the cloud that is no pod: a Neutron port, plugged into a namespace on a node."""

import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from contrib.lab.kuryr_lab import addresses
from contrib.lab.kuryr_lab.hosts import Host
from tests.support.workloads import Peer


@dataclass(frozen=True)
class HostPeer(Peer):
    """A host of the lab, or a namespace on one."""

    host: Host
    ip: str
    netns: str | None = None

    def run(self, *words, **options):
        inside = ["nsenter", f"--net=/run/netns/{self.netns}"] if self.netns else []
        return self.host.run(*inside, "busybox", *words, **options)


@contextmanager
def beside_the_vms(lab, node="node2", group=None):
    """It is on the VMs' subnet, by default in the pods' security group."""
    host, name, info = lab.host(node), f"plain{uuid.uuid4().hex[:8]}", lab.info
    fields = {"network_id": info["vm_network_id"], "security_groups": [group or info["security_group_id"]]}
    with ExitStack() as cleanup:
        port = lab.neutron.post("/ports", {"port": {**fields, "binding:host_id": node}})["port"]
        cleanup.callback(lab.neutron.delete, f"/ports/{port['id']}")
        mtu, address = f"mtu {addresses.TENANT_MTU}", port["fixed_ips"][0]["ip_address"]
        host.ip(f"netns add {name}")
        cleanup.callback(host.ip, f"netns delete {name}")
        host.ip(f"link add {name} {mtu} up type veth peer name eth0 {mtu} address {port['mac_address']} netns {name}")
        host.run("sysctl", "-w", f"net.ipv4.conf.{name}.rp_filter=1", f"net.ipv6.conf.{name}.disable_ipv6=1")
        inside = f"address add {address}/24 dev eth0\nlink set eth0 up\nroute add default via {addresses.VM_GATEWAY}\n"
        host.run("ip", "-n", name, "-batch", "-", stdin=inside)
        host.run("nsenter", f"--net=/run/netns/{name}", "ethtool", "--offload", "eth0", "tx", "off")
        plug = f"add-port br-int {name} -- set interface {name} external_ids:iface-id={port['id']}"
        host.run("ovs-vsctl", *plug.split())
        cleanup.callback(host.run, "ovs-vsctl", "del-port", name)
        host.run("ovs-vsctl", "--timeout=60", "wait-until", "interface", name, "external_ids:ovn-installed=true")
        yield HostPeer(host, address, name)
