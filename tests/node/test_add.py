"""What ADD gives a pod, and what it waits for."""

import json
import threading
from dataclasses import replace
from ipaddress import ip_address, ip_network

import pytest

from contrib.lab.kuryr_lab.cni import PluginError
from kuryr_pool.daemon.guard.routed import pod_link
from kuryr_pool.daemon.names import VERSIONS
from kuryr_pool.model.port import Route
from tests.node.machine import run, until
from tests.node.rig import SUBNET, SUBNET6, ip, new_port, with_ports

OTHER_SUBNET = replace(
    SUBNET,
    cidr=ip_network("10.20.0.0/20"),
    gateway=ip_address("10.20.0.1"),
    routes=(Route(ip_network("10.99.0.0/16"), ip_address("10.20.0.9")),),
)


def test_a_pod_gets_its_ports_mac_mtu_addresses_and_routes(rig):
    routes = (
        Route(ip_network("192.0.2.0/24"), ip_address("10.10.0.7")),
        Route(ip_network("198.51.100.0/24"), ip_address("0.0.0.0")),
    )
    port = new_port(replace(SUBNET, routes=routes, dns=(ip_address("10.10.0.2"),)), SUBNET6)
    peer = rig.run_pod(new_port(SUBNET, SUBNET6))

    pod = rig.run_pod(port)

    link = pod.namespace.links()["eth0"]
    assert (link["address"], link["mtu"]) == (port.mac, 1442)
    assert not any(address.get("tentative") for address in link["addr_info"] if address["scope"] == "global")
    assert pod.namespace.addresses("eth0") == {address.with_prefix for address in port.addresses}
    assert pod.namespace.routes() == {
        ("default", "10.10.0.1", "eth0"),
        ("192.0.2.0/24", "10.10.0.7", "eth0"),
        ("198.51.100.0/24", None, "eth0"),
    }
    assert pod.namespace.routes(6) == {("default", "fd10:10::1", "eth0")}
    assert pod.result["dns"] == {"nameservers": ["10.10.0.2"]}
    assert all(pod.namespace.reaches(str(address.ip)) for address in peer.port.addresses)


@pytest.mark.parametrize("version", VERSIONS)
def test_every_version_gets_its_own_form_of_result(rig, version):
    peer, port = rig.run_pod(), new_port()
    rig.list(port)
    sandbox = rig.sandbox(rig.new_pod(port))

    result = sandbox.call("ADD", {"cniVersion": version})

    interface = {"name": "eth0", "mac": port.mac, "sandbox": str(sandbox.namespace.path)}
    node_end = {"name": pod_link(port.id), "mac": port.mac}
    address = {"address": f"{ip(port)}/20", "gateway": "10.10.0.1", "interface": 0}
    assert result == {
        "cniVersion": version,
        "interfaces": [interface | ({"mtu": 1442} if version == "1.1.0" else {}), node_end],
        "ips": [address | ({"version": "4"} if version < "1" else {})],
        "routes": [{"dst": "0.0.0.0/0", "gw": "10.10.0.1"}],
    }
    assert sandbox.namespace.reaches(ip(peer.port))
    assert sandbox.call("DEL", {"cniVersion": version}) is None
    assert sandbox.namespace.links() == {}


def test_tuning_can_follow_in_a_chain_and_check_allows_its_changes(rig):
    port = new_port()
    rig.list(port)
    sandbox = rig.sandbox(rig.new_pod(port))
    result = sandbox.call("ADD", {"cniVersion": "1.0.0"})
    config = {"cniVersion": "1.0.0", "name": "kuryr", "type": "tuning", "dataDir": str(rig.run_dir / "tuning")}
    config |= {"mtu": 1400, "sysctl": {"net.ipv4.conf.eth0.arp_filter": "1"}, "prevResult": result}

    tuned = run("/usr/lib/cni/tuning", input=json.dumps(config), env=sandbox.variables | {"CNI_COMMAND": "ADD"})

    assert sandbox.namespace.links()["eth0"]["mtu"] == 1400
    assert sandbox.namespace.sysctl("ipv4/conf/eth0/arp_filter") == 1
    assert json.loads(tuned.stdout)["ips"] == result["ips"]
    assert sandbox.call("CHECK", {"prevResult": json.loads(tuned.stdout)}) is None


def test_another_name_an_earlier_result_and_an_existing_default_route_are_honoured(rig):
    port = new_port()
    rig.list(port)
    sandbox = rig.sandbox(rig.new_pod(port))
    for words in ("link add eth0 up type veth peer name far", "link set far up", "route add default dev eth0"):
        sandbox.namespace.ip(words)
    earlier = {"interfaces": [{"name": "eth0"}], "ips": [{"address": "192.0.2.2/24", "interface": 0}]}

    result = sandbox.call("ADD", {"prevResult": earlier}, CNI_IFNAME="net1")

    assert [interface["name"] for interface in result["interfaces"]] == ["eth0", "net1", pod_link(port.id)]
    assert [address["interface"] for address in result["ips"]] == [0, 1]
    assert sandbox.namespace.addresses("net1") == {f"{ip(port)}/20"}
    assert sandbox.namespace.routes() == {("default", None, "eth0")}


