"""What the kernel, Kubernetes and Neutron say, each read without the product's help."""

import fcntl
import json
import socket
import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import HTTPException
from pathlib import Path
from typing import Any

from ..api import Api, ApiError
from ..hosts import Host, network_namespace

OUTAGE = (OSError, HTTPException, ApiError)
API_GROUP = "pool.kuryr.openstack.org"
_SIOCGIFADDR, _SIOCGIFHWADDR = 0x8915, 0x8927


@dataclass(frozen=True)
class Sandbox:
    """A network namespace that has a pod's process in it, and an address."""

    node: str
    inode: int
    pod: str
    mac: str
    address: str
    netns: Path = field(default=Path(), compare=False)


@dataclass(frozen=True)
class Pod:
    name: str
    namespace: str
    node: str
    phase: str
    ending: bool = False
    port: str | None = None
    wants_floating_ip: bool = False


@dataclass(frozen=True)
class Listed:
    """A port in a node's inventory."""

    node: str
    recycling: bool = False
    broken: bool = False


@dataclass(frozen=True)
class Claim:
    """One that has its port. It has the name of its pods."""

    name: str
    uid: str
    port: str
    address: str
    floating_ip: str | None = None
    wants_floating_ip: bool = False


@dataclass(frozen=True)
class Cluster:
    pods: list[Pod]
    listed: dict[str, Listed]
    ports: dict[str, Any]  # as Neutron gives them
    taps: dict[str, str]  # link: node
    claims: list[Claim] = field(default_factory=list)
    floating_ips: list[Any] = field(default_factory=list)  # as Neutron gives them


def sandboxes(nodes: Sequence[str]) -> list[Sandbox]:
    """Those seen twice, which therefore all existed at one instant between the two passes."""
    first, second = ({sandbox for node in nodes for sandbox in _sandboxes_on(node)} for _ in range(2))
    return list(first & second)


def cluster(kube: Api, neutron: Api, nodes: Sequence[str]) -> Cluster:
    """Raises one of OUTAGE."""
    ports = {port["id"]: port for port in neutron.get("/ports")["ports"]}
    listed = {}
    for inventory in kube.get(f"/apis/{API_GROUP}/v1/portinventories")["items"]:
        spec, broken = inventory["spec"], inventory.get("status", {}).get("broken", {})
        for entry in spec.get("ports", []) + ([spec["gateway"]] if "gateway" in spec else []):
            listed[entry["id"]] = Listed(inventory["metadata"]["name"], "release" in entry, entry["id"] in broken)
    pods = [_pod(document) for document in kube.get("/api/v1/pods")["items"]]
    taps = {link: node for node in nodes for link in _taps_on(node)}
    claims = [_claim(one, pods) for one in kube.get(f"/apis/{API_GROUP}/v1/portclaims")["items"] if _has_port(one)]
    return Cluster(pods, listed, ports, taps, claims, neutron.get("/floatingips")["floatingips"])


def _has_port(claim: Any) -> bool:
    return "portID" in claim.get("status", {})


def _claim(document: Any, pods: Sequence[Pod]) -> Claim:
    metadata, status = document["metadata"], document["status"]
    wants = any(pod.wants_floating_ip for pod in pods if pod.name == metadata["name"])
    return Claim(
        metadata["name"], metadata["uid"], status["portID"], status["addresses"][0], status.get("floatingIP"), wants
    )


def _pod(document: Any) -> Pod:
    metadata = document["metadata"]
    vifs = metadata.get("annotations", {}).get(f"{API_GROUP}/vifs")
    return Pod(
        metadata["name"],
        metadata["namespace"],
        document["spec"].get("nodeName", ""),
        document["status"]["phase"],
        ending="deletionTimestamp" in metadata,
        port=vifs and json.loads(vifs)["interfaces"][0]["portID"],
        wants_floating_ip=f"{API_GROUP}/floating-ip" in metadata.get("annotations", {}),
    )


def _sandboxes_on(node: str) -> list[Sandbox]:
    host = Host(node)
    seen, found = {host.netns.stat().st_ino}, []
    for process in Path(f"/proc/{host.pid}/root/proc").glob("[0-9]*"):
        with suppress(OSError):  # the process or its link has just gone
            netns = process / "ns/net"
            if (inode := netns.stat().st_ino) in seen:
                continue
            variables = (process / "environ").read_text().split("\0")
            if pod := next((one.partition("=")[2] for one in variables if one.startswith("HOSTNAME=")), None):
                seen.add(inode)
                found.append(Sandbox(node, inode, pod, *_eth0(netns), netns))
    return found


def _eth0(netns: Path) -> tuple[str, str]:
    request = struct.pack("40s", b"eth0")
    with network_namespace(netns), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as inside:
        mac, address = (fcntl.ioctl(inside, call, request) for call in (_SIOCGIFHWADDR, _SIOCGIFADDR))
    return mac[18:24].hex(":"), socket.inet_ntoa(address[20:24])


def _taps_on(node: str) -> list[str]:
    links = Path(f"/proc/{Host(node).pid}/root/sys/class/net")
    return [link.name for link in links.glob("tap*")]
