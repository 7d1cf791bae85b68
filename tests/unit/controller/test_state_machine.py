"""Random histories of pods, faults, stale watches and crashes, with the invariants checked throughout."""

import hypothesis
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from kuryr_pool.kube import paths
from kuryr_pool.model.annotation import VIFS_ANNOTATION
from kuryr_pool.model.choices import FIXED_ADDRESS, GROUPS_ANNOTATION
from kuryr_pool.neutron.mark import Mark
from tests.support import fault_rules
from tests.support.fault_rules import Late, after, before, crash_after, crash_before, lose_reply, refuse, unreachable
from tests.support.simulation import World
from tests.support.simulation.pods import PodHandle
from tests.support.simulation.slow_creates import SlowCreates

NODES = st.sampled_from(["node1", "vm1", "vm2"])
REPLICAS = ("db-0", "db-1")
WHICH = st.integers(0, 7)
SECONDS = st.sampled_from([0, 0.1, 1, 4, 12, 35])
CALLS = st.sampled_from(
    [
        ("neutron", "POST /ports"),
        ("neutron", "GET /ports.*"),
        ("neutron", "PUT /ports/.*"),
        ("neutron", "DELETE .*"),
        ("neutron", "GET /trunks.*"),
        ("neutron", "PUT .*/add_subports"),
        ("neutron", "PUT .*/remove_subports"),
        ("kube", "PATCH .*/pods/.*"),
        ("kube", "PUT .*/portinventories/.*"),
        ("kube", "(POST|PATCH) .*/portclaims.*"),
    ]
)
FAULTS = st.sampled_from(
    ["refused", "unreachable", "reply lost", "late", "slow there", "slow back", "crash before", "crash after", "paused"]
)
DIRT = st.sampled_from(["address pair", "groups", "floating IP", "port forwarding", None])
SIZES = st.sampled_from(
    [
        {"ports_pool_min": 0, "ports_pool_batch": 1},
        {"ports_pool_min": 1, "ports_pool_batch": 2, "ports_pool_max": 2},
        {"ports_pool_min": 1, "ports_pool_batch": 3, "ports_pool_idle_timeout": 15},
        {"vif_pool_mapping": {"neutron-vif": "noop", "nested-vlan": "noop"}},
    ]
)


def pick(items, which):
    """Return a list of one of the items, or of none if there are none."""
    return [items[which % len(items)]] if items else []


