"""What Neutron's back ends do each in its own way."""

import socket
import threading
from contextlib import ExitStack, suppress

import pytest

from contrib.lab.kuryr_lab import addresses, cloud
from kuryr_pool.daemon.kernel import netns
from kuryr_pool.model.choices import FIXED_ADDRESS
from tests.lab.test_namespaces import PER_NAMESPACE
from tests.support.commands import doctors_findings, failed_checks
from tests.support.plain_port import HostPeer, among_the_pods
from tests.support.pools import BRISK, make_group, pooled_ports, wait_until_settled
from tests.support.waiting import eventually, throughout

pytestmark = pytest.mark.long

UNCAPPED = {**BRISK, "vif_pool.ports_pool_max": 0}  # so that no port goes for lack of room
PORT = 7000


def gateway_of(lab, node):
    gateway = lab.inventories()[node].spec.gateway
    return gateway and gateway.port


@pytest.fixture
def stranger(lab):
    """A host on the pods' subnet that admits them, and that they do not admit."""
    group = make_group(lab, "strangers", admit=lab.info["security_group_id"])
    with among_the_pods(lab, "node2", group) as host:
        yield host
    lab.neutron.delete(f"/security-groups/{group}")


@pytest.mark.every_backend
def test_connectivity_and_doctor_find_nothing_wrong(lab):
    lab.configure(BRISK)
    assert failed_checks(lab) == {}
    eventually(lambda: doctors_findings(lab) == {}, interval=1)


@pytest.mark.every_backend
def test_the_last_holders_peer_does_not_reach_a_recycled_port(lab, namespace, stranger):
    lab.configure(UNCAPPED)
    first = namespace.pod("first", "node1")
    address, port_id, stop = first.ip, first.vifs[0].port_id, threading.Event()

    def open_socket(path):
        with netns.entered(path):
            opened = cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        opened.bind(("", PORT))
        opened.settimeout(1)
        return opened

    def hears(listener):
        with suppress(TimeoutError):
            return listener.recv(8) == b"answer"

    def keep_answering():
        while not stop.wait(0.2):
            peer.sendto(b"answer", (address, PORT))

    with ExitStack() as cleanup:
        peer, own = open_socket(stranger.path), open_socket(first.netns)
        eventually(lambda: own.sendto(b"answer", (stranger.ip, PORT)) and hears(peer))
        (answering := threading.Thread(target=keep_answering)).start()
        cleanup.callback(answering.join)
        cleanup.callback(stop.set)
        eventually(lambda: hears(own))
        own.close()
        first.delete()
        wait_until_settled(lab)

        for number in range(len(pooled_ports(lab, "node1"))):
            heir = namespace.pod(f"heir-{number}", "node1", wait=False)
            if eventually(lambda heir=heir: heir.vifs)[0].port_id == port_id:
                break
        assert heir.wait_until_ready().ip == address
        own = open_socket(heir.netns)
        throughout(lambda: not hears(own), seconds=3)
        eventually(lambda: own.sendto(b"call", (stranger.ip, PORT)) and hears(own))


@pytest.mark.every_backend
def test_a_gateway_is_in_its_groups(lab, namespace, stranger):
    lab.configure(BRISK)
    member, gateway = namespace.pod("member", "node2"), str(gateway_of(lab, "node1").addresses[0].ip)

    assert not stranger.can_ping(gateway)
    assert eventually(lambda: member.can_ping(gateway))
    assert eventually(lambda: HostPeer(lab.host("node1"), gateway).can_ping(stranger.ip))


@pytest.mark.ovs
def test_a_rule_that_names_the_pods_group_admits_no_service_or_node_address(lab, namespace):
    """The agent counts a port's address pairs among the members of its groups."""
    lab.configure(BRISK)
    namespace.pod("pod", "node1")

    members = lab.host("node1").run("sh", "-c", "ovs-ofctl dump-flows br-int | grep conjunction; ipset list").stdout

    assert str(gateway_of(lab, "node2").addresses[0].ip) in members
    assert [cidr for cidr in (addresses.SERVICE_CIDR, addresses.CONTROL) if cidr[:6] in members] == []
    assert [port["name"] for port in lab.ports() if port["allowed_address_pairs"]] == []


