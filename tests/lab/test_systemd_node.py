"""A VM like a cloud image: the shipped units under systemd, with udev and each of the two network managers."""

import shlex
from contextlib import contextmanager
from dataclasses import dataclass, replace

import pytest

from contrib.lab.kuryr_lab import addresses, guest_systemd, paths
from contrib.lab.kuryr_lab.state import State
from kuryr_pool.daemon.guard.routed import pod_link, port_link
from tests.support.commands import doctors_findings, failed_checks
from tests.support.lab import run_lab
from tests.support.other_labs import replaced
from tests.support.steady_ping import SteadyPing
from tests.support.waiting import eventually
from tests.support.workloads import Namespace, Pod

pytestmark = [pytest.mark.long, pytest.mark.systemd, pytest.mark.timeout(1500)]
SLOW = {"timeout": 400, "interval": 2}
RULES = "ip -4 rule; ip route show table all protocol 107"


@dataclass
class Cluster:
    lab: object
    namespace: Namespace
    pod: Pod  # in the VM
    address: str  # its first. After a reboot, its status has none for a while
    peer: Pod
    service: str  # the peer's

    def on_vm(self, script):
        return self.lab.host("vm1").run("sh", "-ec", script).stdout

    def links(self):
        port = self.pod.vifs[0].port_id
        return [port_link(port), pod_link(port), "kuryr-gw"]

    def wait_until_it_works(self):
        eventually(lambda: self.peer.fetch(self.address) == "pod" and self.pod.ips, **SLOW)
        eventually(lambda: self.pod.seen_by(self.service, 80) == self.address, **SLOW)

    def wait_until_healthy(self):
        def healthy():
            assert doctors_findings(self.lab) == {}
            return True

        eventually(healthy, **SLOW)

    def use_proxy_mode(self, mode):
        if (state := State.load()).proxy_mode != mode:
            run_lab("stop", "kube-proxy@vm1")
            replace(state, proxy_mode=mode).save()
            run_lab("start", "kube-proxy@vm1")
            if mode != "ipvs":
                self.on_vm("ip link delete kube-ipvs0 || true")  # kube-proxy may have done so

    def reboot_into(self, manager):
        guest_systemd.choose(self.lab.host("vm1"), manager)
        run_lab("reboot", "vm1")
        replace(State.load(), systemd=manager).save()

    @contextmanager
    def undisturbed(self):
        """No ping is lost and no rule or route goes, with no daemon to put one back."""
        pings = SteadyPing.start(self.namespace, "node1", self.pod, interval=0.2)
        try:
            with self.lab.stopped("daemon@vm1"):
                before = self.on_vm(RULES).splitlines()
                yield
                assert self.on_vm(RULES).splitlines() == before
                assert pings.lost() == []
        finally:
            pings.pod.delete(force=True)


@pytest.fixture(scope="module")
def started(lab):
    shape = ("--nodes=1", "--vms=1", "--systemd=networkd", "--proxy-mode=ipvs")
    with replaced(lab, *shape, unless=State.load().systemd):
        namespace = Namespace.create(lab)
        pod, peer = namespace.pod("pod", "vm1", wait=False), namespace.pod("peer", "node1")
        service = namespace.service("peer")["spec"]["clusterIP"]
        yield Cluster(lab, namespace, pod.wait_until_ready(600), pod.ip, peer, service)
        lab.restore()
        namespace.delete()


@pytest.fixture
def cluster(started):
    started.use_proxy_mode("nftables")
    started.wait_until_it_works()
    return started


def test_doctor_names_kube_proxys_ipvs_mode_and_what_that_relays_reaches_no_pod(started, lab):
    cluster = started
    cluster.use_proxy_mode("ipvs")
    node_port = cluster.namespace.service("pod", type="NodePort")["spec"]["ports"][0]["nodePort"]

    def from_outside():
        url = f"http://{addresses.trunk_parent('vm1')}:{node_port}/"
        return lab.control.run("curl", "-sm10", url, check=False).stdout.strip()

    eventually(lambda: "IPVS mode" in doctors_findings(lab).get("daemons", ""), **SLOW)
    eventually(lambda: cluster.peer.fetch(cluster.pod.ip) == "pod", **SLOW)
    eventually(lambda: f":{node_port:04X} " in cluster.on_vm("cat /proc/net/ip_vs"), **SLOW)
    assert from_outside() == ""
    lab.pause("daemon@vm1")
    cluster.on_vm("nft flush chain ip kuryr_pool relayed_by_ipvs")
    eventually(lambda: from_outside() == "pod", timeout=60)
    lab.resume("daemon@vm1")
    eventually(lambda: from_outside() == "", **SLOW)

    cluster.use_proxy_mode("nftables")
    cluster.wait_until_healthy()
    cluster.wait_until_it_works()


