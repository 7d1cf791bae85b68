"""A real switch, with the test in the place of Neutron's Open vSwitch agent. The lab has the agent itself."""

from dataclasses import replace

import pytest

from kuryr_pool.model.port import BridgePlug
from tests.node.machine import until
from tests.node.rig import SUBNET, SUBNET6, ip, new_port
from tests.node.test_add import OTHER_SUBNET
from tests.node.test_direct_pods import RANGES, router, run_as_first_released  # noqa: F401
from tests.node.traffic import SERVICE, addresses, is_cut_off, new_gateway, serve, source_seen, translate
from tests.support.waiting import throughout

HYBRID = BridgePlug("br-int", hybrid=True, netdev=True)
VLAN = 7


class Agent:
    def __init__(self, ovs):
        self._ovs = ovs
        ovs.vsctl("set bridge br-int fail_mode=secure other_config:disable-in-band=true")
        ovs.vsctl("set-controller br-int tcp:127.0.0.1:6633")
        self.set_up_bridge()

    def set_up_bridge(self):
        self._ovs.tool("ovs-ofctl", "add-flow", "br-int", "priority=0,actions=normal")

    def connect(self, port):
        name = self._name(port)
        self._ovs.vsctl(f"set port {name} tag={VLAN} other_config:tag={VLAN} -- clear port {name} vlan_mode trunks")

    def filter(self, port):
        for family in ("ip", "ipv6"):
            flow = f"in_port={self._name(port)},{family},actions=ct(commit,zone={VLAN}),normal"
            self._ovs.tool("ovs-ofctl", "add-flow", "br-int", flow)

    def run_pod(self, rig):
        rig.park(port := new_port(SUBNET, SUBNET6))
        self.connect(port)
        self.filter(port)
        return rig.run_pod(port)

    def _name(self, port):
        return until(lambda: self._ovs.interfaces_of(port))[0]


@pytest.fixture
def agent(ovs, stopped_rig):
    agent = Agent(ovs)
    stopped_rig.start(port_ready_timeout=1)
    yield agent
    stopped_rig.stop()


def test_a_port_is_on_no_network_and_starts_no_pod_until_the_agent_has_connected_and_filtered_it(
    agent, stopped_rig, ovs
):
    rig, port = stopped_rig, new_port(active=True)
    rig.park(port)
    assert ovs.vsctl(f"get port tap{port.id[:11]} tag vlan_mode trunks").split() == ["4095", "trunk", "[4095]"]
    assert "dead VLAN 4095" in until(lambda: rig.status().broken)[port.id]
    add = rig.sandbox(rig.new_pod(port)).add_in_background()

    agent.connect(port)
    throughout(lambda: not add.done(), seconds=1)
    agent.filter(port)

    assert add.result()["ips"]
    until(lambda: not rig.status().broken)


def test_a_running_pods_port_that_lands_on_the_dead_vlan_is_reported(agent, stopped_rig, ovs):
    port = agent.run_pod(stopped_rig).port

    ovs.vsctl(f"set port tap{port.id[:11]} tag=4095")

    assert "dead VLAN 4095" in until(lambda: stopped_rig.status().broken)[port.id]


def test_after_a_restart_of_the_switch_a_pod_waits_for_its_own_ports_filter(agent, stopped_rig, ovs):
    rig, first = stopped_rig, agent.run_pod(stopped_rig)
    rig.end_pod(first)
    rig.recycle(first.port)
    ovs.kill("ovs-vswitchd")
    until(lambda: "SwitchDown" in rig.status().troubles)
    ovs.start("ovs-vswitchd")
    ovs.vsctl("set bridge br-int external_ids:restarted=true")  # returns once it has read its database
    agent.set_up_bridge()
    until(lambda: "SwitchDown" not in rig.status().troubles)

    add = rig.sandbox(rig.new_pod(first.port)).add_in_background()
    throughout(lambda: not add.done(), seconds=1)
    agent.filter(first.port)

    assert add.result()["ips"]


def test_just_the_last_holders_connections_leave_the_zone_that_a_network_shares(agent, stopped_rig, ovs):
    rig = stopped_rig
    leaving, staying, peer = (agent.run_pod(rig) for _ in range(3))
    for client, server in ((leaving, peer), (peer, leaving), (staying, peer)):
        for address in addresses(server):
            assert source_seen(client.namespace, server.namespace, address)
            assert client.namespace.reaches(address)

    def tracked(pod):
        entries = ovs.tool("ovs-appctl", "dpctl/dump-conntrack", f"zone={VLAN}").splitlines()
        return [any(f"={one}," in entry for entry in entries if "icmpv6" not in entry) for one in addresses(pod)]

    assert tracked(leaving) == [True, True]
    rig.end_pod(leaving)

    assert rig.release(leaving.port).open_connections == ()
    assert (tracked(leaving), tracked(staying)) == ([False, False], [True, True])


def test_a_port_is_given_up_if_the_switch_is_too_old_to_forget_its_connections(agent, stopped_rig, monkeypatch):
    monkeypatch.setattr("kuryr_pool.daemon.switch.openflow._CT_FLUSH", 9999)
    pod = agent.run_pod(stopped_rig)

    stopped_rig.end_pod(pod)

    assert stopped_rig.release(pod.port).open_connections == (pod.port.id,)


def test_a_hybrid_gateway_is_behind_the_agents_rules_and_leaves_nothing(rig, ovs, host):
    plain = serve(rig, new_gateway())
    caller = rig.run_pod(new_port(OTHER_SUBNET), new_port(plug=HYBRID))
    gateway, short = replace(plain, port=replace(plain.port, plug=HYBRID)), plain.port.id[:11]

    rig.write(gateway=gateway)
    until(lambda: ovs.interfaces_of(gateway.port) == [f"qvo{short}"] and rig.node.obstacle() is None)
    rig.restart()
    until(lambda: rig.node.obstacle() is None)
    assert until(lambda: source_seen(caller.namespace, host, ip(gateway.port), wait=1))

    host.run("iptables", *f"-A FORWARD -m physdev --physdev-out tap{short} --physdev-is-bridged -j DROP".split())
    host.run("sysctl", "-w", "net.bridge.bridge-nf-call-iptables=0")
    assert is_cut_off(caller.namespace, host, ip(gateway.port))

    rig.write(services=False, gateway=None)
    until(lambda: not ovs.interfaces_of(gateway.port))
    assert [name for name in host.links() if short in name or name == "kuryr-gw"] == []


@pytest.mark.usefixtures("router")
def test_a_call_to_a_service_is_not_translated_on_a_hybrid_ports_bridge(rig, host):
    gateway = serve(rig, replace(new_gateway(plug=HYBRID), **RANGES))
    direct = run_as_first_released(rig, new_port(SUBNET, SUBNET6, plug=HYBRID), gateway)
    routed, backend = rig.run_pod(new_port(plug=HYBRID)), rig.run_pod(new_port(plug=HYBRID))
    for zone, holder in enumerate([gateway, direct, routed, backend], 4097):
        for link in (f"tap{holder.port.id[:11]}", f"qvb{holder.port.id[:11]}"):
            host.run("iptables", *f"-t raw -A PREROUTING -m physdev --physdev-in {link} -j CT --zone {zone}".split())

    translate(host, SERVICE, ip(backend.port))

    assert source_seen(routed.namespace, backend.namespace, SERVICE) == ip(routed.port)
    assert source_seen(direct.namespace, backend.namespace, SERVICE)
