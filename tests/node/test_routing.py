"""The way that a routed pod's packets take, and the ways that nobody gets."""

import os
import select
import shutil
import socket
import struct
from dataclasses import replace
from ipaddress import ip_address, ip_network

import pytest

from contrib.lab.kuryr_lab.cni import PluginError
from kuryr_pool.daemon.guard.routed import pod_link, port_link
from kuryr_pool.daemon.kernel import links, netns
from tests.node.machine import until
from tests.node.rig import SUBNET, SUBNET6, ip, new_port
from tests.node.traffic import (
    NODE,
    OTHER_NODE,
    OUTSIDER,
    SERVICE,
    SERVICE6,
    addresses,
    forbid,
    is_cut_off,
    new_gateway,
    our_rules,
    serve,
    source_seen,
    translate,
)
from tests.support.routing_rules import DELETE_OUR_RULES


@pytest.fixture
def pods(rig, neighbour):
    rig.tell("nodes", NODE, OTHER_NODE)
    return [rig.run_pod(new_port(SUBNET, SUBNET6)) for _ in range(2)]


@pytest.mark.parametrize("rp_filter", [0, 1, 2])
def test_each_client_arrives_under_its_own_address_and_by_the_right_way(rig, host, neighbour, pods, rp_filter):
    host.run("sysctl", f"net.ipv4.conf.all.rp_filter={rp_filter}")
    serve(rig, new_gateway())
    client, backend = pods
    host.ip("address add 169.254.20.10/32 dev lo")

    for service, own, endpoint in zip((SERVICE, SERVICE6), addresses(client), addresses(backend), strict=True):
        translate(host, service, endpoint)
        assert source_seen(client.namespace, backend.namespace, endpoint) == own
        assert source_seen(client.namespace, backend.namespace, service) == own
        assert source_seen(backend.namespace, backend.namespace, service) not in (None, own, endpoint)
        assert source_seen(host, backend.namespace, endpoint)
    assert source_seen(client.namespace, host, NODE) == ip(client.port)
    assert source_seen(client.namespace, host, "169.254.20.10") == ip(client.port)
    assert source_seen(client.namespace, neighbour, OTHER_NODE) == NODE
    translate(host, NODE, ip(backend.port), masquerade=False)
    assert source_seen(neighbour, backend.namespace, NODE) == OUTSIDER


def test_the_switch_filters_between_pods_of_one_node_also_through_a_service_and_never_a_probe(ovs, host, pods):
    client, backend = pods
    translate(host, SERVICE, ip(backend.port))
    assert source_seen(client.namespace, backend.namespace, SERVICE)

    forbid(ovs, "0.0.0.0/0", ip(backend.port))

    assert is_cut_off(client.namespace, backend.namespace, ip(backend.port))
    assert is_cut_off(client.namespace, backend.namespace, SERVICE)
    assert source_seen(host, backend.namespace, ip(backend.port)) == NODE


def test_a_pod_whose_rule_is_gone_does_not_fall_back_on_the_nodes_routes(rig, host, neighbour, pods):
    client, backend = pods
    translate(host, SERVICE, ip(backend.port))
    rig.stop()

    host.ip(f"rule delete iif {pod_link(client.port.id)}")

    assert is_cut_off(client.namespace, backend.namespace, SERVICE)
    assert is_cut_off(client.namespace, neighbour, OUTSIDER)


def test_a_services_endpoint_is_reached_by_the_node_only_off_the_cloud(rig, host, neighbour, pods):
    client, _ = pods
    translate(host, SERVICE, OUTSIDER, masquerade=False)
    assert source_seen(client.namespace, neighbour, SERVICE) == NODE

    rig.tell("cloud", "172.30.0.0/24")

    until(lambda: is_cut_off(client.namespace, neighbour, SERVICE))
    assert source_seen(client.namespace, neighbour, OTHER_NODE) == NODE