def test_networkd_leaves_our_links_routes_and_rules_alone(cluster):
    if State.load().systemd != "networkd":
        cluster.reboot_into("networkd")
        cluster.wait_until_it_works()

    with cluster.undisturbed():
        cluster.on_vm("ip link add bystander type dummy; ip rule add priority 9999 iif bystander table 9999")
        cluster.on_vm("systemctl restart systemd-sysctl systemd-networkd")
        eventually(lambda: "9999" not in cluster.on_vm("ip rule"), **SLOW)

    listed = [line.split() for line in cluster.on_vm("networkctl list --no-legend").splitlines()]
    states = {words[1]: words[-1] for words in listed}
    cluster.on_vm("ip link delete bystander")
    assert [states[link] for link in cluster.links()] == ["unmanaged"] * 3
    assert states["bystander"] == "configuring"
    assert "eth0" not in states, "udev renames the trunk's link"
    assert "00-kuryr-pool.link" in cluster.on_vm("udevadm info /sys/class/net/kuryr-gw")


def test_pods_get_their_network_back_after_the_trunks_link_was_down(cluster):
    trunk = cluster.on_vm("ip -o link show kuryr-gw").split()[1].rstrip(":").partition("@")[2]

    cluster.on_vm(f"ip link set {trunk} down; ip link set {trunk} up")

    cluster.wait_until_it_works()
    cluster.wait_until_healthy()


def test_after_a_reboot_pods_have_their_addresses_again_and_network_manager_leaves_them_alone(cluster):
    boot_id = "cat /proc/sys/kernel/random/boot_id"
    boot, port = cluster.on_vm(boot_id), cluster.pod.vifs[0].port_id

    cluster.reboot_into("NetworkManager")

    cluster.wait_until_it_works()
    assert (cluster.on_vm(boot_id) != boot, cluster.pod.vifs[0].port_id) == (True, port)
    with cluster.undisturbed():
        cluster.on_vm("systemctl restart NetworkManager; nm-online --wait-for-startup --timeout 300")
    states = dict(line.split(":") for line in cluster.on_vm("nmcli --terse --fields DEVICE,STATE device").splitlines())
    assert [states[link] for link in cluster.links()] == ["unmanaged"] * 3
    cluster.on_vm("nmcli connection down trunk; nmcli connection up trunk")
    cluster.wait_until_it_works()
    cluster.lab.check_invariants()


def test_connectivity_passes(cluster, lab):
    cluster.wait_until_healthy()
    assert failed_checks(lab, "--start-within", "200") == {}


def test_the_controller_serves_pods_from_its_confined_unit(cluster, lab):
    units, own = "/etc/systemd/system", "/etc/kuryr/controller.conf.d"
    token, checkout = paths.ETC / "kuryr-controller.token", shlex.quote(str(paths.CHECKOUT))
    # The unit hides /home and /tmp, where the checkout may be. Its user cannot read the lab's own files.
    install = f"""
        id kuryr || useradd --system kuryr
        install -d -m 750 -g kuryr {own}
        install -m 640 -g kuryr {paths.CERTIFICATE} {token} {own}
        sed 's|{paths.ETC}|{own}|' {paths.KURYR_CONF} >{own}/lab.conf
        cp --remove-destination "$(realpath /etc/kuryr/kuryr.conf)" /etc/kuryr/kuryr.conf.copy
        mv /etc/kuryr/kuryr.conf.copy /etc/kuryr/kuryr.conf; chmod 644 /etc/kuryr/kuryr.conf
        install -m 644 {checkout}/etc/kuryr-controller.service {units}
        mkdir -p {units}/kuryr-controller.service.d
        printf '[Service]\\nProtectHome=tmpfs\\nBindReadOnlyPaths=%s\\n' {checkout} \\
            >{units}/kuryr-controller.service.d/checkout.conf
        systemctl daemon-reload
        systemctl start kuryr-controller
    """
    lab.stop("controller")
    try:
        cluster.on_vm(install)
        newcomer = cluster.namespace.pod("newcomer", "node1", wait=False).wait_until_ready(600)

        assert eventually(lambda: newcomer.fetch(cluster.peer.ip)) == "peer"
        cluster.on_vm("systemctl reload kuryr-controller; test -S /run/kuryr-controller/kuryr_manage.sock")
        assert cluster.on_vm("systemctl show --value --property NRestarts kuryr-controller") == "0\n"
    finally:
        print(cluster.on_vm("systemctl stop kuryr-controller; journalctl --unit kuryr-controller --lines 40"))
