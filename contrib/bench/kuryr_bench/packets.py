"""Small packets through a full node's rules and filter, against a node with one pod.

The switch in user space would hide the difference, so the port's veth ends in a namespace. The node's side is the
daemon's own code.
"""

import json
import subprocess
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from ipaddress import ip_network
from pathlib import Path

from kuryr_lab.tasks import run

from kuryr_pool.config.daemon import CniDaemon
from kuryr_pool.daemon.guard.routed import port_link
from kuryr_pool.daemon.kernel import links, netns
from kuryr_pool.daemon.kernel.children import Parent
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.daemon.links.numbering import Numbering
from kuryr_pool.daemon.links.plan import LowerLink, PodInterface
from kuryr_pool.daemon.links.port_links import PortLinks
from kuryr_pool.daemon.links.routed import RoutedLinks
from kuryr_pool.daemon.setup.packet_filter import PacketFilter
from kuryr_pool.daemon.state.shared import SharedState
from kuryr_pool.model.inventory import Entry, Spec
from kuryr_pool.model.port import Address, BridgePlug, PoolKey, Port, Profile, Subnet

_CIDR = ip_network("10.10.0.0/20")
_SUBNET = Subnet("subnet", "network", _CIDR, _CIDR[1])
FAR_ADDRESS = str(_CIDR[1])
_POOL = PoolKey("node", "", Profile("", (), ()))
_MTU, _SECONDS = 1500, 1
DIRECTIONS = {"from the pod": (), "to the pod": ("--reverse",)}


@dataclass(frozen=True)
class Node:
    path: Path
    port_ids: list[str]
    # The namespaces of its last pod, whose rule stands last, and of that port's far end.
    pod: Path
    far: Path
    packet_filter: PacketFilter  # its guard's table lasts as long as it does


@contextmanager
def namespaces() -> Iterator[Callable[[], Path]]:
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))

        def namespace() -> Path:
            netns.create(path := folder / uuid.uuid4().hex)
            cleanup.callback(netns.remove, path)
            return path

        yield namespace


def measure(pods: int, rounds: int) -> dict[str, object]:
    """Thousands of packets a second that were sent, each of which the kernel takes to its end, in each round."""
    with namespaces() as namespace:
        nodes = {"one": make_node(1, namespace), "full": make_node(pods, namespace)}
        rates: dict[str, dict[str, list[float]]] = {way: {name: [] for name in nodes} for way in DIRECTIONS}
        for number in range(rounds):
            for way, options in DIRECTIONS.items():
                for name in sorted(nodes, reverse=bool(number % 2)):
                    rates[way][name].append(_rate(nodes[name].pod, nodes[name].far, options))
    return {"pods": pods, "rates": rates}


def make_node(pods: int, namespace: Callable[[], Path]) -> Node:
    numbering, state = Numbering.of(CniDaemon()), SharedState()
    ports = [_port(number) for number in range(pods)]
    ports.sort(key=lambda port: numbering.mark(port.id))
    state.ports.apply(Spec({port.id: Entry(port, _POOL) for port in ports}))
    port_links, routed, node, far = PortLinks(numbering), RoutedLinks(), namespace(), namespace()
    with netns.entered(node), Netlink() as netlink, netns.opened(far) as descriptor:
        packet_filter = PacketFilter(state, numbering, lambda: True, str)
        packet_filter.ensure()
        for number, port in enumerate(ports):
            name, index = port_link(port.id), port_links.index_for(netlink, port.id)
            netlink.change(links.create_veth(name, f"tap{number}", _MTU, index, port.mac, net_ns_fd=descriptor))
            port_links.set_up(netlink, port, links.require(netlink, name))
            pod, lower = namespace(), LowerLink(Parent(None, index), _MTU, routed=True)
            routed.connect(routed.plan(PodInterface(port, lower, "eth0")), str(pod))
    inside = f"address add {FAR_ADDRESS}/{_CIDR.prefixlen} dev tap{pods - 1}\nlink set tap{pods - 1} up\n"
    run(["nsenter", f"--net={far}", "ip", "-batch", "-"], stdin=inside)
    return Node(node, [port.id for port in ports], pod, far, packet_filter)


def _port(number: int) -> Port:
    port_id, mac = str(uuid.uuid5(uuid.NAMESPACE_OID, str(number))), "fa:16:3e:00:" + number.to_bytes(2).hex(":")
    return Port(port_id, mac, (Address(_CIDR[number + 2], _SUBNET),), BridgePlug(""))


def _rate(pod: Path, far: Path, options: tuple[str, ...]) -> float:
    listen = ["nsenter", f"--net={far}", "iperf3", "--server", "--one-off", "--forceflush"]
    with subprocess.Popen(listen, stdout=subprocess.PIPE, text=True) as listener:
        try:
            assert listener.stdout
            next(line for line in listener.stdout if "listening" in line)
            send = ["iperf3", "--json", "--udp", "--bitrate=0", "--length=64", f"--time={_SECONDS}", *options]
            report = json.loads(run(["nsenter", f"--net={pod}", *send, f"--client={FAR_ADDRESS}"], timeout=60).stdout)
        finally:
            listener.kill()
    total = report["end"]["sum"]
    return float(round(total["packets"] / total["seconds"] / 1000, 1))
