"""A sandbox with its links, and the record in which it is stored."""

from dataclasses import dataclass, replace
from ipaddress import ip_interface

from msgspec import field

from kuryr_pool.daemon.guard.files import RECORD_VERSION
from kuryr_pool.daemon.kernel.children import FIRST_INDEX, Parent
from kuryr_pool.daemon.links.layout import Layout, route_from
from kuryr_pool.daemon.links.plan import PodLink
from kuryr_pool.daemon.names import Sandbox
from kuryr_pool.model.addresses import IpAddress, IpRange, parse_address, parse_range
from kuryr_pool.model.annotation import link_name
from kuryr_pool.model.stored import Mac, NeutronId, Stored, Versioned, from_text, load_version, to_text


@dataclass(frozen=True, slots=True, eq=False)
class Attachment:
    sandbox: Sandbox
    network: str
    pod_key: str
    pod_name: str
    netns: str
    inode: int
    links: tuple[PodLink, ...]


class _StoredRoute(Stored):
    dst: str
    gw: str | None = None


class _StoredLink(Stored, kw_only=True, omit_defaults=False):
    name: str
    port: NeutronId
    parent_namespace: str | None = None
    parent_index: int
    vlan: int | None = None
    addresses: tuple[str, ...] = ()
    destinations: tuple[str, ...] = ()
    # The first release recorded none of these.
    index: int | None = None
    routes: tuple[_StoredRoute, ...] = ()
    routed: bool = False
    mac: Mac | None = None
    own_routes: tuple[_StoredRoute, ...] = ()


class _StoredAttachment(Versioned, kw_only=True):
    container_id: str = field(name="containerID")
    ifname: str
    network: str
    pod_key: str
    pod: str
    netns: str
    inode: int
    links: list[_StoredLink]


def dump_attachment(attachment: Attachment) -> str:
    stored = _StoredAttachment(
        RECORD_VERSION,
        container_id=attachment.sandbox.container_id,
        ifname=attachment.sandbox.ifname,
        network=attachment.network,
        pod_key=attachment.pod_key,
        pod=attachment.pod_name,
        netns=attachment.netns,
        inode=attachment.inode,
        links=[_store_link(link) for link in attachment.links],
    )
    return to_text(stored)


def parse_attachment(record: bytes) -> Attachment:
    """Raises ValueError."""
    stored = load_version(from_text(record, "the record"), _StoredAttachment, RECORD_VERSION, "the record")
    links = tuple(_parse_link(*numbered) for numbered in enumerate(stored.links))
    sandbox = Sandbox(stored.container_id, stored.ifname)
    return Attachment(sandbox, stored.network, stored.pod_key, stored.pod, stored.netns, stored.inode, links)


def _store_link(link: PodLink) -> _StoredLink:
    layout = link.layout
    routes = tuple(_StoredRoute(**route) for route in layout.listed_routes)
    return _StoredLink(
        name=layout.name,
        port=link.port_id,
        parent_namespace=link.parent.namespace,
        parent_index=link.parent.index,
        vlan=link.parent.vlan_id,
        addresses=tuple(map(str, layout.addresses)),
        destinations=(*(route.dst for route in routes), *map(str, layout.bare_routes)),
        index=layout.index,
        routes=routes,
        routed=link.routed,
        mac=link.mac or None,
        own_routes=tuple(
            _StoredRoute(str(one.destination), str(one.via) if one.via else None) for one in layout.own_routes
        ),
    )


def _hops(routes: tuple[_StoredRoute, ...]) -> dict[IpRange, IpAddress | None]:
    return {parse_range(route.dst): parse_address(route.gw) if route.gw else None for route in routes}


def _parse_link(position: int, stored: _StoredLink) -> PodLink:
    addresses = tuple(map(ip_interface, stored.addresses))
    hops, index = _hops(stored.routes), FIRST_INDEX + position if stored.index is None else stored.index
    layout = Layout(
        name=link_name(stored.name),
        index=index,
        addresses=addresses,
        routes=tuple(route_from(addresses, *hop) for hop in hops.items()),
        bare_routes=tuple(one for one in map(parse_range, stored.destinations) if one not in hops),
        own_routes=tuple(replace(route_from(addresses, *hop), table=index) for hop in _hops(stored.own_routes).items()),
    )
    parent = Parent(stored.parent_namespace or None, stored.parent_index, stored.vlan or None)
    return PodLink(stored.port, parent, layout, stored.routed, stored.mac or "")
