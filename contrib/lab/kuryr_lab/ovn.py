"""OVN's central services, and each node's Open vSwitch, which runs wholly in user space."""

from functools import partial

from . import addresses
from .hosts import CONTROL, Host
from .services import Service
from .tasks import last_lines, say

_DATABASE = "/var/lib/openvswitch/conf.db"
# A Datapath record has no name, so it gets a known UUID.
_DATAPATH = "da7a9a74-0000-4000-8000-000000000001"


def central_services() -> list[Service]:
    def database(name: str, remote: str) -> Service:
        file, (_, address, port) = f"/var/lib/ovn-{name}.db", remote.split(":")
        return Service(
            f"ovn-{name}",
            CONTROL,
            ["ovsdb-server", file, f"--remote=ptcp:{port}:{address}"],
            ready=["ovsdb-client", "list-dbs", remote],
            before_start=partial(_create_database, CONTROL, file, f"/usr/share/ovn/ovn-{name}.ovsschema"),
        )

    return [
        database("nb", addresses.OVN_NORTH),
        database("sb", addresses.OVN_SOUTH),
        Service("ovn-northd", CONTROL, ["ovn-northd", "--pidfile"]),
    ]


def node_services(node: Host, nodes: list[str]) -> list[Service]:
    """In the order in which they must start."""
    return [
        Service(
            "ovsdb-server",
            node,
            ["ovsdb-server", _DATABASE, "--remote=punix:/run/openvswitch/db.sock", "--pidfile"],
            ready=["ovs-vsctl", "--no-wait", "init"],
            before_start=partial(_create_database, node, _DATABASE, "/usr/share/openvswitch/vswitch.ovsschema"),
            once_ready=partial(_describe_switch, node, is_gateway=node.name == nodes[0]),
        ),
        Service(
            "ovs-vswitchd",
            node,
            ["ovs-vswitchd", "--disable-system", "--disable-system-route", "--pidfile", "--monitor"],
            # It has set up its bridges by the time that it reports the datapath's capabilities.
            ready=["ovs-vsctl", "get", "datapath", _DATAPATH, "capabilities:ct_zero_snat"],
            before_start=lambda: node.run("ovs-vsctl", "--no-wait", "clear", "datapath", _DATAPATH, "capabilities"),
            once_ready=partial(_tune_switch, node, nodes),
        ),
        _controller(node),
    ]


def require_flows(node: Host) -> None:
    """On a busy machine, a new ovn-controller has been seen to leave the bridge empty for minutes."""
    has_flows = "ovs-ofctl dump-flows br-int table=0 | grep -q actions="
    waiting = f"for _ in $(seq 60); do {has_flows} && exit; sleep 0.5; done; exit 1"
    if node.run("sh", "-c", waiting, check=False).returncode:
        controller = _controller(node)
        say(f"{controller} has made no flows, and is started again. Its log ends:\n{last_lines(controller.read_log())}")
        controller.kill()
        controller.start()


def _controller(node: Host) -> Service:
    return Service("ovn-controller", node, ["ovn-controller", "--pidfile"])


def _create_database(host: Host, file: str, schema: str) -> None:
    copy = host.home / file.lstrip("/")
    if not copy.exists():
        copy.parent.mkdir(exist_ok=True)
        host.run("ovsdb-tool", "create", file, schema)


def _describe_switch(node: Host, is_gateway: bool) -> None:
    if node.run("ovs-vsctl", "list-br").stdout:
        return
    settings = {
        "system-id": node.name,
        "hostname": node.name,
        "ovn-remote": addresses.OVN_SOUTH,
        "ovn-encap-type": "geneve",
        "ovn-encap-ip": addresses.tunnel(node.name),
        "ovn-bridge-datapath-type": "netdev",
    }
    steps = [
        "set open . " + " ".join(f"external_ids:{key}={value}" for key, value in settings.items()),
        f"--id={_DATAPATH} create datapath datapath_version=0",
        f"set open . datapaths:netdev={_DATAPATH}",
        "add-br br-int",
        "set bridge br-int datapath_type=netdev fail_mode=secure other_config:disable-in-band=true",
        # User-space tunnels leave through a bridge that holds the tunnel address.
        "add-br br-phy",
        f"set bridge br-phy datapath_type=netdev other_config:hwaddr={addresses.tunnel_mac(node.name)}",
        "add-port br-phy eth1",
    ]
    if is_gateway:
        steps += [
            f"set open . external_ids:ovn-bridge-mappings={addresses.PHYSICAL_NETWORK}:br-ex",
            "set open . external_ids:ovn-cms-options=enable-chassis-as-gw",
            "add-br br-ex",
            "set bridge br-ex datapath_type=netdev",
            "add-port br-ex eth2",
        ]
    node.run("ovs-vsctl", "--no-wait", *(word for step in steps for word in ["--", *step.split()]))


def _tune_switch(node: Host, nodes: list[str]) -> None:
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
