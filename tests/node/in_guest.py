"""Subports. These need a kernel with VLAN links, so a test of the lab runs them in its VM."""

import os
import shutil
import socket
from dataclasses import replace

import pytest

from contrib.lab.kuryr_lab.cni import PluginError
from kuryr_pool.config.daemon import Binding
from kuryr_pool.daemon.guard.routed import port_link
from kuryr_pool.daemon.kernel import netns
from kuryr_pool.model.inventory import Gateway
from kuryr_pool.model.port import Trunk, VlanPlug
from tests.node.machine import Namespace, until
from tests.node.rig import SUBNET, new_port

PARENT_MAC = "fa:16:3e:ff:00:01"
ROUTER = "10.10.0.1"


def subport(vlan=7, mtu=1442):
    return new_port(replace(SUBNET, mtu=mtu), plug=VlanPlug(vlan))


@pytest.fixture
def switch(namespaces):
    return namespaces.new()


@pytest.fixture
def rig(stopped_rig, host, switch):
    """The trunk is Uplink3, with a router on VLAN 7. The VM's eth0 is another network."""
    host.ip("link add eth0 up type veth peer name elsewhere")
    host.ip(f"link add Uplink3 address {PARENT_MAC} mtu 1450 up type veth peer name far netns {switch.path}")
    for words in ("link set far up", "link add link far name r up type vlan id 7", f"address add {ROUTER}/20 dev r"):
        switch.ip(words)
    stopped_rig.write(trunk=Trunk("trunk", PARENT_MAC))
    stopped_rig.start()
    return stopped_rig


def test_the_trunk_is_found_by_its_mac_and_the_mtu_must_fit_it(rig, host):
    rig.settings = replace(rig.settings, binding=Binding(link_iface="absent"))
    rig.restart()
    too_large = subport(vlan=8, mtu=1500)
    rig.list(too_large)

    rig.list(extra := subport(vlan=9, mtu=1400))  # and so parked for the wrong kind of link
    pod = rig.run_pod(subport(mtu=1400), extra)

    links = host.links()[port_link(pod.port.id)], pod.namespace.links()["eth1"]
    settings = [(link["address"], link["mtu"], link["linkinfo"]["info_data"]["id"]) for link in links]
    assert settings == [(pod.port.mac, 1400, 7), (extra.mac, 1400, 9)]
    assert pod.namespace.reaches(ROUTER)
    rig.restart(vif_annotation_timeout=8)
    with pytest.raises(PluginError, match="MTU, 1500, is above that of the trunk interface Uplink3, 1450"):
        rig.run_pod(too_large)
    assert rig.status().broken == {}


def test_a_subport_is_announced_on_its_vlan(rig, switch):
    port = subport()
    switch.misremember(port, "r")

    rig.list(port)

    until(lambda: switch.remembers(port))


def test_a_vlan_id_is_taken_back_from_a_lingering_sandbox_and_no_other_link_is_touched(rig, host, namespaces):
    bystander = namespaces.new()
    host.ip(f"link add link eth0 name other netns {bystander.path} type vlan id 7")
    old = rig.run_pod(subport())
    old.namespace.ip("link add link eth0 name inner type vlan id 9")
    with netns.opened(old.namespace.path) as lingering:
        old.namespace.delete()
        rig.forget(old.pod)
        rig.unlist(old.port)

        new = rig.run_pod(subport())
        old.call("DEL")

        assert Namespace(f"/proc/{os.getpid()}/fd/{lingering}").links() == {}
    assert new.namespace.reaches(ROUTER)
    assert set(bystander.links()) == {"other"}


@pytest.mark.parametrize("end", ["DEL", "release"])
def test_a_vlan_link_of_kuryrs_is_left_alone_until_its_pod_ends(rig, host, end):
    port = subport()
    sandbox = rig.sandbox(pod := rig.new_pod(port, addresses=(port.addresses[0].ip,)))
    host.ip(f"link add link Uplink3 name tap{port.id[:11]} address {port.mac} type vlan id 7")
    host.ip(f"link set tap{port.id[:11]} netns {sandbox.namespace.path}")
    sandbox.namespace.ip(f"link set tap{port.id[:11]} name eth0")

    rig.list(port)
    until((rig.run_dir / "used" / port.id).exists)
    assert (set(sandbox.namespace.links()), rig.parked()) == ({"eth0"}, 0)

    if end == "DEL":
        sandbox.call("DEL")
    else:
        rig.forget(pod)
        rig.recycle(port)
    assert sandbox.namespace.links() == {}
    assert rig.run_pod(port).namespace.reaches(ROUTER)


