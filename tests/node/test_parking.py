"""Parked ports: made, repaired, reported and removed without cutting a pod."""

import subprocess
from dataclasses import replace

import pytest

from contrib.lab.kuryr_lab.cni import PluginError
from kuryr_pool.daemon.guard.routed import port_link
from kuryr_pool.daemon.kernel import netns
from kuryr_pool.model.port import BridgePlug
from tests.node.machine import Namespace, until
from tests.node.rig import SUBNET, SUBNET6, ip, new_port
from tests.node.test_add import OTHER_SUBNET
from tests.support.routing_rules import DELETE_OUR_RULES
from tests.support.waiting import throughout

HYBRID = BridgePlug("br-int", hybrid=True, netdev=True)


def tap(port):
    return f"tap{port.id[:11]}"


def traces(rig, ovs, host, port):
    links = [name for name in host.links() if port.id[:11] in name]
    links += [rule for rule in host.ip("rule") if port.id[:11] in rule.get("iif", "")]
    return links + ovs.interfaces_of(port) + list(rig.run_dir.glob(f"*/{port.id}"))


def plug_as_kuryr(ovs, host, sandbox, port):
    short = port.id[:11]
    host.ip(f"link add tap{short} up type veth peer name eth0 address {port.mac} netns {sandbox.namespace.path}")
    sandbox.namespace.ip("link set eth0 up")
    sandbox.namespace.ip(f"address add {ip(port)}/20 dev eth0")
    if port.plug.hybrid:
        host.ip(f"link add qbr{short} up type bridge")
        host.ip(f"link add qvo{short} up type veth peer name qvb{short}")
        for name in ("qvb", "tap"):
            host.ip(f"link set {name}{short} master qbr{short} up")
    name = ("qvo" if port.plug.hybrid else "tap") + short
    ovs.vsctl(f"add-port br-int {name} -- set interface {name} external_ids:iface-id={port.id}")


@pytest.mark.parametrize("direct", [False, True])
def test_a_parked_port_is_on_the_bridge_and_silent(rig, ovs, host, direct):
    port = new_port()

    rig.park(port, direct=direct)

    where, end = (Namespace(rig.run_dir / "netns" / port.id), "parked") if direct else (host, port_link(port.id))
    assert ovs.interfaces_of(port) == [tap(port)]
    assert ovs.vsctl(f"get interface {tap(port)} external_ids:attached-mac") == f'"{port.mac}"'
    assert (where.addresses(end), host.links()[tap(port)]["addr_info"]) == (set(), [])
    assert "tx-checksumming: off" in where.run("ethtool", "-k", end).stdout
    assert host.sysctl(f"ipv4/conf/{tap(port)}/rp_filter") == 1
    assert not rig.run_pod().namespace.reaches(ip(port), wait=1)


@pytest.mark.parametrize("direct", [False, True])
def test_a_port_takes_its_addresses_over_in_its_neighbours_caches_once_it_is_ready(rig, host, direct):
    peer, port = rig.run_pod(new_port(SUBNET, SUBNET6)), new_port(SUBNET, SUBNET6, active=False)
    host.misremember(port, port_link(peer.port.id))
    rig.park(port, direct=direct)
    assert not host.remembers(port)

    rig.list(replace(port, active=True), direct=direct)

    until(lambda: host.remembers(port))


def test_a_port_is_announced_once_and_not_for_each_pod_or_restart(rig, host):
    peer, pod = rig.run_pod(), rig.run_pod()
    assert pod.namespace.reaches(ip(peer.port))
    host.misremember(pod.port, port_link(peer.port.id))

    rig.end_pod(pod)
    rig.recycle(pod.port)
    rig.restart()
    rig.run_pod(pod.port)

    throughout(lambda: not host.remembers(pod.port), seconds=0.3)


def test_pods_come_and_go_without_a_change_on_the_switch(rig, ovs):
    port = new_port()
    rig.park(port)
    row = ovs.row_of(port)

    for _ in range(3):
        rig.end_pod(rig.run_pod(port))
        rig.recycle(port)
    rig.restart()
    rig.run_pod(port)

    assert ovs.row_of(port) == row