def test_the_node_is_no_way_between_a_host_and_a_pod_or_from_one_port_to_another(rig, host, neighbour, pods):
    gateway = serve(rig, new_gateway())
    pod, other = pods
    on_network = rig.run_pod(new_port(), new_port(replace(SUBNET, id="extra"))).namespace
    on_network.ip("link set eth0 down")
    on_network.ip("rule add priority 1 lookup main")  # before its extra interface's own table
    rig.stop()
    translate(host, SERVICE, ip(other.port))
    assert source_seen(on_network, other.namespace, ip(other.port))

    neighbour.ip(f"route add {SUBNET.cidr} via {NODE}")
    assert is_cut_off(neighbour, pod.namespace, ip(pod.port))
    assert is_cut_off(neighbour, on_network, on_network.addresses("eth1").pop().partition("/")[0])
    assert is_cut_off(pod.namespace, neighbour, OUTSIDER)
    for hop in (ip(gateway.port), ip(pod.port)):
        for server, address in ((other.namespace, ip(other.port)), (other.namespace, SERVICE), (neighbour, OTHER_NODE)):
            on_network.ip(f"route replace {address} via {hop}")
            assert is_cut_off(on_network, server, address), (hop, address)


def datagram(mac, source_mac, source, destination, port):
    source, destination = ip_address(source), ip_address(destination)
    ends = source.packed + destination.packed

    def checksum(data):
        return -int.from_bytes(data) % 0xFFFF or 0xFFFF

    udp = struct.pack("!HHH", 7, port, 8)
    udp += struct.pack("!H", checksum(ends + struct.pack("!HH", socket.IPPROTO_UDP, 8) + udp))
    if source.version == 6:
        packet = struct.pack("!HIHBB", 0x86DD, 6 << 28, 8, socket.IPPROTO_UDP, 64) + ends
    else:
        header = struct.pack("!BxH4xBB", 0x45, 28, 64, socket.IPPROTO_UDP)
        packet = struct.pack("!H", 0x0800) + header + struct.pack("!H", checksum(header + ends)) + ends
    return bytes.fromhex((mac + source_mac).replace(":", "")) + packet + udp


@pytest.mark.parametrize("family", [0, 1])
def test_a_pod_sends_from_no_address_or_mac_but_its_own(rig, host, pods, family):
    gateway = serve(rig, new_gateway())
    forger, victim = pods
    own, others = addresses(forger)[family], addresses(victim)[family]
    senders = [(forger.port.mac, address) for address in (others, ("192.0.2.1", "fe80::1")[family])]
    senders += [(victim.port.mac, own), (forger.port.mac, own)]

    for server, address in ((host, addresses(gateway)[family]), (victim.namespace, others)):
        assert forger.namespace.reaches(address)
        with netns.entered(server.path):
            listener = socket.socket((socket.AF_INET, socket.AF_INET6)[family], socket.SOCK_DGRAM)
        with listener, netns.entered(forger.namespace.path), socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
            listener.bind(("", 0))
            wire.bind(("eth0", 0))
            for sender in senders:
                wire.send(datagram(forger.port.mac, *sender, address, listener.getsockname()[1]))
            listener.settimeout(5)
            assert listener.recvfrom(1)[1][0] == own
            listener.settimeout(0.3)
            with pytest.raises(TimeoutError):
                listener.recv(1)


