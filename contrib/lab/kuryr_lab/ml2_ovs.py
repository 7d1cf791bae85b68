"""ML2/OVS: a message broker, Neutron's RPC server, and its Open vSwitch and L3 agents on the nodes."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from . import addresses, cloud, openstack, paths, switch
from .backend import Backend
from .files import write_ini, write_text
from .hosts import CONTROL, Host
from .services import Service, start_all
from .tasks import Word, together, wait_for

_BROKER_PORT = 5672
_BROKER_CONF = paths.ETC / "rabbitmq.conf"
_VXLAN_HEADERS = 50
_CANARY_TABLE = 23  # by whose one flow the agent knows that the switch has not restarted
# The agent names each tunnel's source, which a switch without the kernel's routes does not know for its own.
_CLEAR_TUNNEL_SOURCES = """
while sleep 1; do
    ovsdb-client monitor --format=list Interface options | grep --line-buffered local_ip | while read -r _; do
        for tunnel in $(ovs-vsctl --bare --columns=name find interface type=vxlan); do
            ovs-vsctl --no-wait --if-exists remove interface "$tunnel" options local_ip
        done
    done
done
"""


class Ml2Ovs(Backend):
    packages = ("ipset", "iputils-arping", "rabbitmq-server", "radvd")
    flow_writer = "ovs-agent"
    recovery_seconds = 60.0  # It reconnects, and then goes through every port again.

    def __init__(self, name: str, *, hybrid: bool = False, distributed: bool = False) -> None:
        self.name = name
        self.has_trunks = not hybrid  # That firewall does not filter subports.
        self._hybrid = hybrid
        self._distributed = distributed

    def neutron_options(self) -> dict[str, object]:
        return {
            "DEFAULT.service_plugins": "router,trunk,port_forwarding",
            "DEFAULT.transport_url": f"rabbit://neutron:{openstack.password()}@{addresses.CONTROL}:{_BROKER_PORT}/",
            "DEFAULT.rpc_workers": 1,
            "DEFAULT.rpc_state_report_workers": 0,
            "DEFAULT.dhcp_agent_notification": False,
            "DEFAULT.router_distributed": self._distributed,
            "ml2.mechanism_drivers": "openvswitch,l2population" if self._distributed else "openvswitch",
            "ml2.type_drivers": "vxlan,flat",
            "ml2.project_network_types": "vxlan",
            "ml2.path_mtu": addresses.TENANT_MTU + _VXLAN_HEADERS,
            "ml2_type_vxlan.vni_ranges": "1:1024",
        }

    def central_services(self) -> list[Service]:
        env = {
            "RABBITMQ_NODENAME": "rabbit@localhost",
            "RABBITMQ_CONFIG_FILE": str(_BROKER_CONF),
            "RABBITMQ_ENABLED_PLUGINS_FILE": "/var/lib/rabbitmq/plugins",
            "RABBITMQ_LOGS": "-",
            # One scheduler, which does not spin while it waits.
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none",
        }
        # Debian's /usr/sbin/rabbitmq-server would change to a user who cannot read the lab's files.
        command = ["/usr/lib/rabbitmq/bin/rabbitmq-server"]
        ready = ["sh", "-c", f"ss -Hltn sport = :{_BROKER_PORT} | grep -q ."]
        return [Service("rabbitmq", CONTROL, command, ready, env, before_start=_prepare_broker)]

    def external_nodes(self, nodes: list[str]) -> list[str]:
        return nodes if self._distributed else nodes[:1]

    def switch_services(self, node: Host, nodes: list[str]) -> list[Service]:
        services = switch.services(node, nodes, node.name in self.external_nodes(nodes))
        return [*services, Service("tunnel-sources", node, ["sh", "-c", _CLEAR_TUNNEL_SOURCES])]

    def agents(self, nodes: list[str]) -> list[Service]:
        has_flows = ["sh", "-c", f"ovs-ofctl dump-flows br-int table={_CANARY_TABLE} | grep -q actions="]
        listens = ["sh", "-c", f"ss -Htnp state established dport = :{_BROKER_PORT} | grep -q neutron"]
        services = [_program("neutron-rpc", CONTROL, "neutron-rpc-server", {}, listens)]
        for node in nodes:
            options = self._agent_options(node, nodes)
            services.append(_program("ovs-agent", Host(node), "neutron-openvswitch-agent", options, has_flows))
            if node in self.external_nodes(nodes):
                services.append(_program("l3-agent", Host(node), "neutron-l3-agent", options))
        return services

    def start_agents(self, nodes: list[str]) -> None:
        neutron, (server, *agents) = cloud.neutron_api(), self.agents(nodes)
        server.start()  # A call that nobody hears costs an agent a minute.
        start_all(agents)
        wait_for("Neutron's agents to report", lambda: len(neutron.get("/agents")["agents"]) == len(agents), pause=1)

    def require_flows(self, nodes: list[str], network_id: str) -> None:
        neutron = cloud.neutron_api()

        def is_router_plugged() -> bool:
            owners = ["network:router_interface", "network:router_gateway", "network:router_centralized_snat"]
            return {port["status"] for port in neutron.get("/ports", device_owner=owners)["ports"]} == {"ACTIVE"}

        wait_for("the L3 agent to plug the router", is_router_plugged, pause=1)
        agents = [service for service in self.agents(nodes) if service.name == self.flow_writer]
        together(*(partial(self._have_stale_flows_deleted, agent, network_id) for agent in agents))

    def wait_for_port(self, node: Host, link: str, port_id: str) -> None:
        neutron, path = cloud.neutron_api(), f"/ports/{port_id}"
        wait_for(f"{link} to be ACTIVE", lambda: neutron.get(path)["port"]["status"] == "ACTIVE", pause=0.5)

    def trunk_bridge(self, trunk_id: str) -> str:
        return f"tbr-{trunk_id[:10]}"

    def _have_stale_flows_deleted(self, agent: Service, network_id: str) -> None:
        """An agent does that once, in the round after its first port's, and can take live flows too: docs/node.md."""
        neutron, node, link = cloud.neutron_api(), agent.host, "first-port"
        fields = {"network_id": network_id, "security_groups": [], "binding:host_id": node.name}
        port = neutron.post("/ports", {"port": fields})["port"]
        node.ip(f"tuntap add {link} mode tap")
        switch.plug(node, link, port["id"], port["mac_address"])
        self.wait_for_port(node, link, port["id"])
        neutron.put(f"/ports/{port['id']}", {"port": {"name": link}})  # work for another round
        wait_for(f"{agent} to delete stale flows", lambda: "cleanup stale flows" in agent.read_log(), pause=0.5)
        node.run("ovs-vsctl", "del-port", link)
        node.ip(f"link delete {link}")
        neutron.delete(f"/ports/{port['id']}")

    def _agent_options(self, node: str, nodes: list[str]) -> dict[str, object]:
        distributed_mode = "dvr_snat" if node == nodes[0] else "dvr"
        return {
            "DEFAULT.host": node,
            "DEFAULT.agent_mode": distributed_mode if self._distributed else "legacy",
            "DEFAULT.interface_driver": "openvswitch",
            "DEFAULT.enable_metadata_proxy": False,
            # A user-space switch that restarts loses an internal port that is in a router's namespace.
            "DEFAULT.ovs_use_veth": True,
            "agent.root_helper": "env",
            "agent.tunnel_types": "vxlan",
            "agent.l2_population": self._distributed,
            "agent.enable_distributed_routing": self._distributed,
            "ovs.ovsdb_connection": "unix:/run/openvswitch/db.sock",
            "ovs.datapath_type": "netdev",
            "ovs.local_ip": addresses.tunnel(node),
            "ovs.bridge_mappings": f"{addresses.PHYSICAL_NETWORK}:br-ex" if node in self.external_nodes(nodes) else "",
            "securitygroup.firewall_driver": "iptables_hybrid" if self._hybrid else "openvswitch",
        }


