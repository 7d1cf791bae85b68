"""The daemon's node side, with the test as its controller, API server and container runtime."""

import itertools
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from ipaddress import ip_address, ip_network
from pathlib import Path

from prometheus_client import CollectorRegistry

from contrib.lab.kuryr_lab import cni
from kuryr_pool.config.daemon import CniDaemon
from kuryr_pool.config.settings import Settings
from kuryr_pool.daemon.agent import Agent
from kuryr_pool.daemon.setup.installer import socket_path
from kuryr_pool.model.address_set import AddressSet
from kuryr_pool.model.annotation import Vif
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.inventory import Entry, Spec
from kuryr_pool.model.port import Address, BridgePlug, PoolKey, Port, Profile, Subnet
from kuryr_pool.runtime.server import Server
from tests.node.machine import until
from tests.node.policies import Policies

SHIM = Path(__file__).parents[2] / "cni" / "kuryr-cni"
NETWORK = str(uuid.UUID(int=1))
SUBNET = Subnet(str(uuid.UUID(int=4)), NETWORK, ip_network("10.10.0.0/20"), ip_address("10.10.0.1"), mtu=1442)
SUBNET6 = Subnet(str(uuid.UUID(int=6)), NETWORK, ip_network("fd10:10::/64"), ip_address("fd10:10::1"), mtu=1442)
BRIDGE = BridgePlug("br-int", netdev=True)
_PLUGINS = "/usr/lib/cni"
POOL = PoolKey("node", "neutron-vif", Profile("project", (), ()))
_numbers = itertools.count(10)


def new_port(*subnets, plug=BRIDGE, active=True):
    high, low = divmod(next(_numbers) % 3800 + 2, 250)
    addresses = []
    for subnet in subnets or [SUBNET]:
        prefix = str(subnet.cidr.network_address)
        ip = f"{prefix}{high + 1}:{low + 2}" if ":" in prefix else f"{prefix.rsplit('.', 2)[0]}.{high}.{low + 2}"
        addresses.append(Address(ip_address(ip), subnet))
    return Port(str(uuid.uuid4()), f"fa:16:3e:00:{high:02x}:{low:02x}", tuple(addresses), plug, active)


def ip(port):
    return str(port.addresses[0].ip)


def with_ports(pod, *ports):
    return replace(pod, vifs=tuple(Vif.on(port, f"eth{number}") for number, port in enumerate(ports)))


class Sandbox:
    def __init__(self, rig, pod):
        self._rig = rig
        self.namespace = rig.namespaces.new()
        self.id = uuid.uuid4().hex
        uid = pod.config_hash or pod.uid
        self.variables = cni.sandbox_variables(self.id, self.namespace.path, pod.namespace, pod.name, uid, _PLUGINS)

    def call(self, command, config=None, **variables):
        return self._rig.cni(command, config, **self.variables | variables)

    def add_in_background(self):
        """Return the ADD's future, once the daemon has made it wait."""
        waiting = self._rig.waiting_adds()
        future = self._rig.background.submit(self.call, "ADD")
        until(lambda: future.done() or set(self._rig.waiting_adds()) - set(waiting))
        assert not future.done(), future.result()
        return future


