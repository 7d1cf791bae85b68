"""The address plan. None of it is routed on the machine itself."""

from typing import TypeVar

from . import paths

T = TypeVar("T")

CONTROL, CONTROL6 = "172.30.0.1", "fd30::1"
POD_CIDR, POD_CIDR6 = "10.10.0.0/20", "fd10:10::/64"
POD_GATEWAY6 = "fd10:10::1"
SERVICE_CIDR, SERVICE_CIDR6 = "10.96.0.0/16", "fd10:96::/112"
API_SERVICE, DNS_SERVICE = "10.96.0.1", "10.96.0.10"
API_SERVICE6, DNS_SERVICE6 = "fd10:96::1", "fd10:96::a"
NAMESPACE_POOL_CIDR = "10.12.0.0/16"
VM_CIDR, VM_GATEWAY = "10.20.0.0/24", "10.20.0.1"
EXTERNAL_CIDR, CONTROL_EXTERNAL = "203.0.113.0/24", "203.0.113.1"
PHYSICAL_NETWORK = "external"
TENANT_MTU = 1442

KEYSTONE_URL = f"http://{CONTROL}:5000/v3"
NEUTRON_URL = f"http://{CONTROL}:9696"
KUBERNETES_URL, KUBERNETES_URL6 = f"https://{CONTROL}:6443", f"https://[{CONTROL6}]:6443"
OVN_NORTH, OVN_SOUTH = f"tcp:{CONTROL}:6641", f"tcp:{CONTROL}:6642"

MOST_HOSTS_OF_A_KIND = 9


def of_cluster(ipv4: T, ipv6: T) -> list[T]:
    """Those of the families that Kubernetes has, its first one first. Not in State, which a release's lab must read."""
    return [ipv6] if paths.IPV6_ONLY.exists() else [ipv4, ipv6]


def _number(host: str) -> int:
    """node1 is 11 on every network, and vm1 is 21."""
    return (20 if host.startswith("vm") else 10) + int(host[-1])


def management(host: str) -> str:
    return f"172.30.0.{_number(host)}"


def management6(host: str) -> str:
    return f"fd30::{_number(host)}"


def tunnel(node: str) -> str:
    return f"172.31.0.{_number(node)}"


def tunnel_mac(node: str) -> str:
    return f"02:00:00:00:31:{_number(node)}"


def trunk_parent(vm: str) -> str:
    return f"10.20.0.{_number(vm)}"


def trunk_parent_mac(vm: str) -> str:
    return f"fa:16:3e:00:00:{_number(vm)}"