def test_a_pod_cannot_complete_anothers_fragmented_datagram(rig, pods):
    (sender, victim), forger = pods, rig.run_pod()
    assert sender.namespace.reaches(ip(victim.port))
    with netns.entered(victim.namespace.path):
        listener = socket.socket(type=socket.SOCK_DGRAM)

    def send(pod, offset, more, payload):
        ends = ip_address(ip(sender.port)).packed + ip_address(ip(victim.port)).packed
        header = struct.pack("!BxHHHBB", 0x45, 20 + len(payload), 7, more << 13 | offset // 8, 64, socket.IPPROTO_UDP)
        packet = header + struct.pack("!H", -int.from_bytes(header + ends) % 0xFFFF) + ends + payload
        with netns.entered(pod.namespace.path), socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
            wire.sendto(bytes.fromhex(pod.port.mac.replace(":", "") * 2 + "0800") + packet, ("eth0", 0))

    with listener:
        listener.bind(("", 0))
        listener.settimeout(5)
        send(forger, 16, False, b"forgery!")
        send(sender, 0, True, struct.pack("!HHHH", 7, listener.getsockname()[1], 24, 0) + b"genuine ")
        send(sender, 16, False, b"message!")
        assert listener.recv(100) == b"genuine message!"
    assert sender.namespace.run("ping", "-c1", "-w5", "-s5000", addresses(victim)[1]).returncode == 0


@pytest.mark.parametrize(("port", "passes"), [(4789, False), (6081, False), (6082, True)])
def test_a_pod_reaches_no_nodes_tunnels(host, neighbour, pods, port, passes):
    for node, address in ((host, NODE), (neighbour, OTHER_NODE)):
        assert pods[0].namespace.reaches(address)
        with netns.entered(node.path), socket.socket(type=socket.SOCK_DGRAM) as listener:
            listener.bind(("", port))
            with netns.entered(pods[0].namespace.path), socket.socket(type=socket.SOCK_DGRAM) as sender:
                sender.sendto(b"frame", (address, port))
            assert bool(select.select([listener], [], [], 5 if passes else 0.3)[0]) == passes


def test_a_local_pod_refuses_at_once_though_kube_proxy_drops_invalid_packets(host, pods):
    client, server = pods
    for iptables, address in zip(("iptables", "ip6tables"), addresses(server), strict=True):
        host.run(iptables, "-A", "FORWARD", "-m", "conntrack", "--ctstate", "INVALID", "-j", "DROP")
        with netns.entered(client.namespace.path), pytest.raises(ConnectionRefusedError):
            socket.create_connection((address, 9), 10)


def test_an_extra_interfaces_subnet_changes_no_pods_way(rig, host, neighbour, pods):
    translate(host, SERVICE, OUTSIDER, masquerade=False)

    rig.park(new_port(replace(SUBNET, cidr=ip_network("172.30.0.0/16"), gateway=None)), direct=True)
    rig.park(new_port())

    assert source_seen(pods[0].namespace, neighbour, SERVICE) == NODE


def test_a_second_sandbox_gets_no_port_that_has_one_even_with_the_records_deleted(rig, host):
    peer, pod = rig.run_pod(), rig.run_pod()
    rig.stop()
    shutil.rmtree(rig.run_dir)
    rig.start(vif_annotation_timeout=1)

    second = rig.sandbox(pod.pod)
    with pytest.raises(PluginError, match=r"11: .* a link that this daemon did not make is on it"):
        second.call("ADD")

    assert second.namespace.links() == {}
    assert pod.namespace.reaches(ip(peer.port))
    host.run("sh", "-c", DELETE_OUR_RULES)
    until(lambda: pod.namespace.reaches(ip(peer.port), wait=1))


def test_the_kernel_refuses_a_second_sandbox_that_the_daemon_does_not_know_of(rig, host, namespaces):
    port = new_port()
    rig.restart(vif_annotation_timeout=1)
    rig.park(port)
    host.ip(f"link add {pod_link(port.id)} index 2000001 type veth peer name eth0 netns {namespaces.new().path}")
    second = rig.sandbox(rig.new_pod(port))

    with pytest.raises(PluginError, match="11: "):
        second.call("ADD")

    assert (second.namespace.links(), host.links()[pod_link(port.id)]["ifindex"]) == ({}, 2000001)


def test_a_port_is_parked_anew_for_the_kind_of_link_that_its_pod_needs(rig, host):
    main, extra = new_port(), new_port()
    rig.park(main, direct=True)
    rig.park(extra)
    assert [links.exists(port_link(port.id)) for port in (main, extra)] == [False, True]

    inside = rig.run_pod(main, extra).namespace.links()

    assert [inside[name]["linkinfo"]["info_kind"] for name in ("eth0", "eth1")] == ["veth", "macvlan"]
    assert [links.exists(port_link(port.id)) for port in (main, extra)] == [True, False]


def test_a_pod_on_a_subnet_without_a_router_reaches_services(rig, host):
    client, backend = (
        rig.run_pod(new_port(replace(SUBNET, gateway=None), replace(SUBNET6, gateway=None))) for _ in "ab"
    )

    for service, own, endpoint in zip((SERVICE, SERVICE6), addresses(client), addresses(backend), strict=True):
        translate(host, service, endpoint)
        assert source_seen(client.namespace, backend.namespace, service) == own


@pytest.mark.parametrize("iptables", ["iptables-nft", "iptables-legacy"])
def test_pods_pass_a_forward_chain_that_drops_by_default_but_not_its_rules(rig, host, pods, iptables):
    client, backend = pods
    host.run(iptables, "-A", "FORWARD", "-d", OTHER_NODE, "-j", "DROP")
    theirs = host.run(iptables, "-S").stdout.splitlines()[3:]

    host.run(iptables, "-P", "FORWARD", "DROP")

    until(lambda: client.namespace.reaches(ip(backend.port), wait=1))
    assert not client.namespace.reaches(OTHER_NODE, wait=1)
    assert "-A FORWARD -i kpod+ " in host.run(iptables, "-S").stdout
    for pod in pods:
        rig.end_pod(pod)
    rig.write(draining=True)
    until(lambda: rig.status().cleaned)
    assert (our_rules(host), host.run(iptables, "-S").stdout.splitlines()[3:]) == ([], theirs)


def test_other_numbers_take_over_under_running_pods_and_a_clash_is_named(rig, host, pods):
    client, backend = pods
    host.ip("rule add priority 3075 from 192.0.2.0/24 lookup 7")
    host.ip("rule add priority 500 from 192.0.2.0/24 lookup 9001")
    rig.restart()
    until(
        lambda: "priority 3075 is among ours: change [cni_daemon] first_rule_priority" in str(rig.status().left_alone)
    )

    rig.restart(first_rule_priority=4000, first_route_table=20000, first_mark_bit=4)

    def numbers():
        rules = [rule for rule in our_rules(host) if isinstance(rule, dict)]
        masks = {int(rule.get("fwmask", "0"), 16) & ~0xF0 for rule in rules}
        tables = {route.get("table") for route in host.ip("route show table all protocol 107")} - {"main"}
        return {rule["priority"] // 100 for rule in rules}, masks, tables

    until(lambda: numbers() == ({40}, {0}, {"20001", "20002"}))
    assert (client.namespace.reaches(ip(backend.port)), rig.status().left_alone) == (True, ())


def test_a_table_that_another_uses_is_passed_over(rig, host):
    host.ip("rule add priority 500 from 192.0.2.0/24 lookup 1070001")

    rig.run_pod()

    assert {route.get("table") for route in host.ip("route show table all protocol 107")} == {"main", "1070002"}


def test_a_node_without_nft_stays_unready_and_says_so(ovs, stopped_rig, folder, monkeypatch):
    rig, path = stopped_rig, os.environ["PATH"]
    monkeypatch.setenv("PATH", str(folder))
    rig.start(vif_annotation_timeout=1)

    until(lambda: "the program nft is missing: install nftables" in rig.node.obstacle())
    with pytest.raises(PluginError, match=r"11: .* the program nft is missing"):
        rig.run_pod()
    assert (rig.conf_dir.exists(), rig.status().broken) == (False, {})

    rig.write(draining=True)
    until(lambda: rig.status().cleaned)

    monkeypatch.setenv("PATH", path)
    rig.write(draining=False)
    until(lambda: rig.node.obstacle() is None)


def test_a_node_whose_kernel_refuses_a_part_stays_unready_and_names_it(ovs, stopped_rig, monkeypatch):
    unknown_kind = links.create_veth("one", "other", 1500).replace(b"veth", b"none")
    monkeypatch.setattr(links, "create_veth", lambda *_: unknown_kind)

    stopped_rig.start()

    until(lambda: "the kernel lacks veth links (CONFIG_VETH, the module veth)" in stopped_rig.node.obstacle())