class Rig:
    def __init__(self, folder, namespaces):
        self.namespaces = namespaces
        self.run_dir, self.bin_dir, self.conf_dir = folder / "run", folder / "bin", folder / "net.d"
        self.settings = Settings(
            cni_daemon=CniDaemon(
                run_dir=str(self.run_dir),
                ovsdb_connection=f"unix:{folder}/ovs/db.sock",
                cni_bin_dir=str(self.bin_dir),
                cni_conf_dir=str(self.conf_dir),
                vif_annotation_timeout=30,
            )
        )
        self.spec = Spec()
        self.pods = {}  # as the watch shows them
        self.api_pods = {}  # as a look-up does, by namespace and name
        self.offers = {}
        self.address_sets = {}
        self.policies = Policies(self)
        self.background = ThreadPoolExecutor(64)
        self.node = None

    def start(self, enforcing=True, hears_of_policies=True, **options):
        self.settings = replace(self.settings, cni_daemon=replace(self.settings.cni_daemon, **options))
        self.metrics = CollectorRegistry()
        self.node = Agent(
            self.settings, self, lambda: True, lambda: True, self.policies if enforcing else None, lambda: None
        )
        self._server = Server([self.node.listen(self.metrics)])
        self.policies.connect(self.node.enforcer)
        self.node.start()
        self._server.start()
        for pod in self.pods.values():
            self.node.pod_changed(None, pod)
        self.policies.listed = hears_of_policies
        for address_set in self.address_sets.values():
            self.node.address_set_changed(address_set)
        if self.spec:
            self.node.inventory_changed(self.spec)

    def stop(self):
        if self.node:
            self.node.refuse_requests()
            self._server.stop()
            self.node.stop()
            self.node = None

    def restart(self, **options):
        self.stop()
        self.start(**options)

    def fetch(self, namespace, name):
        return self.api_pods.get((namespace, name))

    def solicit(self, name, offer):
        self.offers[name.name] = offer

    def waiting_adds(self):
        return [waiter for waiter in list(self.node._state._waiters) if waiter.topics]

    def write(self, **changes):
        self.spec = replace(self.spec or Spec(), **changes)
        if self.node:
            self.node.inventory_changed(self.spec)

    def tell(self, name, *ranges):
        self.address_sets[name] = AddressSet(name, "1", tuple(map(ip_network, ranges)))
        self.node.address_set_changed(self.address_sets[name])

    def list(self, *ports, release=None, direct=False):
        pool = replace(POOL, direct=direct)
        self.write(ports={**self.spec.ports, **{port.id: Entry(port, pool, release) for port in ports}})

    def unlist(self, port):
        self.write(ports={key: entry for key, entry in self.spec.ports.items() if key != port.id})

    def parked(self):
        return self.metrics.get_sample_value("kuryr_parked_ports")

    def park(self, *ports, direct=False):
        expected = self.parked() + len(ports)
        self.list(*ports, direct=direct)
        until(lambda: self.parked() >= expected, timeout=120)

    def status(self):
        return self.node.status()

    def release(self, port):
        """Return the status that confirms the port free."""
        token = uuid.uuid4().hex
        self.list(port, release=token, direct=self._is_direct(port))
        until(lambda: self.status().free.get(port.id) == token)
        return self.status()

    def recycle(self, port):
        self.release(port)
        self.list(port, direct=self._is_direct(port))

    def _is_direct(self, port):
        return port.id in self.spec.ports and self.spec.ports[port.id].pool.direct

    def show(self, pod):
        old, self.pods[pod.key] = self.pods.get(pod.key), pod
        self.api_pods[pod.namespace, pod.name] = pod
        if self.node:
            self.node.pod_changed(old, pod)
        self.policies.resolve()
        return pod

    def forget(self, pod):
        self.api_pods.pop((pod.namespace, pod.name), None)
        old = self.pods.pop(pod.key)
        if self.node:
            self.node.pod_changed(old, None)
        self.policies.resolve()

    def new_pod(self, *ports, **fields):
        uid = str(uuid.uuid4())
        pod = Pod(**{"namespace": "default", "name": f"pod-{uid[:8]}", "uid": uid, "node": "node"} | fields)
        return self.show(with_ports(pod, *ports))

    def sandbox(self, pod):
        return Sandbox(self, pod)

    def run_pod(self, *ports, **fields):
        """Start a pod on the ports, or on a new one. The sandbox has its `pod`, main `port` and ADD's `result`."""
        ports = ports or [new_port()]
        for position, port in enumerate(ports):
            if port.id not in self.spec.ports:
                self.list(port, direct=position > 0)
        pod = self.new_pod(*ports, **fields)
        sandbox = self.sandbox(pod)
        sandbox.pod, sandbox.port, sandbox.result = pod, ports[0], sandbox.call("ADD")
        return sandbox

    def end_pod(self, sandbox):
        sandbox.call("DEL")
        sandbox.namespace.delete()
        self.forget(sandbox.pod)

    def cni(self, command, config=None, **variables):
        socket = socket_path(self.settings.cni_daemon)
        own = {"cniVersion": "1.1.0", "name": "kuryr", "type": "kuryr-cni", "daemon_socket": socket}
        return cni.Plugin([sys.executable, "-IS", SHIM], own, timeout=90).call(command, variables, config)
