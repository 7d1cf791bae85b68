"""Each node's Open vSwitch, which runs wholly in user space."""

from collections.abc import Sequence
from functools import partial

from . import addresses
from .hosts import Host
from .services import Service

_DATABASE = "/var/lib/openvswitch/conf.db"
# A Datapath record has no name, so it gets a known UUID.
_DATAPATH = "da7a9a74-0000-4000-8000-000000000001"


def services(node: Host, nodes: list[str], is_external: bool, settings: Sequence[str] = ()) -> list[Service]:
    """In the order in which they must start. `settings` are the switch's external ids, as KEY=VALUE."""
    return [
        Service(
            "ovsdb-server",
            node,
            ["ovsdb-server", _DATABASE, "--remote=punix:/run/openvswitch/db.sock", "--pidfile"],
            ready=["ovs-vsctl", "--no-wait", "init"],
            before_start=partial(create_database, node, _DATABASE, "/usr/share/openvswitch/vswitch.ovsschema"),
            once_ready=partial(_describe, node, settings, is_external),
        ),
        Service(
            "ovs-vswitchd",
            node,
            ["ovs-vswitchd", "--disable-system", "--disable-system-route", "--pidfile", "--monitor"],
            # It has set up its bridges by the time that it reports the datapath's capabilities.
            ready=["ovs-vsctl", "get", "datapath", _DATAPATH, "capabilities:ct_zero_snat"],
            before_start=lambda: node.run("ovs-vsctl", "--no-wait", "clear", "datapath", _DATAPATH, "capabilities"),
            once_ready=partial(_tune, node, nodes),
        ),
    ]


def plug(node: Host, link: str, port_id: str, mac: str, bridge: str = "br-int") -> None:
    """Put a link on the switch as a Neutron port, as Nova would."""
    ids = (f"external_ids:iface-id={port_id}", f'external_ids:attached-mac="{mac}"')
    node.run(
        *("ovs-vsctl", "--timeout=60", "--may-exist", "add-br", bridge),
        *("--", "set", "bridge", bridge, "datapath_type=netdev"),
        *("--", "add-port", bridge, link, "--", "set", "interface", link, *ids),
    )


def create_database(host: Host, file: str, schema: str) -> None:
    copy = host.home / file.lstrip("/")
    if not copy.exists():
        copy.parent.mkdir(exist_ok=True)
        host.run("ovsdb-tool", "create", file, schema)


def _describe(node: Host, settings: Sequence[str], is_external: bool) -> None:
    if node.run("ovs-vsctl", "list-br").stdout:
        return
    ids = (f"system-id={node.name}", f"hostname={node.name}", *settings)
    steps = [
        "set open . " + " ".join(f"external_ids:{one}" for one in ids),
        f"--id={_DATAPATH} create datapath datapath_version=0",
        f"set open . datapaths:netdev={_DATAPATH}",
        "add-br br-int",
        "set bridge br-int datapath_type=netdev fail_mode=secure other_config:disable-in-band=true",
        # User-space tunnels leave through a bridge that holds the tunnel address.
        "add-br br-phy",
        f"set bridge br-phy datapath_type=netdev other_config:hwaddr={addresses.tunnel_mac(node.name)}",
        "add-port br-phy eth1",
    ]
    if is_external:
        steps += ["add-br br-ex", "set bridge br-ex datapath_type=netdev", "add-port br-ex eth2"]
    node.run("ovs-vsctl", "--no-wait", *(word for step in steps for word in ["--", *step.split()]))


def _tune(node: Host, nodes: list[str]) -> None:
    """Settings that ovs-vswitchd forgets when it starts."""
    # Open vSwitch 3.1.0 aborts when a flow that went through ct(nat(src)) expires and returns.
    # Without this capability OVN makes no such flows.
    node.run("ovs-vsctl", "--timeout=60", "set", "datapath", _DATAPATH, "capabilities:ct_zero_snat=false")
    node.ip(f"address replace {addresses.tunnel(node.name)}/24 dev br-phy", "link set br-phy up")
    # In place of the kernel's routes: it would reread those whenever a link comes or goes, and drop packets meanwhile.
    node.run("ovs-appctl", "ovs/route/add", f"{addresses.tunnel(node.name)}/24", "br-phy")
    # The packet that finds the tunnel's neighbour cache empty is lost.
    node.run("ovs-appctl", "tnl/neigh/aging", "3600")
    for peer in nodes:
        node.run("ovs-appctl", "tnl/neigh/set", "br-phy", addresses.tunnel(peer), addresses.tunnel_mac(peer))
