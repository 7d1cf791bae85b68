"""What something else removes from under a running pod comes back."""

import json
import subprocess

import pytest

from kuryr_pool.daemon.guard.routed import pod_link, port_link
from tests.node.machine import run, until
from tests.node.rig import SUBNET, SUBNET6, ip, new_port
from tests.node.test_add import OTHER_SUBNET
from tests.node.traffic import NODE, OTHER_NODE, addresses, our_rules
from tests.support.routing_rules import DELETE_OUR_RULES
from tests.support.waiting import throughout

ON_NODE = {
    "the tap": ["ip link delete tap{short}", "ip link delete tap{extra}"],
    "the pod's veth": ["ip link delete {pod}"],
    "the links' state": ["ip link set {port} down", "ip link set {pod} down", "ip link set tap{short} down"],
    "a link's addresses and routes": ["ip link set {port} down", "ip link set {port} up", "ip address flush {port}"],
    "all routing": [
        *(f"ip -{family} route flush table all protocol 107" for family in "46"),
        DELETE_OUR_RULES,
        "ip neighbour flush proxy",
        "nft flush ruleset",
        "sysctl net.ipv4.ip_forward=0 net.ipv6.conf.all.forwarding=0",
    ],
    "the proxy entries": ["ip neighbour flush proxy"],
    "a set's elements": ["nft flush map ip kuryr_pool senders", "nft flush map ip6 kuryr_pool receivers"],
}
IN_POD = {
    "the routes": ["ip route flush table main", "ip -6 route flush table main"],
    "the addresses": ["ip link set eth0 down", "ip address flush eth0", "ip address flush eth1"],
    "the links": ["ip link delete eth0", "ip link delete eth1"],
}


@pytest.mark.parametrize("lost", [*ON_NODE, *IN_POD])
def test_a_running_pod_gets_back(rig, host, neighbour, lost):
    rig.tell("nodes", NODE, OTHER_NODE)
    extra, peers_extra = new_port(OTHER_SUBNET), new_port(OTHER_SUBNET)
    peer, pod = (rig.run_pod(new_port(SUBNET, SUBNET6), port) for port in (peers_extra, extra))
    names = {"short": pod.port.id[:11], "pod": pod_link(pod.port.id), "port": port_link(pod.port.id)}

    def state():
        inside = {(one["dst"], one.get("gateway")) for family in "46" for one in pod.namespace.ip(f"-{family} route")}
        return inside - {("fe80::/64", None)}, host.routes(), sorted(map(str, our_rules(host)))

    before = state()
    for command in ON_NODE.get(lost, ()):
        host.run("sh", "-c", command.format(extra=extra.id[:11], **names))
    for command in IN_POD.get(lost, ()):
        pod.namespace.run(*command.split())

    for target in (*addresses(peer), ip(peers_extra), OTHER_NODE):
        until(lambda target=target: pod.namespace.reaches(target, wait=1))
    peer.namespace.ip("neighbour flush all")
    host.ip("neighbour flush all")
    until(lambda: all(peer.namespace.reaches(address, wait=1) for address in addresses(pod)))
    assert state() == before
    assert pod.call("CHECK", {"prevResult": pod.result}) is None
    until(lambda: not rig.status().broken)


def test_with_nothing_to_repair_nothing_is_changed_whatever_others_do_to_their_tables(rig, host):
    pod, witness = rig.run_pod(new_port(SUBNET, SUBNET6)), rig.run_pod()
    until(lambda: rig.node.obstacle() is None and pod.namespace.reaches(ip(witness.port)))
    rules = host.run("nft", "--handle", "list table ip kuryr_pool").stdout

    with subprocess.Popen(["ip", "monitor", "link", "route", "rule"], stdout=subprocess.PIPE, text=True) as monitor:
        for _ in range(2):
            witness.namespace.ip("route delete default")
            until(lambda: host.run("nft", "add table ip theirs; delete table ip theirs") and witness.namespace.routes())
        monitor.terminate()
        events = monitor.stdout.read()

    assert pod.port.id[:11] not in events
    assert host.run("nft", "--handle", "list table ip kuryr_pool").stdout == rules


