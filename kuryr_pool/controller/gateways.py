"""Keep one gateway port on each node."""

import logging
import threading
from collections.abc import Mapping

from kuryr_pool.controller.ranges import Ranges
from kuryr_pool.model.inventory import Gateway
from kuryr_pool.model.port import NESTED, Port, Profile, VlanPlug
from kuryr_pool.model.reading import Json
from kuryr_pool.model.trouble import TroubleError
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.ports import GATEWAY_OWNER, GATEWAY_PREFIX, NeutronPort
from kuryr_pool.pools.book import Book
from kuryr_pool.pools.dependencies import Dependencies
from kuryr_pool.pools.proofs import LeftBehind, Recorded
from kuryr_pool.pools.scarcity import Scarcity, is_shortage
from kuryr_pool.pools.survey import locate

LOG = logging.getLogger(__name__)


class Gateways:
    def __init__(self, deps: Dependencies, scarcity: Scarcity, default: Profile, ranges: Ranges) -> None:
        self._deps = deps
        self._scarcity = scarcity
        self._default = default
        self._ranges = ranges
        self._profile: Profile | None = None
        self._profile_lock = threading.Lock()
        self.queue = deps.queue("gateway", self._reconcile, deps.share_of_calls(1 / 4))

    def plan(self, book: Book) -> None:
        policy = book.policy
        if self._profile and self._ranges.learn(book.status.node_ranges):
            self._deps.ledger.replan_all()
        if not policy.services or book.gone or (policy.draining and not book.bookings):
            if book.gateway and book.gone and not book.removed:
                if not (book.bookings or book.records):
                    book.lose(book.gateway.port.id)  # the audit deletes it once Neutron shows it unused
            elif book.gateway and not policy.settings.halt_deletes:
                book.retire(book.gateway.port.id)
        elif self._wanted(book) and not (book.gateway and self._fits(book.gateway, book.driver)):
            self.queue.add(book.node)

    def inspect(self, ports: Mapping[str, NeutronPort]) -> None:
        """Queue each node whose gateway someone has changed."""
        if not any(port.is_gateway for port in ports.values()) or not self._deps.ledger.policy.services:
            return
        if self._profile:
            self._read_service_ranges()
        profile = self._gateway_profile()
        for book in self._deps.ledger.books():
            port = ports.get(book.gateway.port.id) if book.gateway else None
            if port and self._wanted(book) and self._repairs(port, book.node, profile):
                self.queue.add(book.node)

    def differences(self, book: Book, port: NeutronPort) -> tuple[str, ...]:
        """Name the fields in which a node's gateway is not as it should be."""
        if not (self._profile and self._wanted(book) and book.gateway and book.gateway.port.id == port.id):
            return ()
        differs = {
            "fixed_ips": port.profile.subnets != self._profile.subnets,
            "security_groups": port.profile.security_groups != self._profile.security_groups,
            "name": port.name != _name(book.node),
            "allowed_address_pairs": port.address_pairs != frozenset(self._ranges.through_gateway),
            "port_security_enabled": not port.port_security,
            "admin_state_up": not port.enabled,
        }
        return tuple(field for field, wrong in differs.items() if wrong)

    def forget_group(self) -> None:
        with self._profile_lock:
            self._profile = None

    def _wanted(self, book: Book) -> bool:
        # Only a node with a daemon has a use for one.
        policy = book.policy
        return (
            book.answered
            and policy.services
            and not policy.draining
            and bool(book.driver)
            and self._deps.ledger.surveyed
        )

    def _fits(self, gateway: Gateway, driver: str | None) -> bool:
        port = gateway.port
        return (
            isinstance(port.plug, VlanPlug) == (driver == NESTED)
            and {address.subnet.id for address in port.addresses} == set(self._default.subnets)
            and gateway == self._ranges.around(port)
        )

    def _reconcile(self, node: str) -> None:
        deps = self._deps
        with deps.ledger.open(node, replan=False) as book:
            if not (book.driver and self._wanted(book)):
                return
            driver, known = book.driver, book.gateway.port if book.gateway else None
        try:
            port = self._provide(node, driver, known)
        except TroubleError as error:
            trouble = TroubleError(error.reason, f"Node {node} has no gateway port for Services: {error}")
            if known is None:
                self._report(node, trouble)
            if error.reason == "TrunkNotFound":
                deps.forget_trunk(node)
            if isinstance(error, NeutronError) and is_shortage(error):
                self._scarcity.relieve(self._default, error, 1)
            raise
        with deps.ledger.open(node) as book:
            if port and port.id not in book.retired:
                book.gateway = self._ranges.around(port)
                book.trouble = None if book.driver else book.trouble

    def _provide(self, node: str, driver_name: str, known: Port | None) -> Port | None:
        """Return the node's gateway, or None after retiring one that cannot serve."""
        deps, driver, profile = self._deps, self._deps.vifs[driver_name], self._gateway_profile()
        network_id = deps.cloud.subnets.get(profile.subnets)[0].network_id
        trunk = deps.trunk_of(node, driver_name)
        # Looking first finds the one that a crash or a lost answer left behind.
        found = deps.cloud.ports.find(known.id) if known else self._left_behind(node)
        if known and (found is None or deps.cloud.ports.is_anothers(found)):
            with deps.ledger.open(node) as book:
                book.lose(known.id)
            return None
        if found is None:
            driver.room(trunk, 1)  # a port that cannot be attached would be left over
            fields = {**self._settings(node), "device_owner": GATEWAY_OWNER, **driver.create_fields(node)}
            (found,) = deps.cloud.ports.create(profile, network_id, 1, fields)
            LOG.info("Made gateway port %s for node %s", found.id, node)
        if found.network_id != network_id or (known and isinstance(known.plug, VlanPlug) != (trunk is not None)):
            self._retire(node, found)
            return None
        if repairs := self._repairs(found, node, profile):
            proof = (
                Recorded(deps, node, found.id, found) if known else LeftBehind(deps, node, found, self._node_of(found))
            )
            found = deps.cloud.ports.update(found.id, repairs, proof)
        if unasked := set(found.profile.subnets) - set(profile.subnets):
            raise TroubleError("PortBindingFailed", f"Neutron keeps port {found.id} on subnet {min(unasked)} too")
        plug = driver.attach(node, trunk, [found]).get(found.id)
        if plug is None:
            self._retire(node, found)
            raise TroubleError("PortBindingFailed", f"Neutron could not bind port {found.id} to the host name {node}")
        deps.cloud.ports.tag(found)
        return deps.cloud.subnets.describe(found, plug)

    def _left_behind(self, node: str) -> NeutronPort | None:
        ports = self._deps.cloud.ports.ours({"name": _name(node)})
        with self._deps.ledger.open(node, replan=False) as book:
            unknown = [port for port in ports if not book.knows(port.id)]
        return next(
            (one for one in unknown if not LeftBehind(self._deps, node, one, self._node_of(one)).objection()), None
        )

    def _node_of(self, port: NeutronPort) -> str | None:
        _, placement = locate(self._deps, [port]).get(port.id, (None, None))
        return placement.node if placement else None

    def _read_service_ranges(self) -> None:
        gateways = [book.gateway for book in self._deps.ledger.books() if book.gateway]
        self._ranges.read_service_ranges(cidr for gateway in gateways for cidr in gateway.service_ranges)

    def _retire(self, node: str, port: NeutronPort) -> None:
        with self._deps.ledger.open(node) as book:
            book.retire(port.id)

    def _report(self, name: str, trouble: TroubleError) -> None:
        with self._deps.ledger.open(name, replan=False) as book:
            book.trouble = trouble
            pods = [*book.bookings, *book.waiting]
        starting = [pod for pod in map(self._deps.pods.get, pods) if pod and not pod.addresses]
        for subject in filter(None, [self._deps.nodes.get(name), *starting]):
            self._deps.events.warn(subject, trouble)

    def _gateway_profile(self) -> Profile:
        """A gateway is in the pods' default groups. Where pods can have others, it needs one that admits them."""
        deps, default = self._deps, self._default
        with self._profile_lock:
            if self._profile is None:
                deps.cloud.check_project(default.project)
                groups = default.security_groups
                self._read_service_ranges()
                self._ranges.read_pod_ranges()
                for book in deps.ledger.books():
                    self._ranges.learn(book.status.node_ranges)
                if deps.settings.kubernetes.pod_security_groups_driver != "default":
                    groups += (deps.cloud.security_groups.admit_to_gateways(default.project, self._ranges.of_pods),)
                self._profile = Profile(default.project, groups, default.subnets)
            return self._profile

    def _settings(self, node: str) -> Json:
        # Replies come from these ranges, and port security would drop them.
        pairs = [{"ip_address": str(cidr)} for cidr in self._ranges.through_gateway]
        return {"name": _name(node), "allowed_address_pairs": pairs}

    def _repairs(self, port: NeutronPort, node: str, profile: Profile) -> Json:
        right = (profile, _name(node), frozenset(self._ranges.through_gateway), True, True)
        if right == (port.profile, port.name, port.address_pairs, port.port_security, port.enabled):
            return {}
        # Running pods route through its addresses, so those are kept.
        addresses = {subnet: {"ip_address": str(address)} for subnet, address in port.fixed_ips}
        return self._settings(node) | {
            "fixed_ips": [{"subnet_id": subnet, **addresses.get(subnet, {})} for subnet in profile.subnets],
            "security_groups": list(profile.security_groups),
            "port_security_enabled": True,
            "admin_state_up": True,
        }


def _name(node: str) -> str:
    return f"{GATEWAY_PREFIX}{node}"[:255]