class Cluster(RuleBasedStateMachine):
    """Every rule lets some time pass, so that a short history goes far."""

    world = snapshot = None

    @initialize(seed=st.integers(0, 1000), sizes=SIZES, rest=st.sampled_from([0, 3]), ovn=st.booleans())
    def set_up(self, seed, sizes, rest, ovn):
        world = self.world = World(seed).__enter__()
        self.pods, self.late = [], []
        world.neutron.store.marks_subports = world.nodes["node1"].switch_reports = ovn
        vm, _ = world.add_vm(), world.add_vm("vm2")
        world.add_namespace("secure", {GROUPS_ANNOTATION: world.neutron.add_group()})
        theirs = {"device_owner": "compute:kuryr", "description": Mark("another").description}
        world.neutron.attach(vm.trunk, subport := world.neutron.add_port(**theirs)["id"], 1)
        for port_id in (subport, world.neutron.add_port(host="node1", **theirs)["id"], world.neutron.add_port()["id"]):
            world.foreign(port_id)
        world.start(
            pod_security_groups_driver="annotation",
            ports_pool_update_frequency=rest,
            audit_interval=15,
            timeout=20,
            **sizes,
        )
        for node in ("node1", "vm1"):
            self.pods += world.start_pods(2, node)

    def pass_time(self, seconds):
        self.world.run(seconds)
        if not self.world.leader:
            self.world.start()

    # Pods

    @rule(node=NODES, namespace=st.sampled_from(["default", "secure"]), count=st.integers(1, 3), seconds=SECONDS)
    def create_pods(self, node, namespace, count, seconds):
        self.pods += [self.world.create_pod(node, namespace) for _ in range(count)]
        self.pass_time(seconds)

    @rule(which=WHICH, how=st.sampled_from(["finish", "delete", "force", "recreate"]), dirty=DIRT, seconds=SECONDS)
    def end_pod(self, which, how, dirty, seconds):
        for pod in pick(self.pods, which):
            self.pods.remove(pod)
            # A claim's next pod does not wait for Neutron to be read.
            if pod.running and pod.sandbox.ports[0].id not in self.world.judge.sabotaged and pod.name not in REPLICAS:
                self.dirty(pod.sandbox.ports[0].id, dirty)
            pod.finish() if how == "finish" else pod.delete(lingers=0 if how == "delete" else 30)
            if how == "recreate" and pod.name not in REPLICAS:
                self.pods.append(self.world.create_pod(pod.node, pod.namespace, pod.name))
        self.pass_time(seconds)

    @rule(name=st.sampled_from(REPLICAS), node=NODES, lingers=st.sampled_from([0, 30]), seconds=SECONDS)
    def recreate_with_a_fixed_address(self, name, node, lingers, seconds):
        self.pods = [pod for pod in self.pods if pod.name != name]
        if document := self.world.kube.objects["pods"].get(("default", name)):
            PodHandle(self.world, document).delete(lingers)
        self.pods.append(self.world.create_pod(node, name=name, annotations={FIXED_ADDRESS: "true"}))
        self.pass_time(seconds)

    @rule(name=st.sampled_from(REPLICAS), seconds=SECONDS)
    def delete_claim(self, name, seconds):
        if self.world.claim(name):
            self.world.delete_claim(name)
        self.pass_time(seconds)

    def dirty(self, port_id, how):
        if how == "address pair":
            self.world.neutron.change_port(port_id, allowed_address_pairs=[{"ip_address": "0.0.0.0/0"}])
        elif how == "groups":
            self.world.neutron.change_port(port_id, security_groups=[])
        elif how == "floating IP":
            self.world.neutron.create("floatingip", port_id=port_id)
        elif how == "port forwarding":
            self.world.neutron.forward_to(port_id)

    @rule(which=WHICH, seconds=SECONDS)
    def remove_annotation(self, which, seconds):
        for pod in pick([pod for pod in self.pods if pod.running], which):
            pod.annotate({VIFS_ANNOTATION: None})
        self.pass_time(seconds)

    # Neutron and the API server

    @rule(call=CALLS, fault=FAULTS, times=st.sampled_from([1, 2, 5]))
    def inject(self, call, fault, times):
        server, pattern = call
        effect = {
            "refused": refuse(503),
            "unreachable": unreachable,
            "reply lost": lose_reply,
            "late": Late(fault_rules.time_out_at_the_gateway),
            "slow there": before(self.meanwhile),
            "slow back": after(self.meanwhile),
            "crash before": crash_before,
            "crash after": crash_after,
            "paused": Late(crash_before),
        }[fault]
        if isinstance(effect, Late):
            self.late.append(effect)
        getattr(self.world, server).faults.on(pattern, effect, times if fault in ("refused", "unreachable") else 1)

    def meanwhile(self):
        """While one call is under way, a pod is replaced and the other threads work on."""
        for pod in self.pods[:1]:
            self.pods.remove(pod)
            pod.delete()
            self.pods.append(self.world.create_pod(pod.node, pod.namespace))
        self.world.run(18)

    @rule(seconds=SECONDS)
    def commit_late_requests(self, seconds):
        for late in self.late:
            late.commit()
        self.pass_time(seconds)

    @rule(which=WHICH, seconds=SECONDS)
    def delete_a_port(self, which, seconds):
        for port in pick(self.world.ports(gateways=True), which):
            self.world.delete_port(port["id"])
        self.pass_time(seconds)

    @rule(dns=st.sampled_from([[], ["192.0.2.53"], ["192.0.2.54", "192.0.2.53"]]), seconds=SECONDS)
    def change_the_subnet(self, dns, seconds):
        self.world.neutron.admin("PUT", f"/subnets/{self.world.neutron.subnet}", {"subnet": {"dns_nameservers": dns}})
        if self.world.leader:
            self.world.leader.term.auditor.now()
        self.pass_time(seconds)

    @rule(seconds_a_port=st.sampled_from([2, 25]), times=st.sampled_from([1, 3]))
    def slow_neutron_down(self, seconds_a_port, times):
        SlowCreates(self.world, seconds_a_port, times)

    @rule()
    def take_a_snapshot(self):
        self.snapshot = self.world.kube.snapshot()

    @rule(seconds=SECONDS)
    def restore_the_snapshot(self, seconds):
        # A write that was under way ends with the API server.
        if self.snapshot and not self.late:
            self.world.restore(self.snapshot)
            self.pods = [PodHandle(self.world, one) for one in self.world.kube.objects["pods"].values()]
            self.pass_time(seconds)

    @rule(room=st.sampled_from([0, 1, None]))
    def set_quota(self, room):
        self.world.neutron.leave_quota(room)

    @rule(node=NODES, seconds=SECONDS)
    def delete_inventory(self, node, seconds):
        if self.world.nodes[node].inventory:
            self.world.kube.admin("DELETE", paths.named(paths.INVENTORIES, node))
        self.pass_time(seconds)

    # Processes and their watches

    @rule(
        resource=st.sampled_from(["pods", "portinventories", "nodes", "portclaims"]),
        how=st.sampled_from(["stall", "one", "resume", "410"]),
    )
    def disturb_watch(self, resource, how):
        if self.world.leader and self.world.leader.term.recovered:
            feed = self.world.leader.feeds[resource]
            feed.paused = how in ("stall", "one")
            if how == "one":
                feed.deliver(most=1)
            elif how == "410":
                feed.relist()

    @rule(node=NODES, what=st.sampled_from(["daemon dies", "daemon returns", "reboot", "disk fills"]), seconds=SECONDS)
    def disturb_node(self, node, what, seconds):
        self.world.nodes[node].daemon_up = what != "daemon dies"
        self.world.nodes[node].disk_full = what == "disk fills"
        if what == "reboot":
            self.world.nodes[node].reboot()
        self.pass_time(seconds)

    @rule(name=NODES, seconds=SECONDS)
    def reinstall_node(self, name, seconds):
        world, node = self.world, self.world.nodes[name]
        registered = world.kube.admin("GET", paths.named(paths.NODES, name))
        world.delete_node(name)
        node.reboot()
        for pod in [pod for pod in self.pods if pod.node == name]:
            self.pods.remove(pod)
            pod.delete()
        self.pass_time(seconds)
        world.kube.admin("POST", paths.NODES, registered)
        world.nodes[name] = node

    @rule(node=NODES, arrivals=st.integers(0, 2), seconds=SECONDS)
    def crash(self, node, arrivals, seconds):
        self.world.kill()
        # The next leader lists these before the pods that have ports.
        self.pods += [self.world.create_pod(node, name=f"a-{self.world.kube.version}") for _ in range(arrivals)]
        self.pass_time(seconds)

    @rule()
    def kill_and_leave_down_for_a_step(self):
        self.world.kill()

    @invariant()
    def invariants_hold(self):
        self.world.judge.check()

    def delete_the_pods_that_are_told_to_go(self):
        """One that started after a snapshot may be given another port before its own is found."""
        self.world.run(60)
        for pod in self.pods:
            if (self.snapshot and "WrongAddress" in pod.events) or (pod.name in REPLICAS and "PortLost" in pod.events):
                pod.delete()

    def delete_the_gateways_that_a_claim_waits_for(self):
        """Once a claim's port is deleted, Neutron may give its address to a new gateway. Only an operator ends that."""
        waiting = [one.status for one in self.world.claims() if one.status.message.startswith("Another port has")]
        wanted = {address for status in waiting for address in status.addresses}
        for port in self.world.ports(gateways=True):
            if port["name"].startswith("gateway:") and wanted & {one["ip_address"] for one in port["fixed_ips"]}:
                self.world.delete_port(port["id"])

    def teardown(self):
        if not (world := self.world):
            return
        try:
            for server in (world.kube, world.neutron):
                server.faults.lift_all()
            world.neutron.leave_quota(None)
            for node in world.nodes.values():
                node.daemon_up, node.disk_full = True, False
            self.commit_late_requests(0)
            for feed in world.leader.feeds.values():
                feed.paused = False
            self.delete_the_pods_that_are_told_to_go()
            self.delete_the_gateways_that_a_claim_waits_for()
            world.settle()
            world.assert_nothing_more_is_written()
        finally:
            world.__exit__()


def explore(histories, steps, seed):
    options = {"database": None, "deadline": None, "suppress_health_check": list(HealthCheck)}
    limits = {"max_examples": histories, "stateful_step_count": steps}
    unshrunk = {"phases": [Phase.generate], "report_multiple_bugs": False}  # Shrinking takes hours.
    seeded = hypothesis.seed(seed)(lambda: Cluster())
    run_state_machine_as_test(seeded, settings=settings(**options, **limits, **unshrunk))


def test_the_invariants_hold_through_random_histories():
    explore(histories=40, steps=30, seed=0)


@pytest.mark.long
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("seed", range(1, 6))
def test_the_invariants_hold_through_many_long_histories(seed):
    explore(histories=100, steps=60, seed=seed)