def test_an_extra_interface_carries_traffic_and_gets_no_default_route(rig):
    peer_ports = new_port(), new_port(OTHER_SUBNET)
    rig.run_pod(*peer_ports)

    pod = rig.run_pod(new_port(), new_port(OTHER_SUBNET))

    assert pod.namespace.routes() == {("default", "10.10.0.1", "eth0"), ("10.99.0.0/16", "10.20.0.9", "eth1")}
    assert all(pod.namespace.reaches(ip(port)) for port in peer_ports)


def test_if_one_interface_fails_none_is_left(rig):
    ports = new_port(), new_port(OTHER_SUBNET)
    rig.park(*ports)
    sandbox = rig.sandbox(rig.new_pod(*ports))
    sandbox.namespace.ip("link add eth1 type bridge")

    with pytest.raises(PluginError, match="4: the pod has a link eth1 already"):
        sandbox.call("ADD")

    assert set(sandbox.namespace.links()) == {"eth1"}
    assert list((rig.run_dir / "attachments").iterdir()) == []
    until(lambda: rig.parked() == 2)


@pytest.mark.parametrize(
    ("network", "configured", "expected"), [(0, 0, 1500), (0, 1400, 1400), (1442, 1300, 1300), (1442, 9000, 1442)]
)
def test_the_mtu_is_the_networks_up_to_the_configured_one(ovs, stopped_rig, network, configured, expected):
    settings = stopped_rig.settings
    defaults = replace(settings.neutron_defaults, network_device_mtu=configured)
    stopped_rig.settings = replace(settings, neutron_defaults=defaults)
    stopped_rig.start()

    pod = stopped_rig.run_pod(new_port(replace(SUBNET, mtu=network)))

    assert pod.namespace.links()["eth0"]["mtu"] == expected


def test_add_binds_once_annotation_inventory_and_readiness_have_all_come(rig, ovs):
    ovs.pose_as_ovn()
    until(lambda: rig.status().switch_reports)
    port, pod = new_port(), rig.new_pod()
    sandbox = rig.sandbox(pod)
    add = sandbox.add_in_background()

    rig.show(with_ports(pod, port))
    rig.park(port)
    assert sandbox.namespace.links() == {}  # Neutron's ACTIVE could be left over from an earlier plug
    ovs.report_installed(port)

    assert add.result()["interfaces"][0]["mac"] == port.mac


def test_without_ovn_add_waits_for_neutrons_word(rig):
    port = new_port(active=False)
    rig.park(port)
    add = rig.sandbox(rig.new_pod(port)).add_in_background()

    rig.list(replace(port, active=True))

    assert add.result()["ips"]
    assert not rig.status().switch_reports


def test_a_time_out_says_what_was_awaited(rig):
    rig.restart(vif_annotation_timeout=1)
    unready, released = new_port(active=False), new_port()
    rig.list(unready)
    rig.list(released, release="token")
    expected = {
        "the controller to assign its ports": rig.new_pod(),
        "to appear in this node's inventory": rig.new_pod(new_port()),
        f"port {unready.id} to become ready": rig.new_pod(unready),
        "it is being recycled": rig.new_pod(released),
    }

    adds = {words: rig.background.submit(rig.sandbox(pod).call, "ADD") for words, pod in expected.items()}

    for words, add in adds.items():
        with pytest.raises(PluginError, match=f"11: pod default/.* has waited 1 s for .*{words}"):
            add.result()
    assert (
        rig.metrics.get_sample_value("kuryr_cni_request_duration_seconds_count", {"command": "ADD", "error": "True"})
        == 4
    )


@pytest.mark.parametrize(
    ("mode", "main_ready", "returns"),
    [("all", True, False), ("main", True, True), ("main", False, False), ("none", False, True)],
)
def test_each_wait_mode_waits_for_what_it_says(rig, mode, main_ready, returns):
    rig.restart(wait_for=mode)
    ports = new_port(active=main_ready), new_port(OTHER_SUBNET, active=False)
    rig.park(*ports)
    sandbox = rig.sandbox(rig.new_pod(*ports))

    if returns:
        sandbox.call("ADD")
    else:
        add = sandbox.add_in_background()
        rig.list(*(replace(port, active=True) for port in ports))
        add.result()

    assert set(sandbox.namespace.links()) == {"eth0", "eth1"}