def _prepare_broker() -> None:
    settings = {
        "listeners.tcp.default": f"{addresses.CONTROL}:{_BROKER_PORT}",
        "default_user": "neutron",
        "default_pass": openstack.password(),
    }
    write_text(_BROKER_CONF, "".join(f"{name} = {value}\n" for name, value in settings.items()))
    CONTROL.run("mkdir", "-p", "/var/lib/rabbitmq", "/var/log/rabbitmq")


def _program(
    name: str, host: Host, program: str, options: Mapping[str, object], ready: Sequence[Word] = ("true",)
) -> Service:
    """One of Neutron's, with these options on top of neutron.conf."""
    own = paths.ETC / f"neutron-{host.name}-{name}.conf"
    files = [f"--config-file={paths.ETC / 'neutron.conf'}", f"--config-file={own}"]
    env = {"PATH": f"{paths.OPENSTACK / 'bin'}:{paths.SYSTEM_PATH}"}  # with privsep-helper
    return Service(
        name, host, [program, *files], ready, env, before_start=partial(_prepare_program, host, own, options)
    )


def _prepare_program(host: Host, file: Path, options: Mapping[str, object]) -> None:
    write_ini(file, options)
    host.run("mkdir", "-p", "/var/lib/neutron", "/run/neutron")
    if host != CONTROL:
        # The node's kernel also sees the frames on a router's veth, and must not answer for its own addresses there.
        host.run("sysctl", "-w", "net.ipv4.conf.default.arp_ignore=1")