def test_a_second_sandbox_gets_no_subport_that_has_one_even_with_the_records_deleted(rig):
    pod = rig.run_pod(subport())
    rig.stop()
    shutil.rmtree(rig.run_dir)
    rig.start(vif_annotation_timeout=2)

    with pytest.raises(PluginError, match="a link that this daemon did not make is on it"):
        rig.sandbox(pod.pod).call("ADD")

    assert (pod.namespace.reaches(ROUTER), rig.status().other_vlans, rig.status().direct_ports) == (True, (), ())
    pod.namespace.delete()
    until(lambda: rig.parked() == 1)


def test_the_first_status_has_the_vlan_ids_of_others_and_later_ones_follow_them(rig, host):
    host.ip("link add link Uplink3 name theirs type vlan id 30")
    host.ip("link add link eth0 name off-trunk type vlan id 31")
    pod = rig.run_pod(subport())
    rig.restart()
    assert rig.status().other_vlans == (30,)

    rig.unlist(pod.port)
    assert rig.status().other_vlans == (7, 30)

    host.ip("link delete theirs")
    rig.end_pod(pod)
    until(lambda: rig.status().other_vlans == ())


def test_the_gateways_vlan_id_is_no_others_and_its_link_goes_with_it(rig, host):
    port = subport(vlan=9)
    host.ip(f"link add link Uplink3 name kuryr-gw address {port.mac} mtu 1442 type vlan id 9")  # with no mark yet
    rig.write(services=True, gateway=Gateway(port))
    until(lambda: rig.node.obstacle() is None)
    rig.restart()
    assert rig.status().other_vlans == ()

    rig.write(services=False, gateway=None)

    until(lambda: "kuryr-gw" not in host.links())


def test_the_links_of_strangers_outlast_a_release_and_a_purge(rig, host, namespaces):
    here, away, look_alike = ports = subport(vlan=20), subport(vlan=21), subport(vlan=22)
    theirs = namespaces.new()
    host.ip(f"link add link Uplink3 name tap{here.id[:11]} address {here.mac} up type vlan id 20")
    host.ip("link add link Uplink3 name vip type vlan id 21")
    host.ip(f"link add link Uplink3 name db address {look_alike.mac} type vlan id 22")
    host.ip("link add link Uplink3 name kuryr-gw type vlan id 23")
    for name in ("vip", "db"):
        host.ip(f"link set {name} netns {theirs.path}")
    before = set(host.links())

    rig.list(*ports, release="token")
    until(lambda: rig.status().broken.keys() == {here.id, away.id, look_alike.id})
    rig.write(draining=True)
    until(lambda: rig.status().cleaned)

    assert (set(host.links()), set(theirs.links())) == (before, {"vip", "db"})
    assert rig.status().free == {}
    assert len(rig.status().left_alone) == 4
    until(lambda: rig.status().other_vlans == (20, 21, 23))


def test_only_a_port_that_is_left_with_open_connections_is_reported(rig, switch):
    with netns.entered(switch.path):
        server = socket.create_server((ROUTER, 0))
    with server:
        pod = rig.run_pod(subport())
        with netns.entered(pod.namespace.path), socket.create_connection(server.getsockname()) as client:
            server.accept()[0].close()
            assert client.recv(1) == b""
            with socket.socket(type=socket.SOCK_DGRAM) as resolver:
                resolver.sendto(b"query", (ROUTER, 53))
        rig.end_pod(pod)
        assert rig.release(pod.port).open_connections == ()

        rig.list(pod.port)
        pod = rig.run_pod(pod.port)
        with netns.entered(pod.namespace.path):
            socket.create_connection(server.getsockname()).close()
        with server.accept()[0]:
            rig.end_pod(pod)
    rig.restart()

    assert rig.release(pod.port).open_connections == (pod.port.id,)
