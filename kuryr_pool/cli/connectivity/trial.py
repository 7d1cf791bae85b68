"""One trial: servers on the chosen nodes, and then on each a client that calls them."""

import contextlib
import itertools
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from ipaddress import ip_address

from kuryr_pool.cli.connectivity import outcome
from kuryr_pool.cli.connectivity.causes import Causes, is_about_the_image, of_other_family
from kuryr_pool.cli.connectivity.outcome import FAILS, PASSES, Outcome
from kuryr_pool.cli.connectivity.place import POLL, Place
from kuryr_pool.cli.connectivity.workloads import (
    CLIENT,
    GUARDED,
    LARGE_FILE,
    PORT,
    SERVER,
    Call,
    Workloads,
    url,
    verdicts,
)
from kuryr_pool.cli.errors import CommandError, UsageError
from kuryr_pool.cli.session import Session
from kuryr_pool.kube import paths
from kuryr_pool.management.protocol import some_of
from kuryr_pool.management.results import UNCHECKED, ClusterStatus
from kuryr_pool.model.cluster import Node, Pod, is_ready
from kuryr_pool.model.reading import Json

_USUAL_NODES, _MOST_NODES = 5, 100
_FOR_PROBES, _FOR_CLIENTS = 0.25, 1.5  # times what a pod may take to start
_CLUSTER_DNS = "svc/kube-system/kube-dns:53/udp"


@dataclass(frozen=True)
class _Site:
    """A node whose server and guarded pod have started."""

    number: int
    node: Node
    server: Pod
    guarded: Pod
    service: Json  # of the cluster's first family, as that of DNS is
    own_service: Json  # with an address of the pods' family too, if the cluster has it

    def has_family_of(self, address: str) -> bool:
        return ip_address(address).version in {one.version for one in self.server.addresses}


@dataclass(frozen=True)
class _Check:
    name: str
    target: str  # a node
    call: Call
    way: str | None = None  # as `reach` takes its end
    service: str | None = None  # the address of the one that it needs


