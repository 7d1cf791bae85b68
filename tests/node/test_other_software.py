"""What else runs on a real node: sysctl.d, network managers, kube-proxy in IPVS mode, and an old or bare kernel."""

import os
import shutil
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest

from kuryr_pool.daemon.guard.routed import pod_link, port_link
from kuryr_pool.daemon.kernel import netns
from tests.node.machine import until
from tests.node.rig import SUBNET, SUBNET6, ip, new_port
from tests.node.traffic import NODE, OUTSIDER, addresses
from tests.support.routing_rules import DELETE_OUR_RULES


def test_a_links_sysctls_come_back(rig, host):
    peer, pod = (rig.run_pod(new_port(SUBNET, SUBNET6)) for _ in range(2))
    port, end, tap = port_link(pod.port.id), pod_link(pod.port.id), f"tap{pod.port.id[:11]}"
    spoilt = {f"ipv4/conf/{link}/{name}": 0 for link in (port, end) for name in ("forwarding", "accept_local")}
    spoilt |= {f"ipv6/conf/{port}/disable_ipv6": 1, f"ipv6/conf/{end}/disable_ipv6": 1}
    spoilt |= {f"ipv4/conf/{tap}/rp_filter": 0, f"ipv6/conf/{tap}/disable_ipv6": 0}

    for name, value in spoilt.items():
        netns.set_sysctl(name, value)

    until(lambda: all(netns.sysctl(name) == 1 - value for name, value in spoilt.items()))
    until(lambda: all(peer.namespace.reaches(address, wait=1) for address in addresses(pod)))


def test_every_rule_has_the_one_protocol_that_networkd_spares_and_anothers_of_that_protocol_stays(rig, host):
    host.ip("rule add priority 3200 goto 32766 protocol kernel")
    rig.end_pod(rig.run_pod(new_port(SUBNET, SUBNET6)))
    rules = host.ip("-4 rule") + host.ip("-6 rule")
    assert ({rule["protocol"] for rule in rules}, len(rules) > 60) == ({"kernel"}, True)

    rig.write(draining=True, ports={})

    until(lambda: rig.status().cleaned)
    assert [rule["priority"] for rule in host.ip("rule")] == [0, 3200, 32766, 32767]


def test_the_changelogs_loop_deletes_our_rules_and_no_other(rig, host):
    host.ip("rule add priority 3200 goto 32766 protocol kernel")
    rig.run_pod(new_port(SUBNET, SUBNET6))
    rig.stop()

    host.run("sh", "-ec", DELETE_OUR_RULES)

    assert [rule["priority"] for family in "46" for rule in host.ip(f"-{family} rule")] == [
        0,
        3200,
        32766,
        32767,
        0,
        32766,
    ]


def test_the_network_managers_files_come_and_go_and_one_that_takes_our_links_is_named(ovs, stopped_rig, host, folder):
    rig, run = stopped_rig, folder / "root/run"
    for name in ("system", "netif/links"):
        (run / "systemd" / name).mkdir(parents=True)
    rig.start(host_root=str(run.parent))
    assert len(list(run.rglob("00-kuryr-pool.*"))) == 3
    rig.park(port := new_port())

    index = host.links()[port_link(port.id)]["ifindex"]
    (run / f"systemd/netif/links/{index}").write_text("ADMIN_STATE=configuring\nNETWORK_FILE=/etc/00-all.network\n")

    assert "by /etc/00-all.network" in until(lambda: rig.status().troubles)["OtherNetworkManager"]
    rig.write(draining=True, ports={})
    until(lambda: rig.status().cleaned)
    assert (list(run.rglob("00-kuryr-pool.*")), rig.status().troubles) == ([], {})


def test_ipvs_is_named_and_what_it_would_relay_reaches_no_pod(rig, host, neighbour):
    pod = rig.run_pod()

    def arrives(source):
        """IPVS sends a packet on from the output hook with its client's address, as this socket does."""
        with netns.entered(pod.namespace.path):
            receiver = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        with receiver, socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
            receiver.bind(("", 53))
            receiver.settimeout(10)
            sender.setsockopt(socket.SOL_IP, socket.IP_TRANSPARENT, 1)
            sender.bind((source, 0))
            try:
                sender.sendto(b"?", (ip(pod.port), 53))
            except PermissionError:
                return False
            return receiver.recvfrom(1)[1][0] == source

    assert arrives(OUTSIDER)
    host.ip("link add kube-ipvs0 type bridge")
    rig.node._setup.review()

    assert "IPVS mode" in until(lambda: rig.status().troubles)["ProxyModeUnsupported"]
    assert (arrives(OUTSIDER), arrives(NODE)) == (False, True)
    host.ip("link delete kube-ipvs0")
    rig.node._setup.review()
    until(lambda: not rig.status().troubles)
    assert arrives(OUTSIDER)


def test_a_node_whose_kernel_is_too_old_stays_unready_and_names_both_versions(ovs, stopped_rig, monkeypatch):
    old = SimpleNamespace(release="5.4.0-216-generic", machine=os.uname().machine)
    monkeypatch.setattr(os, "uname", lambda: old)

    stopped_rig.start()

    until(lambda: "the kernel is 5.4.0-216-generic, and must be at least Linux 5.10" in stopped_rig.node.obstacle())


@pytest.mark.parametrize(("statement", "module"), [("masquerade", "nft_masq"), ("ct state", "nft_ct")])
def test_a_missing_part_of_nftables_is_named_by_its_module(ovs, stopped_rig, folder, monkeypatch, statement, module):
    refusal = "echo 'Error: Could not process rule: No such file or directory' >&2; exit 1"
    nft = Path(folder, "nft")
    nft.write_text(
        f'#!/bin/sh\nscript=$(cat)\ncase $script in *"{statement}"*) {refusal};; esac\n'
        f'printf "%s\\n" "$script" | {shutil.which("nft")} "$@"\n'
    )
    nft.chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    stopped_rig.start()

    until(lambda: f"the module {module})" in stopped_rig.node.obstacle())
    assert stopped_rig.node.obstacle().count("CONFIG_") == 1
