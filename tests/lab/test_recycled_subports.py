"""A subport passes to no pod while its last holder's connections, or somebody else's link, are on it."""

import json
import socket

import pytest

from kuryr_pool.daemon.guard.routed import port_link
from kuryr_pool.daemon.kernel import netns
from tests.support.pools import BRISK, pooled_ports, wait_until_settled
from tests.support.waiting import eventually
from tests.support.workloads import events

PORT = 7000


def record_of(lab, pod):
    lines = lab.host(pod.node).run("sh", "-c", "for file in /run/kuryr/attachments/*; do cat $file; echo; done").stdout
    return next(one for one in map(json.loads, lines.splitlines()) if one["pod"] == f"{pod.namespace}/{pod.name}")


def connect(lab, pod, protocol, address):
    """Send a line, from a process that keeps its socket until it ends with the pod. busybox has no UDP client."""
    vm, sandbox = lab.host(pod.node), record_of(lab, pod)["containerID"]
    tasks = vm.run("ctr", "-n", "k8s.io", "tasks", "ls").stdout.splitlines()
    pid = next(line.split()[1] for line in tasks if line.startswith(sandbox))
    client = f"exec 3<>/dev/{protocol}/{address}/{PORT}; echo >&3; sleep infinity"
    vm.run("sh", "-c", f"nsenter --target {pid} --net --pid bash -c '{client}' >/dev/null 2>&1 </dev/null &")


@pytest.mark.vm
@pytest.mark.long
def test_a_subport_that_is_left_with_open_connections_is_replaced_and_an_ordinary_one_is_not(lab, namespace):
    lab.configure({**BRISK, "vif_pool.ports_pool_max": 0})  # so that no port goes for lack of room
    pods = {name: namespace.pod(name, "vm1", wait=False) for name in ("tcp", "udp", "ordinary")}
    peer = namespace.pod("peer", "node2")
    ports = {name: pod.wait_until_ready().vifs[0].port_id for name, pod in pods.items()}
    path = record_of(lab, peer)["netns"].removeprefix("/var")
    with netns.entered(f"/proc/{lab.host('node2').pid}/root{path}"):
        listener, udp = socket.create_server(("", PORT)), socket.socket(type=socket.SOCK_DGRAM)
    with listener, udp:
        udp.bind(("", PORT))
        for server in (listener, udp):
            server.settimeout(30)
        connect(lab, pods["udp"], "udp", peer.ip)
        connect(lab, pods["tcp"], "tcp", peer.ip)
        udp.recv(1)
        assert pods["ordinary"].fetch(peer.ip) == "peer"
        pods["ordinary"].run("nslookup", "kubernetes.default.svc.cluster.local", check=False)

        with listener.accept()[0]:
            for pod in pods.values():
                pod.delete()

    eventually(lambda: not {ports["tcp"], ports["udp"]} & {port["id"] for port in lab.ports()}, interval=0.5)
    wait_until_settled(lab)
    assert ports["ordinary"] in pooled_ports(lab, "vm1")


@pytest.mark.vm
@pytest.mark.long
def test_a_strangers_link_on_an_idle_subport_is_left_alone_and_named(lab, namespace):
    lab.configure({**BRISK, "vif_pool.ports_pool_max": 0})
    pod, vm = namespace.pod("pod", "vm1"), lab.host("vm1")
    spec = lab.inventories()["vm1"].spec
    idle = next(entry.port for entry in spec.ports.values() if entry.port.id != pod.vifs[0].port_id)
    trunk = json.loads(vm.run("ip", "-json", "link", "show", "kuryr-gw").stdout)[0]["link"]

    vm.ip(f"link delete {port_link(idle.id)}", f"link add link {trunk} name db-vip type vlan id {idle.plug.vlan}")
    try:
        eventually(lambda: any(idle.id in one.get("message", "") for one in events(lab, "Node", "vm1")), interval=0.5)
        eventually(lambda: lab.inventories()["vm1"].spec.ports[idle.id].release)
        status = lab.inventories()["vm1"].status
        assert (status.other_vlans, status.broken.keys()) == ((idle.plug.vlan,), {idle.id})
    finally:
        vm.run("ip", "link", "delete", "db-vip")  # fails if it is gone

    eventually(lambda: idle.id not in pooled_ports(lab, "vm1") and not lab.inventories()["vm1"].status.other_vlans)