class Trial:
    """Its methods raise KubeError or CommandError."""

    def __init__(self, session: Session, image: str, nodes: Sequence[str], starts_within: float) -> None:
        self._patience = starts_within
        self._kube = session.kube
        self._causes = Causes(session)
        self._status = self._causes.ask("status", ClusterStatus)
        self._workloads = Workloads(secrets.token_hex(3), image)
        self.nodes = self._choose(nodes)

    @contextlib.contextmanager
    def set_up(self, namespace: str | None) -> Iterator[None]:
        workloads = self._workloads
        self._place = place = Place(self._kube, workloads.trial, namespace)
        with place.entered():
            place.create(place.policies, workloads.policy())
            self._services = [place.create(place.services, workloads.service(at)) for at in range(len(self.nodes))]
            for (number, node), role in itertools.product(enumerate(self.nodes), (SERVER, GUARDED)):
                place.create(place.pods, workloads.server(role, number, node.name))
            yield

    def run(self) -> Iterator[Outcome]:
        sites: list[_Site] = []
        yield from self._start(sites)
        sites.sort(key=lambda site: site.number)
        api = self._kube.request("GET", paths.service("default", "kubernetes"))["spec"]
        checks = {}
        for at, site in enumerate(sites):
            following = sites[(at + 1) % len(sites)]
            checks[site.number] = planned = list(self._checks(site, following, api))
            client = self._workloads.client(site.number, site.node.name, [one.call for one in planned])
            self._place.create(self._place.pods, client)
        for number, (client,) in self._awaiting(checks, (CLIENT,), _has_ended, self._patience * _FOR_CLIENTS):
            yield from self._judge(next(site for site in sites if site.number == number), checks[number], client)

    def _choose(self, names: Sequence[str]) -> list[Node]:
        nodes = {node.name: node for node in map(Node.from_json, self._kube.items(paths.NODES))}
        if unknown := [name for name in names if name not in nodes]:
            raise UsageError(f"There is no node {some_of(unknown)}; the nodes are {some_of(sorted(nodes)) or 'none'}")
        if len(names) > _MOST_NODES:
            raise UsageError(f"Name at most {_MOST_NODES} nodes")
        if names:
            return [nodes[name] for name in dict.fromkeys(names)]
        drivers = {one.node: one.driver for one in self._status.nodes if one.daemon_answered} if self._status else {}
        by_driver: dict[str | None, list[Node]] = {}
        for name in sorted(nodes.keys() & drivers.keys() or nodes, key=lambda name: (not nodes[name].ready, name)):
            by_driver.setdefault(drivers.get(name), []).append(nodes[name])
        if not by_driver:
            raise CommandError("The cluster has no node")
        in_turns = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*by_driver.values())))
        return sorted(itertools.islice(in_turns, _USUAL_NODES), key=lambda node: node.name)

    def _awaiting(
        self, numbers: Iterable[int], roles: Sequence[str], is_done: Callable[[Json], bool], patience: float
    ) -> Iterator[tuple[int, list[Json]]]:
        """Yield each node's pods as soon as they are done, or have had their time."""
        waiting, deadline = list(numbers), time.monotonic() + patience
        while waiting:
            late, pods = time.monotonic() > deadline, self._place.own(self._place.pods)
            for number in list(waiting):
                own = [pods.get(self._workloads.name(role, number)) for role in roles]
                if not all(own):
                    raise CommandError(f"Someone has deleted a pod of this trial on {self.nodes[number].name}")
                if late or all(map(is_done, filter(None, own))):
                    waiting.remove(number)
                    yield number, list(filter(None, own))
            time.sleep(POLL if waiting else 0)

    def _start(self, sites: list[_Site]) -> Iterator[Outcome]:
        for number, pods in self._awaiting(range(len(self.nodes)), (SERVER, GUARDED), _has_begun, self._patience):
            node, (server, guarded) = self.nodes[number], map(Pod.from_json, pods)
            if stuck := next((one for one in pods if not _runs_on_its_port(one)), None):
                yield Outcome(outcome.START, node.name, node.name, FAILS, self._why_stuck(stuck))
            else:
                yield Outcome(outcome.START, node.name, node.name, PASSES)
                site = _Site(number, node, server, guarded, self._services[number], self._services[number])
                if not site.has_family_of(site.service["spec"]["clusterIP"]):
                    dual = self._place.create(self._place.services, self._workloads.service(number, dual_stack=True))
                    site = replace(site, own_service=dual)
                sites.append(site)
        # A policy must let probes through too.
        patience = self._patience * _FOR_PROBES
        for number, pods in self._awaiting((one.number for one in sites), (SERVER, GUARDED), _is_ready, patience):
            name = self.nodes[number].name
            cause = None if all(map(_is_ready, pods)) else self._causes.of_call(outcome.PROBE, name, name, None, ())
            yield Outcome(outcome.PROBE, name, name, FAILS if cause else PASSES, cause)

    def _why_stuck(self, document: Json) -> str:
        pod = Pod.from_json(document)
        return self._causes.of_start(str(pod), document, self._place.last_warning(pod.name))

    def _checks(self, site: _Site, other: _Site, api: Json) -> Iterator[_Check]:
        here, there, first = site.node.name, other.node.name, other.service["spec"]["clusterIP"]
        service = next(filter(site.has_family_of, other.own_service["spec"]["clusterIPs"]), first)
        ends = [(outcome.ON_ONE_NODE, site)] + ([(outcome.ACROSS_NODES, other)] if other is not site else [])
        for name, end in ends:
            for address in end.server.addresses:
                yield _Check(name, end.node.name, Call(url(address)), f"[{address}]:{PORT}")
        yield _Check(outcome.FULL_SIZE, there, Call(url(other.server.addresses[0], path=LARGE_FILE)))
        yield _Check(outcome.SERVICE, there, Call(url(service)), f"[{service}]:{PORT}", service)
        yield _Check(outcome.DNS, "-", Call(url(other.service["metadata"]["name"]), text=first), _CLUSTER_DNS, first)
        # It refuses plain HTTP.
        call = Call(url(api["clusterIP"], api["ports"][0]["port"]), text="HTTP/1.")
        yield _Check(outcome.API, "-", call, "svc/default/kubernetes:443", api["clusterIP"])
        # The other node hands the call back to this one's server, through its gateway port.
        node_port = site.own_service["spec"]["ports"][0]["nodePort"]
        for address in (one for one in other.node.own_addresses if (":" in service) == (one.version == 6)):
            yield _Check(outcome.NODE_PORT, there, Call(url(address, node_port)), f"[{address}]:{node_port}")
        yield _Check(outcome.DENY_POLICY, here, Call(url(site.guarded.addresses[0]), patience=0))

    def _judge(self, site: _Site, checks: list[_Check], client: Json) -> Iterator[Outcome]:
        here, failed = site.node.name, set[str]()
        states = _states(client)
        said = verdicts(states[0].get("terminated", {}).get("message", "")) if states else {}
        if said.keys() != set(range(len(checks))):
            yield Outcome(outcome.START, here, here, FAILS, f"The client did not report. {self._why_stuck(client)}")
            return
        for position, check in enumerate(checks):
            got_through, complaint = said[position]
            if reason := self._why_it_says_nothing(check, here, got_through, failed):
                yield Outcome(check.name, here, check.target, UNCHECKED, reason)
            elif got_through != (check.name == outcome.DENY_POLICY):
                yield Outcome(check.name, here, check.target, PASSES)
            else:
                way = (str(site.guarded), check.way) if check.way else None  # The client has ended.
                if check.service and not site.has_family_of(check.service):
                    cause = of_other_family(ip_address(check.service).version)
                else:
                    cause = self._causes.of_call(check.name, here, check.target, way, failed)
                yield Outcome(check.name, here, check.target, FAILS, f"{cause} ({complaint})" if complaint else cause)
                failed.add(check.name)

    def _why_it_says_nothing(self, check: _Check, here: str, got_through: bool, failed: set[str]) -> str | None:
        status = self._status
        if check.name == outcome.DENY_POLICY and got_through and status and not status.network_policy:
            return "[network_policy] enabled is off, and nothing else enforces it"
        if check.name == outcome.DENY_POLICY and not got_through and outcome.ON_ONE_NODE in failed:
            return "The call would have failed without the policy too"
        if (
            check.name == outcome.NODE_PORT
            and not got_through
            and status
            and not status.gateways
            and check.target != here
        ):
            return "[services] enabled is off, so a node reaches only its own pods"
        return None


def _states(pod: Json) -> list[Json]:
    return [one["state"] for one in pod.get("status", {}).get("containerStatuses", ())]


def _has_ended(pod: Json) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed") or any(map(is_about_the_image, _states(pod)))


def _has_begun(pod: Json) -> bool:
    return pod["status"].get("phase") == "Running" or _has_ended(pod)


def _is_ready(pod: Json) -> bool:
    return is_ready(pod["status"])


def _runs_on_its_port(document: Json) -> bool:
    pod = Pod.from_json(document)
    return (
        document["status"].get("phase") == "Running" and bool(pod.vifs and pod.addresses) and not pod.runs_off_its_port
    )
