"""kuryr-pool pools list | show | create | free."""

import argparse
from typing import Any

from kuryr_pool.cli.errors import OK
from kuryr_pool.cli.output import Names, facts, print_json, say, table
from kuryr_pool.cli.session import Session
from kuryr_pool.management.protocol import MAX_ORDER, counted
from kuryr_pool.management.results import DIRECT, ROUTED, Created, Freed, Pools, PoolView

_COUNTS = ("available", "held", "recyclable", "creating", "deleting")
_INTERFACES = {ROUTED: "main interfaces", DIRECT: "extra interfaces"}
NO_POOLS = "There are no pools. A pool appears with its first pod, or with: kuryr-pool pools create"


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("pools", help="list, show, fill and empty pools")
    verbs = parser.add_subparsers(required=True, metavar="VERB")
    for verb, returns, show, meaning in (
        ("list", Pools, _list, "one line for each pool"),
        ("show", Pools, _show, "each pool's ports"),
        ("create", Created, _created, "add ports to a pool on each node, even past ports_pool_max"),
        ("free", Freed, _freed, "delete the ports that no pod holds; a pool then stays empty until its next pod"),
    ):
        one = verbs.add_parser(verb, help=meaning, description=f"{meaning[0].upper()}{meaning[1:]}.")
        one.set_defaults(run=_run, verb=verb, returns=returns, show=show)
        one.add_argument("nodes", nargs="*", metavar="NODE", help="a node's name or address; default: every node")
        several: dict[str, Any] = {"action": "extend", "type": comma_separated, "default": []}
        one.add_argument("--node", "--trunk", dest="more_nodes", metavar="NODE", help="the same as NODE", **several)
        one.add_argument("--namespace", help="the pools that this namespace's pods use")
        one.add_argument("--project", metavar="NAME_OR_ID")
        one.add_argument("--subnet", dest="subnets", metavar="NAME_OR_ID", **several)
        one.add_argument("--security-group", "--sg", dest="security_groups", metavar="NAME_OR_ID", **several)
        one.add_argument("--link", choices=(ROUTED, DIRECT), help="the pools for main interfaces, or for extra ones")
        if verb == "create":
            meaning = f"for each node: 1 (the default) to {MAX_ORDER}"
            one.add_argument("-n", "--num-ports", "--count", dest="count", type=_count, default=1, help=meaning)


def comma_separated(word: str) -> list[str]:
    words = word.replace(",", " ").split()
    if not words:
        raise argparse.ArgumentTypeError("it is empty")
    return words


def _count(word: str) -> int:
    if not (word.strip().isdecimal() and len(word) < 10 and 1 <= int(word) <= MAX_ORDER):
        raise argparse.ArgumentTypeError(f"{word!r:.40} is not a number from 1 to {MAX_ORDER}")
    return int(word)


def _run(arguments: argparse.Namespace, session: Session) -> int:
    names = ("namespace", "project", "subnets", "security_groups", "link", "count")
    which = {name: value for name, value in vars(arguments).items() if name in names and value not in (None, [])}
    result = session.call(
        f"pools.{arguments.verb}", arguments.returns, {**which, "nodes": arguments.nodes + arguments.more_nodes}
    )
    if arguments.output == "json":
        print_json(result)
    else:
        say(*arguments.show(result))
    return OK


def _list(result: Pools) -> list[str]:
    pools, short = result.pools, Names(result).short
    headings = ("NODE", "DRIVER", "PROJECT", "SUBNETS", "GROUPS", *map(str.upper, _COUNTS), "WAITING", "TROUBLE")
    rows = [
        (
            *(node_of(pool), pool.driver, short([pool.project])),
            *(short(pool.subnets), short(pool.security_groups), *(getattr(pool, state) for state in _COUNTS)),
            *(pool.waiting_pods, pool.trouble and pool.trouble.reason),
        )
        for pool in pools
    ]
    return table(headings, rows) if pools else [NO_POOLS]


def node_of(pool: PoolView) -> str:
    """For a table, in which the two kinds of pool may differ in nothing else."""
    return f"{pool.node}/{DIRECT}" if pool.link == DIRECT else pool.node


def _show(result: Pools) -> list[str]:
    lines = []
    for pool in result.pools:
        rows = [(port.id, port.addresses, port.mac, port.vlan, port.state, port.pod) for port in pool.ports or ()]
        lines += [
            "",
            *describe_pool(pool, Names(result)),
            *table(("PORT", "ADDRESSES", "MAC", "VLAN", "STATE", "POD"), rows),
        ]
    return lines[1:] or [NO_POOLS]


def describe_pool(pool: PoolView, names: Names) -> list[str]:
    lines = facts(
        Node=f"{pool.node} ({pool.driver})",
        Trunk=pool.trunk,
        For=_INTERFACES.get(pool.link or ""),
        Project=pool.project,
        Subnets=", ".join(pool.subnets),
        Groups=", ".join(pool.security_groups),
        Pool=", ".join(f"{getattr(pool, state)} {state}" for state in _COUNTS) + f"; min {pool.min}, max {pool.max}",
        Trouble=pool.trouble,
    )
    return list(map(names.within, lines))


def _created(result: Created) -> list[str]:
    return [f"Added {counted(pool.created, 'port')} to the pool on {pool.node}." for pool in result.pools]


def _freed(result: Freed) -> list[str]:
    kept = f" Pods hold {result.held}, which stay." if result.held else ""
    return [f"Deleted {counted(result.freed, 'idle port')} from {counted(len(result.pools), 'pool')}.{kept}"]