@pytest.mark.ovs
def test_pods_on_parked_ports_give_the_agent_no_work(lab, namespace):
    lab.configure({**UNCAPPED, "vif_pool.ports_pool_min": 0, "kubernetes.port_debug": False})
    web = namespace.deployment("web", "node1")

    def rounds(what):
        return sum("rpc_loop - iteration" in line and what in line for line in lab.log("ovs-agent@node1").splitlines())

    def work():
        """How many of the agent's rounds have had any, once the last three have had none."""
        busy, begun = rounds("starting polling"), rounds("started")
        eventually(lambda: rounds("started") >= begun + 3, interval=0.5)
        return busy if busy == rounds("starting polling") else None

    def come_and_go():
        used = {pod.vifs[0].port_id for pod in web.scale(5)}
        web.scale(0)
        wait_until_settled(lab)
        return used

    come_and_go()
    parked = pooled_ports(lab, "node1")
    for port in lab.ports(id=sorted(parked)):  # Recycling would otherwise take off the names that they have had.
        lab.neutron.put(f"/ports/{port['id']}", {"port": {"name": ""}})
    before = eventually(work)

    assert come_and_go() | come_and_go() <= parked
    assert eventually(work) == before


@pytest.mark.ovs
def test_no_pod_starts_on_the_dead_vlan_while_neutron_says_active(lab, namespace):
    lab.configure(BRISK)
    fixed, node = {FIXED_ADDRESS: "true"}, lab.host("node1")
    peer, first = namespace.pod("peer", "node2"), namespace.pod("db", "node1", annotations=fixed)
    port_id = first.vifs[0].port_id
    row = node.run(*f"ovs-vsctl --bare --columns=name find interface external_ids:iface-id={port_id}".split()).stdout
    first.delete()
    lab.pause("ovs-agent@node1")

    node.ip(f"link delete tap{port_id[:11]}")  # as a reboot does
    eventually(lambda: node.run("ovs-vsctl", "get", "port", row.strip(), "tag", check=False).stdout == "4095\n")
    ping = {"command": ["ping", "-c", "1", "-W", "10", peer.ip]}
    second = namespace.pod("db", "node1", annotations=fixed, wait=False, container=ping, restartPolicy="Never")
    assert eventually(lambda: second.vifs)[0].port_id == port_id
    throughout(lambda: second.port["status"] == "ACTIVE" and not second.ips, seconds=5, interval=0.5)
    lab.resume("ovs-agent@node1")

    assert eventually(lambda: {second.read()["status"]["phase"]} & {"Succeeded", "Failed"}) == {"Succeeded"}


@pytest.mark.ovs
@pytest.mark.dvr
def test_a_distributed_router_serves_a_node_that_has_only_its_gateway(lab, make_namespace):
    lab.configure({**PER_NAMESPACE, "kubernetes.vif_pool_driver": "noop"})
    eventually(lambda: not pooled_ports(lab, "node2"), timeout=240, interval=0.5)
    assert lab.neutron.get(f"/routers/{lab.info['router_id']}")["router"]["distributed"]

    pod = make_namespace().pod("web", "node1")

    assert pod.port["network_id"] != lab.info["network_id"]
    assert [port["name"] for port in lab.ports(**{"binding:host_id": "node2"})] == ["gateway:node2"]
    assert eventually(lambda: HostPeer(lab.host("node2"), "").fetch(pod.ip, wait=2)) == "web"


@pytest.mark.every_backend
@pytest.mark.vm
def test_a_member_has_services_and_gets_a_lost_gateway_back_on_another_projects_network(lab, namespace):
    operator, router = cloud.neutron_api(project="admin"), f"/routers/{lab.info['router_id']}"
    network = cloud.create(operator, "network", name="shared", shared=True)
    subnet = cloud.create(operator, "subnet", network_id=network, cidr="10.78.0.0/24", ip_version=4, enable_dhcp=False)
    operator.put(f"{router}/add_router_interface", {"subnet_id": subnet})
    lab.configure(BRISK)
    small = {"vif_pool.ports_pool_min": 1, "vif_pool.ports_pool_batch": 2, "neutron_defaults.pod_subnet": subnet}
    try:
        lab.configure({**BRISK, **small, "neutron.username": "member", "neutron.project_name": "pods"})
        lost = eventually(lambda: (port := gateway_of(lab, "vm1")) and port.subnets == (subnet,) and port, timeout=240)
        client, server = (namespace.pod(name, "vm1", wait=False) for name in ("client", "server"))
        service = namespace.service("server")["spec"]["clusterIP"]
        server.wait_until_ready()
        assert eventually(lambda: client.wait_until_ready().seen_by(service, 80)) == client.ip

        operator.put(f"/trunks/{lab.info['vm1_trunk_id']}/remove_subports", {"sub_ports": [{"port_id": lost.id}]})
        operator.delete(f"/ports/{lost.id}")

        new = eventually(lambda: (port := gateway_of(lab, "vm1")) and port.id != lost.id and port, timeout=240)
        assert eventually(lambda: client.can_ping(str(new.addresses[0].ip)))
    finally:
        namespace.empty()
        lab.configure(BRISK)
        eventually(lambda: not lab.ports(network_id=network), timeout=240, interval=0.5)
        operator.put(f"{router}/remove_router_interface", {"subnet_id": subnet})
        operator.delete(f"/networks/{network}")
