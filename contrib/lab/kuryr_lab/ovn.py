"""ML2/OVN: its central services, and each node's ovn-controller."""

from functools import partial

from . import addresses, switch
from .backend import Backend
from .hosts import CONTROL, Host
from .services import Service
from .tasks import last_lines, say


class Ovn(Backend):
    name = "ovn"
    flow_writer = "ovn-controller"
    recovery_seconds = 20.0  # It tries to reconnect every 8 s at worst.

    def neutron_options(self) -> dict[str, object]:
        return {
            "DEFAULT.service_plugins": "ovn-router,trunk,port_forwarding",
            # OVN needs no agents, so there is no message broker.
            "DEFAULT.transport_url": "fake://",
            "DEFAULT.rpc_workers": 0,
            "ml2.mechanism_drivers": "ovn",
            "ml2.type_drivers": "geneve,flat",
            "ml2.project_network_types": "geneve",
            "ml2_type_geneve.vni_ranges": "1:1024",
            "ml2_type_geneve.max_header_size": 38,
            "ovn.ovn_nb_connection": addresses.OVN_NORTH,
            "ovn.ovn_sb_connection": addresses.OVN_SOUTH,
            "ovn.ovn_metadata_enabled": False,
        }

    def central_services(self) -> list[Service]:
        return [
            _database("nb", addresses.OVN_NORTH),
            _database("sb", addresses.OVN_SOUTH),
            Service("ovn-northd", CONTROL, ["ovn-northd", "--pidfile"]),
        ]

    def switch_services(self, node: Host, nodes: list[str]) -> list[Service]:
        settings = [
            f"ovn-remote={addresses.OVN_SOUTH}",
            "ovn-encap-type=geneve",
            f"ovn-encap-ip={addresses.tunnel(node.name)}",
            "ovn-bridge-datapath-type=netdev",
        ]
        if is_external := node.name in self.external_nodes(nodes):
            settings += [
                f"ovn-bridge-mappings={addresses.PHYSICAL_NETWORK}:br-ex",
                "ovn-cms-options=enable-chassis-as-gw",
            ]
        return [*switch.services(node, nodes, is_external, settings), _controller(node)]

    def start_agents(self, nodes: list[str]) -> None:
        """It has none."""

    def require_flows(self, nodes: list[str], network_id: str) -> None:
        for node in nodes:
            _require_flows(Host(node))

    def wait_for_port(self, node: Host, link: str, port_id: str) -> None:
        node.run("ovs-vsctl", "--timeout=60", "wait-until", "interface", link, "external_ids:ovn-installed=true")


def _require_flows(node: Host) -> None:
    """On a busy machine, a new ovn-controller has been seen to leave the bridge empty for minutes."""
    has_flows = "ovs-ofctl dump-flows br-int table=0 | grep -q actions="
    waiting = f"for _ in $(seq 60); do {has_flows} && exit; sleep 0.5; done; exit 1"
    if node.run("sh", "-c", waiting, check=False).returncode:
        controller = _controller(node)
        log = last_lines(controller.read_log())
        say(f"{controller} has made no flows, and is started again. Its log ends:\n{log}")
        controller.kill()
        controller.start()


def _database(name: str, remote: str) -> Service:
    file, (_, address, port) = f"/var/lib/ovn-{name}.db", remote.split(":")
    return Service(
        f"ovn-{name}",
        CONTROL,
        ["ovsdb-server", file, f"--remote=ptcp:{port}:{address}"],
        ready=["ovsdb-client", "list-dbs", remote],
        before_start=partial(switch.create_database, CONTROL, file, f"/usr/share/ovn/ovn-{name}.ovsschema"),
    )


def _controller(node: Host) -> Service:
    return Service("ovn-controller", node, ["ovn-controller", "--pidfile"])
