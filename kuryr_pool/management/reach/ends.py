"""From the words of a question to the two ends of each connection that it stands for."""

import re
from dataclasses import dataclass, replace

from kuryr_pool.kube import paths
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.protocol import OperationError
from kuryr_pool.model.addresses import IpAddress, addresses_among
from kuryr_pool.model.cluster import Node, Pod
from kuryr_pool.model.reading import Json
from kuryr_pool.policy.policies import PROTOCOLS
from kuryr_pool.policy.selectors import PortName

_NAME = r"[a-z0-9][-a-z0-9.]*"
_TARGET = re.compile(r"(?P<end>\[.+\]|[^\[\]]+):(?P<port>[-a-z0-9]{1,63})(?:/(?P<protocol>\w+))?", re.ASCII)
_MOST_ENDPOINTS = 100


@dataclass(frozen=True)
class End:
    """A pod, a node (which a host-network pod counts as), or else any address."""

    name: str
    addresses: tuple[IpAddress, ...]
    pod: Pod | None = None
    node: Node | None = None

    @property
    def node_name(self) -> str | None:
        return self.pod.node if self.pod else self.node.name if self.node else None


@dataclass(frozen=True)
class Target:
    end: End
    protocol: str
    port: int
    through_service: bool = False
    entry: tuple[End, int] | None = None  # the node that is called, and the NodePort or hostPort there


def find_end(leader: Leader, word: str) -> End:
    if addresses := addresses_among([word.removeprefix("[").removesuffix("]")]):
        return _at(leader, addresses[0])
    if not (match := re.fullmatch(rf"({_NAME})/({_NAME})", word)):
        raise OperationError(f"{word!r:.80} is not NAMESPACE/POD or an IP address")
    document = leader.kube.find(paths.pod(*match.groups()))
    if document is None:
        raise OperationError(f"There is no pod {word}")
    pod = Pod.from_json(document)
    if pod.host_network and (node := leader.node_cache.get(pod.node or "")):
        return End(f"{pod}, which counts as node {node.name}", node.own_addresses, node=node)
    addresses = addresses_among(one.partition("/")[0] for vif in pod.vifs[:1] for one in vif.addresses)
    if not (pod.needs_ports and (pod.addresses or addresses)):
        raise OperationError(f"Pod {pod} has no address: see kuryr-pool explain {pod}")
    return End(str(pod), pod.addresses or addresses, pod)


def find_targets(leader: Leader, word: str) -> list[Target]:
    """A Service gives one for each ready endpoint."""
    if not (match := _TARGET.fullmatch(word)) or (":" in match["end"] and not match["end"].startswith("[")):
        raise OperationError(f"{word!r:.80} is not TO:PORT[/PROTOCOL]; an IPv6 address goes in brackets")
    name, port, protocol = match["end"], match["port"], (match["protocol"] or "tcp").upper()
    if protocol not in PROTOCOLS:
        raise OperationError(f"The protocol must be {', '.join(PROTOCOLS[:-1])} or {PROTOCOLS[-1]}")
    if port.isdecimal() and not 0 < int(port) < 2**16:
        raise OperationError(f"The port must be from 1 to 65535, not {port}")
    if named := re.fullmatch(rf"(?:svc|service)/({_NAME})/({_NAME})", name):
        if (service := leader.kube.find(paths.service(*named.groups()))) is None:
            raise OperationError(f"There is no Service {named[1]}/{named[2]}")
        return _endpoints(leader, service, protocol, port)
    end = find_end(leader, name)
    if not end.pod and (behind := _behind(leader, end, protocol, port)) is not None:
        return behind
    numbers = [int(port)] if port.isdecimal() else PortName(protocol, port).numbers(end.pod.traits) if end.pod else []
    if not numbers:
        raise OperationError(f"{end.name} has no {protocol} port named {port}")
    return [Target(end, protocol, number) for number in numbers]


def _at(leader: Leader, address: IpAddress) -> End:
    for node_name, port_id in leader.find_ports(str(address)):
        node = leader.node(node_name)
        for pod in map(leader.pod_cache.get, node.ports[port_id].holders if node and port_id in node.ports else ()):
            if pod and pod.port_ids[:1] == (port_id,):
                return End(str(pod), (address,), pod)
    for one in leader.node_cache.values():
        if address in one.addresses:
            return End(f"node {one.name}", (address,), node=one)
    return End(str(address), (address,))


def _behind(leader: Leader, end: End, protocol: str, port: str) -> list[Target] | None:
    """Where kube-proxy or portmap would send the call, if they would."""
    for service in leader.kube.items(paths.SERVICES):
        spec, balancers = service["spec"], service.get("status", {}).get("loadBalancer", {}).get("ingress", ())
        own = [*spec.get("clusterIPs", ()), *spec.get("externalIPs", ()), *(one.get("ip", "") for one in balancers)]
        if end.addresses[0] in addresses_among(own) and not end.node:
            return _endpoints(leader, service, protocol, port)
        for one in spec.get("ports", ()) if end.node else ():
            if (one.get("protocol", "TCP"), str(one.get("nodePort"))) == (protocol, port):
                found = _endpoints(leader, service, protocol, str(one["port"]))
                anywhere = spec.get("externalTrafficPolicy") != "Local"
                return [
                    replace(to, entry=(end, int(port))) for to in found if anywhere or to.end.node_name == end.node_name
                ]
    return _behind_host_port(leader, end, protocol, port) if end.node else None


def _behind_host_port(leader: Leader, end: End, protocol: str, port: str) -> list[Target] | None:
    for pod in (one for one in leader.pod_cache.values() if one.node == end.node_name and one.uses_host_port):
        document = leader.kube.find(paths.pod(pod.namespace, pod.name)) if pod.needs_ports else None
        containers = document["spec"]["containers"] if document else ()
        for one in (one for container in containers for one in container.get("ports", ())):
            if (one.get("protocol", "TCP"), str(one.get("hostPort"))) == (protocol, port):
                return [Target(find_end(leader, str(pod)), protocol, one["containerPort"], True, (end, int(port)))]
    return None


def _endpoints(leader: Leader, service: Json, protocol: str, port: str) -> list[Target]:
    namespace, name = service["metadata"]["namespace"], service["metadata"]["name"]
    ports = [one for one in service["spec"].get("ports", ()) if one.get("protocol", "TCP") == protocol]
    chosen = next((one for one in ports if port in (str(one["port"]), one.get("name"))), None)
    if chosen is None:
        raise OperationError(f"Service {namespace}/{name} has no {protocol} port {port}")
    found: dict[IpAddress, int] = {}
    for piece in leader.kube.items(
        paths.endpoint_slices(namespace), {"labelSelector": f"kubernetes.io/service-name={name}"}
    ):
        numbers = [one["port"] for one in piece.get("ports") or () if one.get("name", "") == chosen.get("name", "")]
        ready = (one for one in piece.get("endpoints") or () if one.get("conditions", {}).get("ready") is not False)
        found |= {
            address: number for one in ready for address in addresses_among(one["addresses"][:1]) for number in numbers
        }
    if len(found) > _MOST_ENDPOINTS:
        raise OperationError(
            f"Service {namespace}/{name} has over {_MOST_ENDPOINTS} endpoints: ask about one of its pods"
        )
    return [Target(_at(leader, address), protocol, found[address], True) for address in sorted(found, key=str)]