@pytest.mark.parametrize("sends_uid", [True, False])
def test_a_recreated_pod_never_gets_its_namesakes_port(rig, sends_uid):
    old_port, new_pods_port, elsewhere = new_port(), new_port(), new_port()
    rig.park(old_port, new_pods_port, elsewhere)
    old = rig.new_pod(old_port, name="web-0")
    rig.new_pod(elsewhere, name="web-0", namespace="other")
    new = rig.api_pods["default", "web-0"] = replace(old, uid="5e0c4d5e-0000-4000-8000-000000000000", vifs=())
    sandbox = rig.sandbox(new)
    if not sends_uid:
        sandbox.variables["CNI_ARGS"] = "K8S_POD_NAMESPACE=default;K8S_POD_NAME=web-0"
    add = sandbox.add_in_background()

    rig.show(with_ports(new, new_pods_port))

    assert add.result()["interfaces"][0]["mac"] == new_pods_port.mac


def test_a_static_pod_is_matched_through_its_mirror_and_outlives_it(rig):
    port = new_port()
    rig.park(port)
    mirror = rig.new_pod(config_hash="0123456789abcdef" * 2)
    add = rig.sandbox(mirror).add_in_background()

    rig.forget(mirror)
    rig.show(with_ports(replace(mirror, uid="another-mirror"), port))

    assert add.result()["interfaces"][0]["mac"] == port.mac


@pytest.mark.parametrize("end", ["deleted", "terminating", "finished"])
def test_a_waiting_add_fails_as_soon_as_its_pod_ends(rig, end):
    pod = rig.new_pod()
    add = rig.sandbox(pod).add_in_background()

    if end == "deleted":
        rig.forget(pod)
    else:
        rig.show(replace(pod, terminating=True) if end == "terminating" else replace(pod, finished=True))

    with pytest.raises(PluginError, match=r"3: pod .* is deleted or finished"):
        add.result()


def test_add_fails_for_a_pod_that_the_api_does_not_have(rig):
    sandbox = rig.sandbox(replace(rig.new_pod(), uid="00000000-0000-4000-8000-000000000000"))

    with pytest.raises(PluginError, match="3: there is no pod"):
        sandbox.call("ADD")


def test_vifs_offered_ahead_of_the_watch_are_used(rig):
    port, pod = new_port(), rig.new_pod()
    rig.park(port)
    add = rig.sandbox(pod).add_in_background()

    until(lambda: rig.offers.get(pod.name))(with_ports(pod, port))

    assert add.result()["interfaces"][0]["mac"] == port.mac


def test_a_later_add_for_the_pod_replaces_one_that_still_waits(rig):
    port, pod = new_port(), rig.new_pod()
    abandoned, current = rig.sandbox(pod).add_in_background(), rig.sandbox(pod).add_in_background()

    rig.list(port)
    rig.show(with_ports(pod, port))

    assert current.result()["ips"]
    with pytest.raises(PluginError, match="a later ADD"):
        abandoned.result()


def test_stopping_ends_the_waiting_adds_with_try_again(rig):
    add = rig.sandbox(rig.new_pod()).add_in_background()

    rig.stop()

    with pytest.raises(PluginError, match="11: kuryr-daemon is stopping"):
        add.result()


@pytest.mark.parametrize("path", ["/nowhere", "/etc/hostname", "/proc/self/ns/uts", "/proc/thread-self/ns/net", "net"])
def test_add_refuses_what_is_not_a_pods_namespace(rig, host, path):
    port = new_port()
    rig.park(port)

    with pytest.raises(PluginError, match="4: CNI_NETNS"):
        rig.sandbox(rig.new_pod(port)).call("ADD", CNI_NETNS=path)

    assert "eth0" not in host.links()
    assert rig.parked() == 1


def test_adds_that_wait_hold_no_thread_and_keep_no_other_call_out(rig):
    rig.restart(worker_num=1)
    pods = [rig.new_pod() for _ in range(5)]
    waiting = [rig.sandbox(pod).add_in_background() for pod in pods]

    rig.end_pod(rig.run_pod())

    for pod, add in zip(pods, waiting, strict=True):
        rig.list(port := new_port())
        rig.show(with_ports(pod, port))
        assert add.result()["ips"][0]["address"].startswith(f"{ip(port)}/")


def test_a_look_up_that_hangs_keeps_no_other_pod_from_starting(rig):
    rig.restart(worker_num=1)
    asked, may_answer = threading.Event(), threading.Event()
    unseen = replace(rig.new_pod(), name="unseen", uid="unseen")
    rig.fetch = lambda *_: asked.set() or (may_answer.wait(60) and None)
    waiting = rig.sandbox(unseen).add_in_background()
    assert asked.wait(30)

    rig.run_pod()

    assert not waiting.done()
    may_answer.set()
    with pytest.raises(PluginError, match="there is no pod"):
        waiting.result()
