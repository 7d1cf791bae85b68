"""A cluster, its cloud and its controller, and the loop that gives each its turn."""

import dataclasses
import heapq
import itertools
import json
import logging
import random
from datetime import UTC, datetime

from kuryr_pool.config.settings import Settings
from kuryr_pool.kube import paths
from kuryr_pool.model.claim import parse_claim
from kuryr_pool.model.inventory_format import parse_inventory
from kuryr_pool.model.peer_set import parse_peer_set
from kuryr_pool.neutron.ports import GATEWAY_PREFIX
from kuryr_pool.policy.selectors import NAME_LABEL
from tests.support.fault_rules import Crash
from tests.support.kube_standin import KubeStandIn
from tests.support.simulation.cloud import MARK, Cloud
from tests.support.simulation.judge import Judge
from tests.support.simulation.leader import CLUSTER_ID, SERVICE_RANGE, Leader
from tests.support.simulation.node import Node
from tests.support.simulation.pods import PodHandle

OLD_FEATURES = ("signed-annotations", "other-vlans", "open-connections")
_TURN_TAKES = 1e-6
_MOST_TURNS_A_SECOND = 20_000
_PATIENCE = 600.0


class World:
    """Use it in a `with` block. It has the bare-metal nodes node1 and node2; `start` starts the controller.

    Calls take no time. To let things happen during one, put a fault on it that calls `run`.
    Given a seed, the threads take their turns in a random order.
    """

    def __init__(self, seed=None):
        self.now = 1000.0
        self.neutron, self.kube, self.judge = Cloud(self.clock), KubeStandIn(self.clock), Judge(self)
        self.leader = None
        self.nodes = {}
        self.settings = Settings()
        self._order = None if seed is None else random.Random(seed)
        self._parsed = {}
        self._timers, self._timer_numbers = [], itertools.count()
        self._numbers = itertools.count(1)
        self.configure(
            cluster_id=CLUSTER_ID,
            ports_pool_prefill=False,  # so that a test begins with no port
            project=self.neutron.project,
            pod_subnet=self.neutron.subnet,
            pod_security_groups=(self.neutron.group,),
            worker_nodes_subnets=(self.neutron.vm_subnet,),
            vif_pool_mapping={"nested-vlan": "nested"},
            pod_router=self.neutron.router,
            pod_subnet_pool=self.neutron.subnet_pool,
        )
        self.kube.admin("POST", paths.SERVICE_RANGES, {"metadata": {"name": "one"}, "spec": {"cidrs": [SERVICE_RANGE]}})
        self.add_namespace("default")
        self.add_node("node1")
        self.add_node("node2")

    def __enter__(self):
        logging.getLogger("kuryr_pool").addHandler(self.judge)
        return self

    def __exit__(self, *_):
        logging.getLogger("kuryr_pool").removeHandler(self.judge)

    def clock(self):
        return self.now

    # The controller

    def configure(self, **options):
        """Set options, named without their sections. A running controller takes [vif_pool], as on SIGHUP."""
        sections = vars(self.settings).copy()
        for name, value in options.items():
            section = next(section for section, values in sections.items() if name in vars(values))
            sections[section] = dataclasses.replace(sections[section], **{name: value})
        self.settings = Settings(**sections)
        if self.leader:
            self.leader.term.ledger.update(settings=self.settings.vif_pool)

    def start(self, **options):
        """Kill the controller if one runs, and give a new one a second."""
        self.kill()
        self.configure(**options)
        self.leader = Leader(self)
        self.run(1)

    def stop(self):
        """As on SIGTERM."""
        self.leader.term.ledger.update(stopping=True)
        self.run(1)
        self.kill()

    def kill(self):
        if self.leader:
            self.leader.dead, self.leader = True, None

    # The cluster

    def add_node(self, name, address=None, labels=None, trunk=None, **metadata):
        address = address or f"172.30.0.{next(self._numbers) + 10}"
        status = {
            "addresses": [{"type": "InternalIP", "address": address}],
            "conditions": [{"type": "Ready", "status": "True"}],
        }
        self.kube.admin(
            "POST", paths.NODES, {"metadata": {"name": name, "labels": labels or {}, **metadata}, "status": status}
        )
        if trunk is None:
            self.neutron.store.hosts.add(name)
        self.nodes[name] = Node(self, name, trunk)
        return self.nodes[name]

    def add_vm(self, name="vm1", **metadata):
        trunk, parent = self.neutron.add_trunk()
        self.foreign(parent["id"])
        metadata = metadata or {"labels": {"pod_vif": "nested-vlan"}}
        return self.add_node(name, parent["fixed_ips"][0]["ip_address"], trunk=trunk, **metadata)

    def run_old_daemons(self, *names):
        """Those of the last release, whose pods have the direct link. With no name, on every node."""
        for name in names or self.nodes:
            self.nodes[name].features = OLD_FEATURES

    def delete_node(self, name):
        """The machine goes, with its daemon and its sandboxes. Its pods stay in the API."""
        del self.nodes[name]
        self.kube.admin("DELETE", paths.named(paths.NODES, name))

    def unplug_all(self, name):
        """Neutron learns that nothing runs there. It never does of a bare-metal machine that loses power."""
        for port in self.ports(name, gateways=True):
            self.neutron.force(port["id"], status="DOWN")

    def restore(self, snapshot):
        """etcd goes back in time. The controller notices and begins a new term; pods that are unknown now end."""
        self.kill()
        self.kube.restore(snapshot)
        self._parsed.clear()
        self.judge.went_back_in_time()
        for node in self.nodes.values():
            node.went_back_in_time()

    def renew_node_leases(self):
        """Only when they are read: every write gives each node a turn."""
        now = datetime.fromtimestamp(self.now, UTC).isoformat()
        for name, node in self.nodes.items():
            if node.kubelet_up:
                lease = {"metadata": {"namespace": "kube-node-lease", "name": name}, "spec": {"renewTime": now}}
                self.kube.objects["leases"]["kube-node-lease", name] = lease

    def add_namespace(self, name, annotations=None, **labels):
        metadata = {"name": name, "annotations": annotations or {}, "labels": {NAME_LABEL: name, **labels}}
        self.kube.admin("POST", paths.NAMESPACES, {"metadata": metadata})

    def put_profile(self, name, **spec):
        """Make or replace a NetworkProfile. Unless the spec says otherwise, it selects by the label team."""
        spec = {"namespaceSelector": {"matchLabels": {"team": name}}, **spec}
        if old := self.kube.objects["networkprofiles"].get(("", name)):
            self.kube.admin("PUT", paths.named(paths.NETWORK_PROFILES, name), old | {"spec": spec})
        else:
            self.kube.admin("POST", paths.NETWORK_PROFILES, {"metadata": {"name": name}, "spec": spec})

    def delete_profile(self, name):
        self.kube.admin("DELETE", paths.named(paths.NETWORK_PROFILES, name))

    def add_claim(self, name, namespace="default", annotations=None, **spec):
        body = {"metadata": {"name": name, "annotations": annotations or {}}, "spec": spec}
        self.kube.admin("POST", paths.port_claims(namespace), body)

    def delete_claim(self, name, namespace="default"):
        self.kube.admin("DELETE", paths.named(paths.port_claims(namespace), name))

    def claims(self):
        return [self.parse(parse_claim, document) for document in self.kube.objects["portclaims"].values()]

    def claim(self, name, namespace="default"):
        return next((claim for claim in self.claims() if claim.key == f"{namespace}/{name}"), None)

    def add_policy(self, spec, name="policy", namespace="default"):
        """Return its UID."""
        path = f"/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies"
        return self.kube.admin("POST", path, {"metadata": {"name": name}, "spec": spec})["metadata"]["uid"]

    def delete_policy(self, name="policy", namespace="default"):
        self.kube.admin("DELETE", f"/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies/{name}")

    def delete_namespace(self, name):
        for namespace, pod in list(self.kube.objects["pods"]):
            if namespace == name:
                self.kube.admin("DELETE", paths.pod(namespace, pod))
        for claim in [claim for claim in self.claims() if claim.namespace == name]:
            self.delete_claim(claim.name, name)
        self.kube.admin("DELETE", paths.named(paths.NAMESPACES, name))

    def define_network(self, name, subnet, namespace="default"):
        metadata = {"name": name, "annotations": {"openstack.org/kuryr-config": json.dumps({"subnetId": subnet})}}
        path = f"/apis/k8s.cni.cncf.io/v1/namespaces/{namespace}/network-attachment-definitions"
        self.kube.admin("POST", path, {"metadata": metadata})

    def create_pod(
        self, node="node1", namespace="default", name=None, annotations=None, labels=None, more=None, **spec
    ):
        """`more` goes into its metadata."""
        metadata = {
            **(more or {}),
            "name": name or f"pod-{next(self._numbers)}",
            **({"annotations": annotations} if annotations else {}),
            **({"labels": labels} if labels else {}),
        }
        body = {"metadata": metadata, "spec": {**({"nodeName": node} if node else {}), **spec}}
        return PodHandle(self, self.kube.admin("POST", f"{paths.NAMESPACES}/{namespace}/pods", body))

    def start_pods(self, count, *where, **details):
        pods = [self.create_pod(*where, **details) for _ in range(count)]
        self.wait_for(*pods)
        books = self.leader.term.ledger.read_all() if self.leader else ()
        if sum(pool.owed for book in books for pool in book.pools.values()):
            self.run(0.3)  # The rest of their batch follows.
        return pods

    def start_pod(self, *where, **details):
        return self.start_pods(1, *where, **details)[0]

    # Other people

    def foreign(self, port_id):
        """From now on, the port must stay as it is."""
        self.judge.foreign[port_id] = self.neutron.store.ports[port_id]
        return port_id

    def delete_port(self, port_id):
        self.judge.sabotaged.add(port_id)
        self.neutron.detach(port_id)
        self.neutron.admin("DELETE", f"/ports/{port_id}")

    # What can be seen

    def ports(self, node=None, gateways=False):
        """This cluster's ports in Neutron."""
        store = self.neutron.store
        trunk = node and node in self.nodes and self.nodes[node].trunk
        return [
            port
            for port in store.ports.where("description", MARK)
            if port["id"] not in self.judge.foreign and (gateways or not port["name"].startswith(GATEWAY_PREFIX))
            if node in (None, port["binding:host_id"]) or (trunk and store.trunk_of_subport.get(port["id"]) == trunk)
        ]

    def port_ids(self, node=None):
        return {port["id"] for port in self.ports(node)}

    def idle_ports(self, node=None):
        """The ids of the ports that no sandbox has."""
        wired = {port.id for one in self.nodes.values() for box in one.sandboxes.values() for port in box.ports}
        return sorted(self.port_ids(node) - wired)

    def parse(self, parse, document):
        """Each version of an object is parsed once."""
        version = document["metadata"]["resourceVersion"]
        if version not in self._parsed:
            self._parsed[version] = parse(document)
        return self._parsed[version]

    def specs(self):
        return [
            self.parse(parse_inventory, document).spec for document in self.kube.objects["portinventories"].values()
        ]

    def peers(self):
        """The addresses in the stored PeerSets, each with its port if it has one."""
        sets = (self.parse(parse_peer_set, document) for document in self.kube.objects["peersets"].values())
        return {f"{one.address}{f' {one.port}' * bool(one.port)}" for found in sets for one in found.members}

    def events(self, uid):
        """An object's Events, as reason: message."""
        events = self.kube.objects["events"].values()
        return {event["reason"]: event["message"] for event in events if event["involvedObject"]["uid"] == uid}

    def cluster_events(self):
        return self.events("")

    def node_events(self, name):
        return self.events(self.kube.objects["nodes"]["", name]["metadata"]["uid"])

    def neutron_calls(self, pattern=".*"):
        """The calls since this was last asked."""
        calls = self.neutron.faults.seen(pattern)
        self.neutron.faults.calls.clear()
        return calls

    # Time

    def later(self, seconds, action):
        heapq.heappush(self._timers, (self.now + seconds, next(self._timer_numbers), action))

    def run(self, seconds=0.0, until=lambda: False):
        """Let time pass, and return whether `until` came true before it had."""
        deadline, second, turns = self.now + seconds, self.now, 0
        while True:
            while self._take_turns():
                second, turns = (second, turns + 1) if self.now < second + 1 else (self.now, 0)
                assert turns < _MOST_TURNS_A_SECOND, "the controller spins"
            self.judge.check()
            if until() or self.now >= deadline:
                return bool(until())
            actors = filter(None, (self.leader, *self.nodes.values()))
            times = [deadline, *(one.next_due() for one in actors), *(timer[0] for timer in self._timers[:1])]
            self.now = max(self.now, min(times))

    def wait_until(self, condition, seconds=_PATIENCE):
        assert self.run(seconds, until=condition), f"it did not come true in {seconds} s"

    def wait_for(self, *pods, seconds=_PATIENCE):
        self.run(seconds, until=lambda: all(pod.running for pod in pods))
        assert {pod: pod.events for pod in pods if not pod.running} == {}, f"not running after {seconds} s"

    def wait_until_plugged(self, node):
        """While pods start, a daemon puts off the ports that none of them waits for."""
        self.wait_until(lambda: all(port["status"] == "ACTIVE" for port in self.ports(node)), seconds=5)

    def settle(self, waiting=(), probe="node2"):
        """Assert the four things that must hold after any fault.

        No port serves two sandboxes, each of ours is in a pool or a pod, nobody else's was changed, and with no
        restart every pod runs but those `waiting`, as does a new one on the node `probe`.
        """
        self.run(2 * self.settings.vif_pool.ports_pool_update_frequency + 5)
        deadline = self.now + _PATIENCE
        while (flux := self.judge.unsettled(waiting)) and self.now < deadline:
            self.run(10)
        assert flux is None, flux
        if probe:
            self.start_pod(probe).delete()

    def assert_nothing_more_is_written(self):
        """Once all has settled, the idle time-outs have passed and a thorough audit has run."""
        sizes = self.settings.vif_pool
        self.run(2 * sizes.ports_pool_update_frequency + sizes.ports_pool_idle_timeout + 6 * sizes.audit_interval)
        version = self.kube.version
        self.neutron_calls()
        self.run(6 * sizes.audit_interval)
        assert (self.neutron_calls("(POST|PUT|DELETE) .*"), self.kube.version) == ([], version)

    def _take_turns(self):
        while self._timers and self._timers[0][0] <= self.now:
            heapq.heappop(self._timers)[2]()
        leader = self.leader
        turns = [node.turn for node in self.nodes.values()] + (leader.turns() if leader else [])
        if self._order:
            self._order.shuffle(turns)
        acted = False
        for turn in turns:
            if self.leader is not leader:
                return True
            try:
                if turn():
                    acted, self.now = True, self.now + _TURN_TAKES
            except Crash:
                leader.dead = True
                self.leader = None if self.leader is leader else self.leader
                return True
        return acted