def test_a_pods_own_default_route_is_not_undone(rig):
    pod, witness = rig.run_pod(), rig.run_pod()
    for words in ("link add vpn up type veth peer name far", "link set far up", "route replace default dev vpn"):
        pod.namespace.ip(words)

    witness.namespace.ip("route delete default")

    until(witness.namespace.routes)
    assert pod.namespace.routes() == {("default", None, "vpn")}


def test_a_link_that_cannot_be_made_again_is_reported_with_its_pod(rig):
    pod = rig.run_pod()
    rig.stop()
    pod.namespace.ip("link delete eth0")
    pod.namespace.ip("link add eth0 type bridge")

    rig.start()

    assert "cannot be repaired: the pod has a link eth0 already" in until(lambda: rig.status().broken)[pod.port.id]
    assert rig.status().held == {pod.port.id: pod.pod.key}
    pod.namespace.ip("link delete eth0")
    until(lambda: not rig.status().broken)


def test_traffic_flows_while_the_daemon_is_down_and_after_the_switch_has_restarted(rig, ovs, host):
    peer, pod = rig.run_pod(), rig.run_pod()
    rig.stop()
    assert pod.namespace.reaches(ip(peer.port))
    rig.start()

    ovs.kill()
    ovs.start("ovsdb-server")
    ovs.start("ovs-vswitchd")

    until(lambda: pod.namespace.reaches(ip(peer.port), wait=1))


@pytest.mark.parametrize("restart", [False, True])
def test_the_bandwidth_plugins_bursts_are_cut_for_a_pod_with_a_limit_and_for_no_other(rig, host, restart):
    def limit(*bandwidths):
        rig.list(port := new_port())
        sandbox = rig.sandbox(rig.new_pod(port, bandwidths=bandwidths))
        result = sandbox.call("ADD", {"cniVersion": "1.0.0"})
        if restart:
            rig.stop()
        asked = {"IngressRate": 8_000_000, "EgressRate": 80_000, "IngressBurst": 2**32 - 1, "EgressBurst": 2**32 - 1}
        config = {"cniVersion": "1.0.0", "name": "kuryr", "type": "bandwidth", "prevResult": result}
        config["runtimeConfig"] = {"bandwidth": asked}
        run("/usr/lib/cni/bandwidth", input=json.dumps(config), env=sandbox.variables | {"CNI_COMMAND": "ADD"})
        if restart:
            rig.start()

    def small_buckets():
        found = [one["options"] for one in json.loads(host.run("tc", "-json", "qdisc").stdout) if one["kind"] == "tbf"]
        assert len(found) == 4
        return sorted((one["rate"], round(one["burst"], -3)) for one in found if 0 < one["burst"] < 1_000_000)

    limit()
    limit(("kubernetes.io/ingress-bandwidth", "8M"), ("kubernetes.io/egress-bandwidth", "80k"))

    until(lambda: small_buckets() == [(10_000, 33_000), (1_000_000, 100_000)])
    throughout(lambda: len(small_buckets()) == 2, seconds=0.3)


@pytest.mark.parametrize("where", ["pod", "node", "proxy entries"])
def test_an_idle_node_stops_looking_and_still_hears_of_damage(rig, host, where):
    peer, pod = rig.run_pod(), rig.run_pod()
    until(lambda: len(rig.node._repairer._unchanged) == 2)
    place, words = {
        "pod": (pod.namespace, "route flush table main"),
        "node": (host, f"route delete {ip(pod.port)}"),
        "proxy entries": (host, "neighbour flush proxy"),
    }[where]

    place.ip(words)
    host.ip("neighbour flush all")

    until(lambda: peer.namespace.reaches(ip(pod.port), wait=1), timeout=20)
