"""The daemon and the shim on the real stack."""

import sys

import pytest

from contrib.lab.kuryr_lab import paths
from kuryr_pool.daemon.guard.routed import port_link
from tests.support.pools import wait_for_event
from tests.support.routing_rules import DELETE_OUR_RULES
from tests.support.waiting import eventually, throughout
from tests.support.workloads import HTTP_PORT

METRICS_PORT = 9655


@pytest.mark.vm
@pytest.mark.long
def test_subports_on_a_kernel_with_vlans(lab):
    tests = paths.CHECKOUT / "tests/node/in_guest.py"

    done = lab.host("vm1").run(sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", tests, check=False)

    assert done.returncode == 0, done.stdout + done.stderr


def test_killing_and_restarting_the_daemon_drops_no_packet(lab, namespace):
    lab.configure()
    pinger, target = namespace.pod("pinger", "node1"), namespace.pod("target", "node1")
    assert eventually(lambda: pinger.can_ping(target.ip))
    pinger.run("sh", "-c", f"ping -i 0.02 {target.ip} >/tmp/ping 2>&1 & echo $! >/tmp/pid")

    for end in (lab.kill, lab.stop):
        end("daemon@node1")
        lab.start("daemon@node1")
    namespace.pod("newcomer", "node1")

    replies = pinger.run("sh", "-c", "kill -INT $(cat /tmp/pid); cat /tmp/ping").stdout
    answered = [int(word.removeprefix("seq=")) for word in replies.split() if word.startswith("seq=")]
    assert len(answered) > 50
    assert answered == list(range(len(answered)))
    metrics = lab.http("node1", METRICS_PORT, "/metrics")
    assert 'kuryr_cni_request_duration_seconds_count{command="ADD",error="False"} 1.0' in metrics
    assert "\nkuryr_parked_ports " in metrics


@pytest.mark.every_backend
def test_pods_and_services_come_back_after_the_switch_restarts_and_after_a_reboot(lab, namespace):
    lab.configure()
    node, client = lab.host("node1"), namespace.pod("client", "node1")
    namespace.pod("server", "node2")
    service, address = namespace.service("server")["spec"]["clusterIP"], client.ip
    assert eventually(lambda: client.fetch(service, 80, wait=1), timeout=45) == "server"

    lab.kill("ovs-vswitchd@node1")
    lab.start("ovs-vswitchd@node1")
    assert eventually(lambda: client.fetch(service, 80, wait=1), timeout=45) == "server"

    # A reboot ends sandboxes, links, rules and /run, and keeps the switch's database.
    lab.kill("daemon@node1")
    for record in node.run("ls", "/run/kuryr/attachments").stdout.split():
        node.run("ctr", "-n", "k8s.io", "tasks", "kill", "-s", "KILL", record.partition(":")[0])
    node.run("sh", "-ec", f"umount /run/kuryr/netns/* || true; rm -r /run/kuryr/*; {DELETE_OUR_RULES}")
    node.run("sh", "-ec", "ls /sys/class/net | grep -E '^(kprt|kuryr-gw)' | xargs -n1 ip link delete")
    node.run("nft", "delete", "table", "ip", "kuryr_pool")
    lab.start("daemon@node1")

    assert eventually(lambda: client.fetch(service, 80, wait=1), timeout=45) == "server"
    assert client.ip == address
    on_switch = f"ovs-vsctl --bare --columns=name find interface external_ids:iface-id={client.vifs[0].port_id}"
    assert len(node.run(*on_switch.split()).stdout.split()) == 1


@pytest.mark.parametrize(("mode", "runs_unready"), [("all", False), ("main", False), ("none", True)])
@pytest.mark.ovn
def test_the_wait_mode_decides_whether_a_pod_runs_on_a_port_that_is_not_ready(lab, namespace, mode, runs_unready):
    lab.configure(kubernetes__vif_pool_driver="noop", cni_daemon__wait_for=mode)
    peer = namespace.pod("peer", "node2")
    lab.pause("ovn-controller@node1")

    pod = namespace.pod("pod", "node1", wait=False)
    eventually(lambda: pod.vifs)

    if runs_unready:
        assert not pod.wait_until_ready().can_ping(peer.ip, wait=1)
    else:
        throughout(lambda: not pod.ips, seconds=3)
    lab.resume("ovn-controller@node1")
    eventually(lambda: pod.wait_until_ready().can_ping(peer.ip, wait=1))


@pytest.mark.parametrize("node", ["node1", pytest.param("vm1", marks=[pytest.mark.vm, pytest.mark.long])])
def test_bandwidth_limits_bite_and_a_malformed_one_is_an_event(lab, namespace, node):
    lab.configure()
    limits = {"kubernetes.io/egress-bandwidth": "1M", "kubernetes.io/ingress-bandwidth": "1M"}
    limited, free = namespace.pod("limited", node, annotations=limits), namespace.pod("free", "node2")
    for pod in (limited, free):
        pod.run("sh", "-c", "head -c 5000000 /dev/zero >/tmp/large")

    def received_in_two_seconds(client, server):
        return int(client.run("sh", "-c", f"timeout 2 wget -qO- http://{server.ip}:{HTTP_PORT}/large | wc -c").stdout)

    # A limit is an upper bound, which a slow machine cannot break: 125 kB a second, and the burst.
    assert 0 < received_in_two_seconds(free, limited) < 500_000
    assert 0 < received_in_two_seconds(limited, free) < 500_000
    with lab.stopped("kubelet@node2"):  # containerd could never remove such a pod's sandbox
        malformed = namespace.pod("bad", "node2", wait=False, annotations={"kubernetes.io/egress-bandwidth": "fast"})
        assert "kubernetes.io/egress-bandwidth" in wait_for_event(malformed, "InvalidBandwidth")
        malformed.delete(force=True)


@pytest.mark.vm
@pytest.mark.long
def test_a_pod_in_a_vm_gets_back_what_is_removed_and_passes_a_forward_chain_that_drops(lab, namespace):
    lab.configure()
    pod, vm = namespace.pod("pod", "vm1", wait=False), lab.host("vm1")
    peer = namespace.pod("peer", "node2")
    link = port_link(pod.wait_until_ready().vifs[0].port_id)
    assert eventually(lambda: pod.can_ping(peer.ip))

    try:
        damage = f"ip link delete {link}; {DELETE_OUR_RULES}; nft delete table ip kuryr_pool"
        vm.run("sh", "-ec", f"{damage}; iptables -P FORWARD DROP")

        assert eventually(lambda: peer.seen_by(pod.ip)) == peer.ip
    finally:
        vm.run("iptables", "-P", "FORWARD", "ACCEPT")
