"""The command line."""

import argparse
import ipaddress
from typing import Any

from kuryr_pool.cli.errors import UsageError
from kuryr_pool.cli.parsing import add_command, word
from kuryr_pool.cli.session import Session, add_cloud_options
from kuryr_pool.model.addresses import IpRange

_LEAST_ADDRESSES = 8
_LONGEST_NAME = 250  # Neutron takes 255 characters, and a subnet's name has three more


def add_parser(subparsers: Any) -> None:
    parser = add_command(
        subparsers,
        "prepare",
        "make the pods' network and the VMs' trunks, and print the Helm chart's values",
        _run,
        "prepare --os-cloud openstack --cidr 10.244.0.0/16 --dry-run",
        "prepare --cidr 10.244.0.0/16,fd10:244::/64 --name staging --router staging",
        "prepare --no-cluster --cidr 10.244.0.0/16 --trunk worker-1 --format conf",
    )
    add_cloud_options(parser)
    named: dict[str, Any] = {"type": word, "metavar": "NAME_OR_ID"}
    meaning = "the pods' range; one for each IP version; default: kubeadm's podSubnet"
    parser.add_argument("--cidr", action="extend", type=_pod_ranges, default=[], help=meaning)
    parser.add_argument("--name", type=_name, default="k8s-pods", help="of the network and group; default: %(default)s")
    parser.add_argument("--project", help="default: the login's", **named)
    parser.add_argument("--router", help="default: the VMs', else the project's only one, else a new one", **named)
    parser.add_argument("--external-network", help="for a new router; default: the cloud's", **named)
    meaning = "a VM's port that is to have a trunk, beside those that are found; may be repeated"
    parser.add_argument("--trunk", action="append", default=[], type=word, metavar="PORT", help=meaning)
    nodes = parser.add_mutually_exclusive_group()
    nodes.add_argument("-l", "--selector", type=word, help="only the nodes with these labels, as for kubectl")
    nodes.add_argument("--no-cluster", action="store_true", help="there is none yet: its VMs are those of --trunk")
    meaning = "print the chart's values, or kuryr.conf"
    parser.add_argument("--format", type=str.lower, choices=("values", "conf"), default="values", help=meaning)
    parser.add_argument("--dry-run", action="store_true", help="show what would be made, and change nothing")


def _pod_ranges(text: str) -> list[IpRange]:
    try:
        ranges = [ipaddress.ip_network(one) for one in word(text.replace(",", " ")).split()]
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    for cidr in ranges:
        if cidr.num_addresses < _LEAST_ADDRESSES:
            raise argparse.ArgumentTypeError(f"{cidr} has no room for a router, a gateway port and pods")
    return ranges


def _name(text: str) -> str:
    if len(text) > _LONGEST_NAME:
        raise argparse.ArgumentTypeError(f"it has more than {_LONGEST_NAME} characters")
    return word(text)


def _run(arguments: argparse.Namespace, session: Session) -> int:
    if len({cidr.version for cidr in arguments.cidr}) < len(arguments.cidr):
        raise UsageError("Give at most one --cidr for IPv4 and one for IPv6")
    from kuryr_pool.cli.prepare.steps import prepare

    return prepare(arguments, session)
