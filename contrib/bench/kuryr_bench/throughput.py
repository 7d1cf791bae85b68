"""TCP between two pods, against two plain veths with Neutron ports on the same switch."""

import json
import subprocess
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from kuryr_lab import addresses, backends, switch
from kuryr_lab.chaos.looking import sandboxes
from kuryr_lab.pods import pod_spec
from kuryr_lab.tasks import run, wait_for

from .rig import QUICK_RETURN, Rig

_SECONDS = 1


class _End(NamedTuple):
    netns: Path
    address: str


def measure(rig: Rig, rounds: int) -> dict[str, list[float]]:
    """Megabits a second, in each round."""
    rig.empty_pools()  # a switch in user space is slowed by every port that it has
    rig.use_product(QUICK_RETURN)
    rig.use_kubelet(True)
    with ExitStack() as cleanup:
        cleanup.callback(rig.clear)
        pairs = {"pods": _pods(rig), "veths": [_plain_veth(rig, f"plain{number}", cleanup) for number in (1, 2)]}
        results: dict[str, list[float]] = {name: [] for name in pairs}
        for number in range(rounds + 1):
            for name in sorted(pairs, reverse=bool(number % 2)):
                results[name].append(_transfer(*pairs[name]))
    return {name: rates[1:] for name, rates in results.items()}  # in the first round, Neutron is still at work


def _pods(rig: Rig) -> list[_End]:
    names = ("client", "server")
    for name in names:
        rig.namespace.create_pod(name, pod_spec(rig.host.name))
    wait_for("two pods", lambda: all(pod["status"]["phase"] == "Running" for pod in rig.namespace.read_pods()))
    return [_End(one.netns, one.address) for one in sandboxes([rig.host.name]) if one.pod in names]


def _plain_veth(rig: Rig, name: str, cleanup: ExitStack) -> _End:
    host, (port,) = rig.host, rig.make_ports(1)
    cleanup.callback(rig.neutron.delete, f"/ports/{port['id']}")
    host.ip(f"netns add {name}")
    cleanup.callback(host.ip, f"netns delete {name}")
    mtu, address = f"mtu {addresses.TENANT_MTU}", port["fixed_ips"][0]["ip_address"]
    host.ip(f"link add {name} {mtu} up type veth peer name eth0 {mtu} address {port['mac_address']} netns {name}")
    host.run("sysctl", "-w", f"net.ipv4.conf.{name}.rp_filter=1", f"net.ipv6.conf.{name}.disable_ipv6=1")
    prefix = addresses.POD_CIDR.partition("/")[2]
    host.run("ip", "-n", name, "-batch", "-", stdin=f"address add {address}/{prefix} dev eth0\nlink set eth0 up\n")
    host.run("nsenter", f"--net=/run/netns/{name}", "ethtool", "--offload", "eth0", "tx", "off")
    switch.plug(host, name, port["id"], port["mac_address"])
    cleanup.callback(host.run, "ovs-vsctl", "del-port", name)
    backends.in_use().wait_for_port(host, name, port["id"])
    return _End(Path(f"/proc/{host.pid}/root/run/netns/{name}"), address)


def _transfer(client: _End, server: _End) -> float:
    listen = ["nsenter", f"--net={server.netns}", "iperf3", "--server", "--one-off", "--forceflush"]
    with subprocess.Popen(listen, stdout=subprocess.PIPE, text=True) as listener:
        try:
            assert listener.stdout
            next(line for line in listener.stdout if "listening" in line)
            send = ["iperf3", "--json", f"--time={_SECONDS}", f"--client={server.address}"]
            report = json.loads(run(["nsenter", f"--net={client.netns}", *send], timeout=60).stdout)
        finally:
            listener.kill()
    return float(round(report["end"]["sum_received"]["bits_per_second"] / 1e6, 1))
