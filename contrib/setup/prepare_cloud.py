#!/usr/bin/env python3
"""Make what kuryr-pool needs in Neutron, with a project member's rights, and print the Helm chart's values.

Whatever exists already is kept, so it is safe to run again, for example with another --trunk.
"""

import argparse
import ipaddress
import sys
from collections.abc import Sequence
from typing import Any

import keystoneauth1.exceptions
import openstack
import openstack.exceptions
import yaml

Cidr = ipaddress.IPv4Network | ipaddress.IPv6Network
Config = dict[str, dict[str, Any]]  # the sections of kuryr.conf
Resource = Any  # one of openstacksdk's, whose attributes are untyped


class SetupError(Exception):
    """The request does not fit what is in the cloud."""


class Project:
    """One project's view of Neutron. Each `ensure` method finds its resource or makes it."""

    def __init__(self, neutron: Any, project_id: str) -> None:
        self._neutron = neutron
        self.id = project_id

    def find(self, kind: str, name_or_id: str) -> Resource:
        found = getattr(self._neutron, f"find_{kind}")(name_or_id)
        if found is None:
            raise SetupError(f"this project sees no {kind} {name_or_id!r}; see `openstack {kind} list`")
        return found

    def ensure_network(self, name: str) -> Resource:
        return self._ensure("network", {"name": name})

    def ensure_subnet(self, network: Resource, cidr: Cidr) -> Resource:
        subnet = self._ensure(
            "subnet",
            {"name": f"{network.name}-v{cidr.version}", "network_id": network.id},
            cidr=str(cidr),
            ip_version=cidr.version,
            gateway_ip=str(cidr[1]),
            is_dhcp_enabled=False,
        )
        if ipaddress.ip_network(subnet.cidr) != cidr:
            raise SetupError(f"subnet {subnet.name} is {subnet.cidr}, not {cidr}; change --cidr or --name")
        return subnet

    def ensure_router_link(self, router: Resource, subnet: Resource) -> None:
        if not list(self._neutron.ports(device_id=router.id, fixed_ips=f"subnet_id={subnet.id}")):
            self._neutron.add_interface_to_router(router, subnet.id)
            report(f"linked subnet {subnet.name} to router {router.name}")

    def ensure_security_group(self, name: str) -> Resource:
        """Its members admit each other. The nodes' gateway ports are members too."""
        group = self._ensure("security_group", {"name": name})
        rule = {"security_group_id": group.id, "remote_group_id": group.id, "direction": "ingress"}
        for family in ("IPv4", "IPv6"):
            self._ensure("security_group_rule", rule | {"ether_type": family})
        return group

    def ensure_trunk(self, parent: Resource) -> None:
        self._ensure("trunk", {"port_id": parent.id}, name=parent.name)

    def _ensure(self, kind: str, identity: dict[str, Any], **attributes: Any) -> Resource:
        found = list(getattr(self._neutron, f"{kind}s")(project_id=self.id, **identity))
        if len(found) > 1 and "name" in identity:
            raise SetupError(f"{len(found)} {kind}s are named {identity['name']}; choose another --name")
        resource = found[0] if found else getattr(self._neutron, f"create_{kind}")(**identity, **attributes)
        report(f"{'kept' if found else 'created'} {kind.replace('_', ' ')} {resource.id}")
        return resource


def prepare(project: Project, request: argparse.Namespace) -> Config:
    """Returns the sections of kuryr.conf that name what was made."""
    # Looked up first, so that a misspelt name leaves nothing behind.
    router = project.find("router", request.router)
    parents = [project.find("port", port) for port in request.trunk]

    network = project.ensure_network(request.name)
    subnets = [project.ensure_subnet(network, cidr) for cidr in request.cidr]
    for subnet in subnets:
        project.ensure_router_link(router, subnet)
    group = project.ensure_security_group(request.name)
    for parent in parents:
        project.ensure_trunk(parent)

    config: Config = {
        "neutron_defaults": {
            "project": project.id,
            "pod_subnets": [subnet.id for subnet in subnets],
            "pod_security_groups": [group.id],
        }
    }
    if parents:
        node_subnets = {address["subnet_id"] for parent in parents for address in parent.fixed_ips}
        config["kubernetes"] = {"pod_vif_driver": "nested-vlan", "vif_pool_driver": "nested"}
        config["pod_vif_nested"] = {"worker_nodes_subnets": sorted(node_subnets)}
    return config


def pod_range(text: str) -> Cidr:
    try:
        cidr = ipaddress.ip_network(text.strip())
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if cidr.num_addresses < 8:
        raise argparse.ArgumentTypeError(f"{cidr} has no room for a router, a gateway port and pods")
    return cidr


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cloud", help="entry of clouds.yaml (default: $OS_CLOUD, or the OS_* variables)")
    parser.add_argument("--name", default="k8s-pods", help="of the network and group (default: %(default)s)")
    parser.add_argument("--router", required=True, help="name or id of the router that pods are to use")
    parser.add_argument(
        "--cidr", required=True, action="append", type=pod_range, help="pod range; twice for dual stack"
    )
    parser.add_argument(
        "--trunk",
        action="append",
        default=[],
        metavar="PORT",
        help="name or id of the port of a node that is a VM, to become a trunk's parent; once per node",
    )
    parser.add_argument(
        "--format", choices=["values", "conf"], default="values", help="print the chart's values, or kuryr.conf"
    )
    request = parser.parse_args(argv)
    if len({cidr.version for cidr in request.cidr}) < len(request.cidr):
        parser.error("give at most one --cidr for IPv4 and one for IPv6")
    return request


def as_values(config: Config, cloud: str | None) -> str:
    values = {"cloud": {"name": cloud}} if cloud else {}
    return yaml.safe_dump(values | {"config": config}, sort_keys=False)


def as_conf(config: Config) -> str:
    lines = []
    for section, options in config.items():
        lines.append(f"[{section}]")
        lines += [f"{name} = {value if isinstance(value, str) else ','.join(value)}" for name, value in options.items()]
    return "\n".join(lines) + "\n"


def report(message: str) -> None:
    print(message, file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    request = parse(argv)
    try:
        with openstack.connect(cloud=request.cloud, api_timeout=120) as cloud:
            if not cloud.current_project_id:
                raise SetupError("these credentials name no project")
            config = prepare(Project(cloud.network, cloud.current_project_id), request)
    except (SetupError, openstack.exceptions.SDKException, keystoneauth1.exceptions.ClientException) as error:
        report(f"error: {error}")
        return 1
    print(as_conf(config) if request.format == "conf" else as_values(config, request.cloud), end="")
    return 0


if __name__ == "__main__":
    sys.exit(main())
