"""Connections between a test's namespaces, and what stands for kube-proxy and for a security group."""

import socket
from contextlib import ExitStack
from ipaddress import ip_network

from kuryr_pool.daemon.kernel import netns
from kuryr_pool.model.inventory import Gateway
from tests.node.machine import until
from tests.node.rig import SUBNET, SUBNET6, new_port

SERVICE, SERVICE6 = "10.96.0.1", "fd96::1"
NODE, OTHER_NODE, OUTSIDER = "172.30.0.11", "172.30.0.12", "172.30.0.1"


def addresses(holder):
    return [str(address.ip) for address in holder.port.addresses]


def new_gateway(**options):
    return Gateway(new_port(SUBNET, SUBNET6, **options), pod_ranges=(ip_network("10.128.0.0/14"),))


def serve(rig, gateway):
    rig.write(services=True, gateway=gateway)
    until(lambda: rig.node.obstacle() is None)
    return gateway


def translate(host, service, endpoint, masquerade=True):
    """As kube-proxy at its worst, which masquerades every client."""
    ip = "ip6" if ":" in service else "ip"
    table = f"table {ip} proxy_{service.replace('.', '_').replace(':', '_')}"
    source = f"ct original {ip} daddr {service} masquerade" * masquerade
    host.run("nft", "-f", "-", input=f"""
        {table}
        delete {table}
        {table} {{
            chain in {{ type nat hook prerouting priority -100; {ip} daddr {service} dnat to {endpoint}; }}
            chain out {{ type nat hook postrouting priority 100; {source}; }}
        }}
    """)  # fmt: skip


def forbid(ovs, source, destination):
    ovs.tool("ovs-ofctl", "add-flow", "br-int", f"priority=9,ip,nw_src={source},nw_dst={destination},actions=drop")
    ovs.tool("ovs-appctl", "revalidator/purge")


def source_seen(client, server, address, wait=10):
    """Connect over TCP, and return where the server saw the connection come from, or None if there was none."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with ExitStack() as stack:
        with netns.entered(server.path):
            listener = stack.enter_context(socket.create_server(("", 0), family=family))
        try:
            with netns.entered(client.path):
                stack.enter_context(socket.create_connection((address, listener.getsockname()[1]), wait))
            listener.settimeout(wait)  # A rule may come between the handshake's second packet and its third.
            connection, source = listener.accept()
        except OSError:
            return None
        connection.close()
    return source[0]


def is_cut_off(client, server, address):
    return source_seen(client, server, address, wait=0.5) is None


def our_rules(host):
    savers = (["nft", "list", "ruleset"], ["iptables-legacy-save"], ["ip6tables-legacy-save"])
    lines = [line for saver in savers for line in host.run(*saver).stdout.splitlines() if "kuryr" in line]
    added = (rule for family in "46" for rule in host.ip(f"-{family} rule") if 0 < rule["priority"] < 32766)
    return lines + [rule for rule in added if rule.get("protocol") == "kernel"]
