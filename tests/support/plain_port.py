"""A host of the cloud that is no pod: a Neutron port, plugged into a namespace on a node."""

import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from contrib.lab.kuryr_lab import addresses, backends, switch
from contrib.lab.kuryr_lab.hosts import Host
from tests.support.workloads import Peer


@dataclass(frozen=True)
class HostPeer(Peer):
    """A host of the lab, or a namespace on one."""

    host: Host
    ip: str
    netns: str | None = None

    @property
    def path(self):
        return f"/proc/{self.host.pid}/root/run/netns/{self.netns}"

    def run(self, *words, **options):
        inside = ["nsenter", f"--net=/run/netns/{self.netns}"] if self.netns else []
        return self.host.run(*inside, "busybox", *words, **options)


def beside_the_vms(lab, node="node2", group=None):
    """It is on the VMs' subnet, by default in the pods' security group."""
    return _plugged(lab, node, lab.info["vm_subnet_id"], group or lab.info["security_group_id"])


def among_the_pods(lab, node, group):
    return _plugged(lab, node, lab.info["subnet_id"], group)


@contextmanager
def _plugged(lab, node, subnet_id, group):
    host, name = lab.host(node), f"plain{uuid.uuid4().hex[:8]}"
    subnet = lab.neutron.get(f"/subnets/{subnet_id}")["subnet"]
    fields = {"network_id": subnet["network_id"], "fixed_ips": [{"subnet_id": subnet_id}], "security_groups": [group]}
    fields["device_owner"] = "compute:nova"  # or a distributed router would not serve it
    with ExitStack() as cleanup:
        port = lab.neutron.post("/ports", {"port": {**fields, "binding:host_id": node}})["port"]
        cleanup.callback(lab.neutron.delete, f"/ports/{port['id']}")
        mtu, address = f"mtu {addresses.TENANT_MTU}", port["fixed_ips"][0]["ip_address"]
        host.ip(f"netns add {name}")
        cleanup.callback(host.ip, f"netns delete {name}")
        link = f"tap{port['id'][:11]}"
        host.ip(f"link add {link} {mtu} up type veth peer name eth0 {mtu} address {port['mac_address']} netns {name}")
        _deafen(host, link)
        prefix, router = subnet["cidr"].partition("/")[2], subnet["gateway_ip"]
        inside = f"address add {address}/{prefix} dev eth0\nlink set eth0 up\nroute add default via {router}\n"
        host.run("ip", "-n", name, "-batch", "-", stdin=inside)
        host.run("nsenter", f"--net=/run/netns/{name}", "ethtool", "--offload", "eth0", "tx", "off")
        if port["binding:vif_details"].get("ovs_hybrid_plug"):
            link = cleanup.enter_context(_filtering_bridge(host, port["id"][:11], mtu))
        switch.plug(host, link, port["id"], port["mac_address"])
        cleanup.callback(host.run, "ovs-vsctl", "del-port", link)
        backends.in_use().wait_for_port(host, link, port["id"])
        yield HostPeer(host, address, name)


@contextmanager
def _filtering_bridge(host, suffix, mtu):
    """As Nova makes it, for the agent's rules. Gives the link that goes on the switch."""
    tap, bridge, near, far = (prefix + suffix for prefix in ("tap", "qbr", "qvb", "qvo"))
    host.ip(
        f"link add {bridge} {mtu} up type bridge ageing_time 0 nf_call_iptables 1",
        f"link add {near} {mtu} up master {bridge} type veth peer name {far} {mtu}",
        f"link set {far} up",
        f"link set {tap} master {bridge}",
    )
    for link in (bridge, near, far):
        _deafen(host, link)
    try:
        yield far
    finally:
        host.ip(f"link delete {far}", f"link delete {bridge}")


def _deafen(host, link):
    host.run("sysctl", "-w", f"net.ipv4.conf.{link}.rp_filter=1", f"net.ipv6.conf.{link}.disable_ipv6=1")