def test_a_port_that_leaves_the_inventory_is_unparked_once_no_pod_holds_it(rig, ovs, host):
    peer, pod, idle = rig.run_pod(), rig.run_pod(), new_port(plug=HYBRID)
    rig.park(idle)

    rig.unlist(pod.port)
    rig.unlist(idle)

    until(lambda: not traces(rig, ovs, host, idle))
    assert pod.namespace.reaches(ip(peer.port))
    pod.call("DEL")
    until(lambda: not traces(rig, ovs, host, pod.port))


def test_a_restart_drops_no_packet_and_without_an_inventory_changes_nothing(rig, ovs, host):
    peer, pod, idle = rig.run_pod(), rig.run_pod(), new_port()
    rig.park(idle)
    assert pod.namespace.reaches(ip(peer.port))
    before = traces(rig, ovs, host, idle)
    command = ["nsenter", f"--net={pod.namespace.path}", "ping", "-q", "-i0.01", "-c150", ip(peer.port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as ping:
        rig.restart()
        until(lambda: rig.parked() == 1)
        rig.spec = None
        rig.restart()
        assert " 0% packet loss" in ping.communicate()[0]

    assert traces(rig, ovs, host, idle) == before != []
    with pytest.raises(PluginError, match="50: waiting for the controller"):
        rig.cni("STATUS")


def test_after_a_reboot_dead_bridge_ports_of_ours_go_and_pods_get_their_ports_back(rig, ovs, host):
    peer, pod, dropped = rig.run_pod(), rig.run_pod(), new_port()
    rig.park(dropped)
    ovs.vsctl("add-port br-int tapforeign -- set interface tapforeign external_ids:iface-id=foreign")
    rig.stop()
    for sandbox in (peer, pod):
        sandbox.namespace.delete()
    for port in (peer.port, pod.port, dropped):
        host.ip(f"link delete {tap(port)}")
    host.run("sh", "-c", DELETE_OUR_RULES)
    host.run("nft", "flush ruleset")
    rig.unlist(dropped)
    rig.start()

    peer_again, pod_again = rig.sandbox(peer.pod), rig.sandbox(pod.pod)
    peer_again.call("ADD")
    pod_again.call("ADD")

    assert pod_again.namespace.reaches(ip(peer.port))
    until(lambda: set(ovs.vsctl("list-ports br-int").split()) == {tap(peer.port), tap(pod.port), "tapforeign"})


def test_lost_links_and_bridge_ports_come_back(rig, ovs, host):
    peer, pod, idle = rig.run_pod(), rig.run_pod(), new_port()
    rig.park(idle)

    ovs.vsctl(f"del-port {tap(pod.port)}")
    host.ip(f"link delete {tap(idle)}")

    until(lambda: pod.namespace.reaches(ip(peer.port)))
    until(lambda: tap(idle) in host.links())
    assert rig.run_pod(idle).namespace.reaches(ip(peer.port))


def test_a_port_that_is_plugged_anew_while_the_switch_is_slow_carries_traffic(rig, ovs, host):
    peer, extra = rig.run_pod(), new_port()
    pod = rig.run_pod(new_port(OTHER_SUBNET), extra)
    assert pod.namespace.reaches(ip(peer.port))
    pod.namespace.ip("link set eth1 allmulticast on")
    index = host.links()[tap(extra)]["ifindex"]

    with ovs.paused():
        rig.end_pod(pod)
        until(lambda: host.links().get(tap(extra), {"ifindex": index})["ifindex"] != index)
        throughout(lambda: not ovs.interfaces_of(extra), seconds=0.5)

    rig.recycle(extra)
    assert rig.run_pod(new_port(OTHER_SUBNET), extra).namespace.reaches(ip(peer.port))


@pytest.mark.parametrize("direct", [False, True])
def test_parking_that_a_crash_cut_off_is_done_again(rig, host, direct):
    port = new_port()
    rig.stop()
    rig.list(port)
    if direct:
        netns.create(path := rig.run_dir / "netns" / port.id)
        host.ip(f"link add {tap(port)} type veth peer name parked netns {path}")
    else:
        own = f"{port_link(port.id)} index 900007 address {port.mac} mtu 1442"
        host.ip(f"link add {own} type veth peer name {tap(port)} mtu 1442")

    rig.start()

    assert rig.run_pod(port).namespace.reaches(ip(rig.run_pod().port))


def test_a_port_that_stays_unready_is_broken_until_it_is_ready(rig, ovs):
    ovs.pose_as_ovn()
    rig.restart(port_ready_timeout=1, wait_for="none")
    pod = rig.run_pod()

    assert "OVN has not installed it" in until(lambda: rig.status().broken)[pod.port.id]
    assert rig.status().held == {pod.port.id: pod.pod.key}
    ovs.report_installed(pod.port)
    until(lambda: not rig.status().broken)


def test_a_port_that_cannot_be_plugged_is_broken_and_can_still_be_released(rig):
    port = replace(new_port(), mac="ff:ff:ff:ff:ff:ff")

    rig.list(port)

    assert until(lambda: rig.status().broken).keys() == {port.id}
    rig.recycle(port)


def test_no_port_is_blamed_while_the_switch_is_down_and_parking_resumes_after(rig, ovs):
    rig.restart(port_ready_timeout=1, vif_annotation_timeout=5)
    unready, late = new_port(active=False), new_port()
    rig.park(unready)
    ovs.kill()
    rig.list(late)

    with pytest.raises(PluginError, match="to be plugged: Open vSwitch"):
        rig.sandbox(rig.new_pod(late)).call("ADD")
    assert rig.status().broken == {}

    ovs.start("ovsdb-server")
    ovs.start("ovs-vswitchd")
    until(lambda: ovs.interfaces_of(late))
    until(lambda: rig.status().broken.keys() == {unready.id})


def test_a_hybrid_port_reaches_the_switch_through_a_linux_bridge(rig, ovs, host):
    peer, pod = rig.run_pod(), rig.run_pod(new_port(plug=HYBRID))
    short = pod.port.id[:11]

    assert ovs.interfaces_of(pod.port) == [f"qvo{short}"]
    assert host.links()[f"tap{short}"]["master"] == host.links()[f"qvb{short}"]["master"] == f"qbr{short}"
    assert pod.namespace.reaches(ip(peer.port))


@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize("end", ["DEL", "release", "namespace"])
def test_a_pod_that_kuryr_wired_is_left_alone_and_its_port_is_parked_when_it_ends(rig, ovs, host, hybrid, end):
    port = new_port(plug=BridgePlug("br-int", hybrid, netdev=True))
    sandbox = rig.sandbox(pod := rig.new_pod(port, addresses=(port.addresses[0].ip,)))
    plug_as_kuryr(ovs, host, sandbox, port)
    row = ovs.row_of(port)

    rig.list(port)
    peer = rig.run_pod()
    until((rig.run_dir / "used" / port.id).exists)
    assert sandbox.namespace.reaches(ip(peer.port))
    assert (ovs.row_of(port), rig.parked()) == (row, 0)

    if end == "DEL":
        sandbox.call("DEL")
    elif end == "release":
        rig.forget(pod)
        rig.recycle(port)
    else:
        sandbox.namespace.delete()
    until(lambda: rig.parked() == 1)
    assert rig.run_pod(port).namespace.reaches(ip(peer.port))


def test_a_pod_that_is_given_a_port_of_kuryrs_waits_and_the_controller_is_told(rig, ovs, host):
    port = new_port()
    holder = rig.new_pod(port)
    plug_as_kuryr(ovs, host, rig.sandbox(holder), port)
    rig.list(port)

    rig.sandbox(rig.new_pod(port)).add_in_background()

    until(lambda: rig.status().held == {port.id: holder.key})
    rig.forget(holder)
    until(lambda: rig.status().broken.keys() == {port.id})


def test_a_port_that_a_stranger_has_plugged_is_never_touched(rig, ovs, host):
    port, idle = new_port(), new_port()
    ovs.vsctl(f"add-port br-int other -- set interface other type=internal external_ids:iface-id={port.id}")
    rig.park(idle)

    rig.list(port, release="token")
    rig.recycle(idle)

    assert ovs.interfaces_of(port) == ["other"]
    assert port.id not in rig.status().free
