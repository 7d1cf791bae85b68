"""The links of routed ports in the node's namespace, each with its table and its rule."""

import errno
import logging
import threading
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Interface

from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.daemon.guard import routed as guard
from kuryr_pool.daemon.guard.veths import OUR_ALIAS
from kuryr_pool.daemon.kernel import addressing, links, netns, rules
from kuryr_pool.daemon.kernel.addressing import KernelRoute
from kuryr_pool.daemon.kernel.links import Link
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.daemon.kernel.rules import Rule
from kuryr_pool.daemon.links import settings
from kuryr_pool.daemon.links.numbering import Numbering
from kuryr_pool.daemon.links.plan import port_routes
from kuryr_pool.model.port import Port
from kuryr_pool.model.reading import ids_in

LOG = logging.getLogger(__name__)

_DONE_ALREADY = (errno.EEXIST, errno.ESRCH)


@dataclass(frozen=True, slots=True)
class _Routing:
    index: int
    routes: tuple[KernelRoute, ...]
    rules: tuple[Rule, ...]
    requests: bytes  # which make all of it, and change nothing that is there


class PortLinks:
    """The parking worker sets a port up and removes it. Any thread may repair."""

    def __init__(self, numbering: Numbering) -> None:
        self._numbering = numbering
        self._lock = threading.Lock()
        self._ports: dict[str, tuple[Port, _Routing]] = {}
        self._common: dict[int, bytes] = {}  # the requests for the common rules, by IP version
        self._others: list[Rule] = []  # the rules that are not ours
        self._may_have_stale = self._may_lack_some = True

    def is_set_up(self, port_id: str) -> bool:
        return port_id in self._ports

    def indexes(self) -> set[int]:
        with self._lock:
            return {routing.index for _, routing in self._ports.values()}

    def clashes(self) -> list[str]:
        """Name the rules of others that packets may jump over, or that use one of our tables."""
        ours, numbering = {self._numbering.table(index) for index in self.indexes()}, self._numbering
        named = (
            f"the routing rule of priority {rule.priority} is among ours: change [cni_daemon] first_rule_priority"
            if rule.priority in numbering.priorities
            else f"another's routing rule uses our table {rule.table}: change [cni_daemon] first_route_table"
            for rule in self._others
            if rule.priority in numbering.priorities or rule.table in ours
        )
        return sorted(set(named))

    def known_ports(self) -> set[str]:
        """The ids of the ports that have such a link."""
        with Netlink() as netlink:
            found = links.dump(netlink, containing=f"{OUR_ALIAS}:".encode(), skip=self.indexes())
        return {*self._ports, *(one for link in found if guard.is_port_link(link) for one in ids_in(link.alias or ""))}

    def index_for(self, netlink: Netlink, port_id: str) -> int:
        """The index that the port's new link is to have. One that was lost comes back as it was."""
        taken = links.indexes()
        if port_id in self._ports and (index := self._ports[port_id][1].index) not in taken:
            return index
        taken |= self.indexes()
        tables = {rule.table for rule in rules.dump(netlink, ours=False)}
        for index in guard.PORT_INDEXES:
            if index not in taken and self._numbering.table(index) not in tables:
                return index
        raise NodeError("no route table is free")

    def set_up(self, netlink: Netlink, port: Port, link: Link) -> None:
        """Make a link with the port's MAC address and one of our indexes carry the port's addresses."""
        versions = {address.ip.version for address in port.addresses}
        for name, value in settings.for_neighbours(port).items():
            netns.set_sysctl(name, value)
        if link.alias != (alias := f"{OUR_ALIAS}:{port.id}"):
            requests = links.set_alias(link.index, alias) + links.generate_no_ipv6_address(link.index)
            netlink.change(requests, tolerate=(errno.EAFNOSUPPORT,))
        with self._lock:
            known, routing = self._ports.get(port.id, (None, None))
            if not (known and routing and (known.addresses, routing.index) == (port.addresses, link.index)):
                self._may_have_stale |= routing is not None or link.up
                routing = self._routing(port, link.index)
            if not link.up or known is None:  # Never at a repair: the kernel tells all who listen, changed or not.
                netlink.change(links.set_ipv4(link.index, **settings.PORT_LINK))
            self._ports[port.id] = port, routing
            for version in versions - self._common.keys():
                common = b"".join(map(rules.add, self._numbering.common_rules(version)))
                netlink.change(common, tolerate=_DONE_ALREADY)
                self._common[version] = common
            netlink.change(routing.requests, tolerate=_DONE_ALREADY)

    def remove(self, port_id: str) -> None:
        """Raises UnprovenError while a pod is on the port."""
        with self._lock:
            had_link = links.exists(guard.port_link(port_id))
            if had_link or port_id in self._ports:
                guard.remove_port_link(port_id)
                self._may_have_stale |= port_id not in self._ports
            if known := self._ports.pop(port_id, None):
                with Netlink() as netlink:
                    guard.remove_rules(netlink, known[1].rules)

    def suspect(self) -> None:
        """Have the next repair look for what is ours and no longer wanted."""
        self._may_have_stale = True

    def repair(self, *, kernel_changed: bool) -> None:
        """Put back what was removed, but for a lost link, which is the parking worker's to make."""
        self._may_lack_some |= kernel_changed
        if not (self._may_lack_some or self._may_have_stale):
            return
        with Netlink() as netlink:
            self._others = rules.dump(netlink, ours=False)
            self._may_lack_some = not self._make_again(netlink)
            if self._may_have_stale:
                self._may_have_stale = False
                self._remove_stale(netlink)
                self._make_again(netlink)

    def erase(self) -> None:
        """Call once no port is known."""
        with self._lock, Netlink() as netlink:
            self._common.clear()
            guard.remove_rules(netlink, rules.dump(netlink, ours=True))

    def _make_again(self, netlink: Netlink) -> bool:
        """Return whether all is in place."""
        whole = True
        with self._lock:
            netlink.change(b"".join(self._common.values()), tolerate=_DONE_ALREADY)
            port_ids = list(self._ports)
        for port_id in port_ids:
            with self._lock:
                _, routing = self._ports.get(port_id, (None, None))
                if routing and links.index_of(guard.port_link(port_id)) == routing.index:
                    try:
                        netlink.change(routing.requests, tolerate=_DONE_ALREADY)
                    except OSError as error:
                        LOG.warning("Cannot repair the routing of port %s: %s", port_id, error)
                        whole = False
        return whole

    def _remove_stale(self, netlink: Netlink) -> None:
        """What belongs to a port that this process has not set up stays while that port's link does."""
        found_rules, found_routes = rules.dump(netlink, ours=True), addressing.own_routes(netlink)
        with self._lock:
            wanted = {rule for version in addressing.FAMILY for rule in self._numbering.common_rules(version)}
            wanted.update(rule for _, routing in self._ports.values() for rule in routing.rules)
            routes = {routing.index: routing.routes for _, routing in self._ports.values()}
            set_up = {guard.pod_link(port_id) for port_id in self._ports}

            def is_stale(rule: Rule) -> bool:
                if rule.link and rule.link.startswith(guard.POD_PREFIX):
                    return rule.link in set_up or not links.exists(guard.port_link(rule.link[len(guard.POD_PREFIX) :]))
                return rule.table is None

            guard.remove_rules(netlink, [one for one in found_rules if one not in wanted and is_stale(one)])
            stale = [(index, route) for index, route in found_routes if index in routes and route not in routes[index]]
            guard.remove_routes(netlink, stale)

    def _routing(self, port: Port, index: int) -> _Routing:
        routes = port_routes(port, self._numbering.table(index))
        versions = sorted({address.ip.version for address in port.addresses})
        own_rules = [self._numbering.port_rule(version, port.id, index) for version in versions]
        # The link answers for the pod's addresses, and asks under the ones that port security lets pass.
        requests = [links.bring_up(index)]
        for address in (one.ip for one in port.addresses):
            if isinstance(address, IPv4Address):
                requests.append(addressing.add_arp_sender(index, address))
            else:
                requests.append(addressing.add_address(index, _link_local(port.mac)))
            requests.append(addressing.add_proxy(index, address))
        requests += [addressing.add_route(index, route) for route in routes]
        return _Routing(index, tuple(routes), tuple(own_rules), b"".join([*requests, *map(rules.add, own_rules)]))


def _link_local(mac: str) -> IPv6Interface:
    """The one that follows from the MAC address, whatever the node's way to make them."""
    octets = bytes.fromhex(mac.replace(":", ""))
    identifier = bytes([octets[0] ^ 2]) + octets[1:3] + b"\xff\xfe" + octets[3:]
    return IPv6Interface((b"\xfe\x80" + bytes(6) + identifier, 64))
