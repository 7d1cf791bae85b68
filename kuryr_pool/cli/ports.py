"""kuryr-pool ports list."""

import argparse
import functools
import ipaddress
from typing import Any

from kuryr_pool.cli import candidates
from kuryr_pool.cli.errors import OK
from kuryr_pool.cli.output import WIDE, Names, show, table
from kuryr_pool.cli.parsing import add_command, add_namespace, add_verbs, comma_separated, word
from kuryr_pool.cli.pools import add_pool_filters, chosen_pools, label_of
from kuryr_pool.cli.session import Session
from kuryr_pool.management.results import PORT_STATES, ListedPort, Ports

_HEADINGS = ("PORT", "NODE", "ADDRESSES", "STATE", "SINCE", "POD")
_WIDE_HEADINGS = ("MAC", "VLAN", "PREVIOUS", "POOL", "LINK", "PROJECT", "SUBNETS", "GROUPS")
_UNITS = (("d", 86400), ("h", 3600), ("m", 60))


def add_parser(subparsers: Any) -> None:
    verbs = add_verbs(subparsers, "ports", "find ports, whichever pools they are in", "ports list")
    examples = "ports list -n shop -o wide", "ports list node1 --state available,recyclable"
    parser = add_command(verbs, "list", "one line for each port that passes every filter", _run, *examples)
    add_namespace(parser, "the ports that this namespace's pods and claims have; default: all ports")
    pod = parser.add_argument("--pod", metavar="[NAMESPACE/]POD", type=word, help="the ports that it holds")
    candidates.offer(candidates.pods, pod)
    several: dict[str, Any] = {"action": "extend", "default": []}
    state = parser.add_argument(
        "--state", dest="states", metavar="STATE", type=_states, help=", ".join(PORT_STATES), **several
    )
    candidates.offer(lambda *_: PORT_STATES, state)
    parser.add_argument("--address", dest="addresses", metavar="IP_OR_CIDR", type=_ranges, **several)
    add_pool_filters(parser)


def _states(text: str) -> list[str]:
    states = comma_separated(text.lower())
    if unknown := set(states) - set(PORT_STATES):
        raise argparse.ArgumentTypeError(f"{min(unknown)!r:.40} is none of {', '.join(PORT_STATES)}")
    return states


def _ranges(text: str) -> list[str]:
    try:
        return [str(ipaddress.ip_network(one, strict=False)) for one in comma_separated(text)]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r:.60} is not an address, nor a range such as 10.0.0.0/24") from None


def _run(arguments: argparse.Namespace, session: Session) -> int:
    which = chosen_pools(arguments) | {"states": arguments.states, "addresses": arguments.addresses}
    if arguments.pod:
        which["pod"] = session.qualified(arguments.pod, arguments.namespace)
    result = session.call("ports.list", Ports, which)
    show(result, arguments.output, functools.partial(_render, wide=arguments.output == WIDE))
    return OK


def _render(result: Ports, wide: bool) -> list[str]:
    names, claims = Names(result), any(one.claim for one in result.ports)
    rows = [
        (
            *(one.id, one.node or None, one.addresses, one.state, _since(one), one.pod or None),
            *([one.claim or None] if claims else ()),
            *(_more(one, names) if wide else ()),
        )
        for one in result.ports
    ]
    headings = (*_HEADINGS, *(["CLAIM"] if claims else ()), *(_WIDE_HEADINGS if wide else ()))
    return table(headings, rows) if rows else ["No port matches."]


def _more(port: ListedPort, names: Names) -> tuple[object, ...]:
    own = port.mac, port.vlan, port.previous_pod or None
    if not (pool := port.pool):
        return own + (None,) * (len(_WIDE_HEADINGS) - len(own))
    return *own, label_of(pool), pool.link, *map(names.short, ([pool.project], pool.subnets, pool.security_groups))


def _since(port: ListedPort) -> str | None:
    """As kubectl shows an age."""
    seconds = port.seconds_in_state
    if not isinstance(seconds, int):
        return None
    return next((f"{seconds // size}{unit}" for unit, size in _UNITS if seconds >= 2 * size), f"{seconds}s")
