"""kuryr-pool pools list | show | create | free."""

import argparse
import functools
from typing import Any

from kuryr_pool.cli import candidates, consent
from kuryr_pool.cli.errors import OK
from kuryr_pool.cli.output import WIDE, Names, facts, show, table
from kuryr_pool.cli.parsing import Parser, add_command, add_namespace, add_verbs, comma_separated
from kuryr_pool.cli.session import Session
from kuryr_pool.management.protocol import MAX_ORDER, counted, some_of
from kuryr_pool.management.results import DIRECT, ROUTED, Created, Freed, PoolName, Pools, PoolView
from kuryr_pool.model.port import PoolKey, Profile
from kuryr_pool.model.reading import Json

WIDE_HEADINGS = ("POOL", "MIN", "MAX", "NODE-ADDRESS", "TRUNK")
_COUNTS = ("available", "held", "recyclable", "creating", "deleting")
_INTERFACES = {ROUTED: "main interfaces", DIRECT: "extra interfaces"}
NO_POOLS = "There are no pools. A pool appears with its first pod, or with: kuryr-pool pools create"


def add_parser(subparsers: Any) -> None:
    verbs = add_verbs(subparsers, "pools", "list, show, fill and empty pools", "pools list")
    listing = add_command(verbs, "list", "one line for each pool", _list, "pools list", "pools list -n shop -o wide")
    showing = add_command(verbs, "show", "each pool's ports", _show, "pools show node1")

    meaning = "add ports to a pool on each node, even past ports_pool_max"
    examples = "pools create node1 vm1 -n 20", "pools create --namespace shop --count 5"
    creating = add_command(verbs, "create", meaning, _create, *examples)
    meaning = f"for each node: 1 (the default) to {MAX_ORDER}"
    creating.add_argument("-n", "--num-ports", "--count", dest="count", type=_count, default=1, help=meaning)
    add_namespace(creating, "the pool for this namespace's next pods", short=False)

    meaning = "delete the ports that no pod holds; a pool then stays empty until its next pod"
    freeing = add_command(verbs, "free", meaning, _free, "pools free node1", "pools free --dry-run")
    consent.add_safeguards(freeing)

    for verb in (listing, showing, freeing):
        add_namespace(verb, "the pools that this namespace's pods use")
    for verb in (listing, showing, creating, freeing):
        add_pool_filters(verb)


def add_pool_filters(parser: Parser) -> None:
    """For `chosen_pools`, which also takes the command's --namespace."""
    several: dict[str, Any] = {"action": "extend", "type": comma_separated, "default": []}
    for action in (
        parser.add_argument("nodes", nargs="*", metavar="NODE", help="a node's name or address; default: every node"),
        parser.add_argument("--node", "--trunk", dest="more_nodes", metavar="NODE", help="the same as NODE", **several),
    ):
        candidates.offer(candidates.nodes, action)
    parser.add_argument("--project", metavar="NAME_OR_ID")
    parser.add_argument("--subnet", dest="subnets", metavar="NAME_OR_ID", **several)
    parser.add_argument("--security-group", "--sg", dest="security_groups", metavar="NAME_OR_ID", **several)
    parser.add_argument("--link", choices=(ROUTED, DIRECT), help="the pools for main interfaces, or for extra ones")


def chosen_pools(arguments: argparse.Namespace) -> Json:
    names = ("namespace", "project", "subnets", "security_groups", "link")
    which = {name: value for name in names if (value := getattr(arguments, name)) not in (None, [])}
    return which | {"nodes": arguments.nodes + arguments.more_nodes}


def _count(word: str) -> int:
    if not (word.strip().isdecimal() and len(word) < 10 and 1 <= int(word) <= MAX_ORDER):
        hint = "; for a namespace, write --namespace" if word[:1].isalpha() else ""
        raise argparse.ArgumentTypeError(f"{word!r:.40} is not a number from 1 to {MAX_ORDER}{hint}")
    return int(word)


def _list(arguments: argparse.Namespace, session: Session) -> int:
    result = session.call("pools.list", Pools, chosen_pools(arguments))
    show(result, arguments.output, functools.partial(_listed, wide=arguments.output == WIDE))
    return OK


def _show(arguments: argparse.Namespace, session: Session) -> int:
    show(session.call("pools.show", Pools, chosen_pools(arguments)), arguments.output, _shown)
    return OK


def _create(arguments: argparse.Namespace, session: Session) -> int:
    result = session.call("pools.create", Created, chosen_pools(arguments) | {"count": arguments.count})
    show(result, arguments.output, _created)
    return OK


def _free(arguments: argparse.Namespace, session: Session) -> int:
    which = chosen_pools(arguments)
    if not (which["nodes"] or "namespace" in which) and consent.should_ask(arguments):
        session.name_cluster()
        consent.ask("Delete the idle ports on every node of this cluster?")
    # The last release's controller knows no dry run, and refuses the argument even when it is false.
    result = session.call("pools.free", Freed, which | ({"dry_run": True} if arguments.dry_run else {}))
    show(result, arguments.output, functools.partial(_freed, dry_run=arguments.dry_run))
    return OK


def _listed(result: Pools, wide: bool) -> list[str]:
    pools, short = result.pools, Names(result).short
    headings = ("NODE", "DRIVER", "PROJECT", "SUBNETS", "GROUPS", *map(str.upper, _COUNTS), "WAITING", "TROUBLE")
    rows = [
        (
            *(node_of(pool), pool.driver, short([pool.project])),
            *(short(pool.subnets), short(pool.security_groups), *(getattr(pool, state) for state in _COUNTS)),
            *(pool.waiting_pods, pool.trouble and pool.trouble.reason),
            *(wide_cells(pool) if wide else ()),
        )
        for pool in pools
    ]
    lines = table(headings + WIDE_HEADINGS if wide else headings, rows) if pools else [NO_POOLS]
    if isinstance(result.claimed, int):
        lines.append(f"Claims keep {counted(result.claimed, 'port')} in no pool: see ports list --state claimed")
    return lines


def wide_cells(pool: PoolView) -> tuple[object, ...]:
    return label_of(pool), pool.min, pool.max, pool.node_address, pool.trunk


def label_of(pool: PoolName) -> str:
    """As the metrics have it."""
    profile = Profile(pool.project, pool.security_groups, pool.subnets)
    return PoolKey(pool.node, pool.driver, profile, pool.link == DIRECT).label


def node_of(pool: PoolName) -> str:
    """For a table, in which the two kinds of pool may differ in nothing else."""
    return f"{pool.node}/{DIRECT}" if pool.link == DIRECT else pool.node


def _shown(result: Pools) -> list[str]:
    lines = []
    for pool in result.pools:
        rows = [(port.id, port.addresses, port.mac, port.vlan, port.state, port.pod) for port in pool.ports or ()]
        lines += [
            "",
            *describe_pool(pool, Names(result)),
            *table(("PORT", "ADDRESSES", "MAC", "VLAN", "STATE", "POD"), rows),
        ]
    return lines[1:] or [NO_POOLS]


def describe_pool(pool: PoolName, names: Names, with_trouble: bool = True) -> list[str]:
    view = pool if isinstance(pool, PoolView) else None
    lines = facts(
        Node=f"{pool.node} ({pool.driver})",
        Trunk=view and view.trunk,
        For=_INTERFACES.get(pool.link or ""),
        Project=pool.project,
        Subnets=", ".join(pool.subnets),
        Groups=", ".join(pool.security_groups),
        Pool=view and ", ".join(f"{getattr(view, one)} {one}" for one in _COUNTS) + f"; min {view.min}, max {view.max}",
        Trouble=view and with_trouble and view.trouble,
    )
    return list(map(names.within, lines))


def _created(result: Created) -> list[str]:
    return [f"Added {counted(pool.created, 'port')} to the pool on {pool.node}." for pool in result.pools]


def _freed(result: Freed, dry_run: bool) -> list[str]:
    what = f"{counted(result.freed, 'idle port')} from {counted(len(result.pools), 'pool')}"
    kept = f" Pods hold {result.held}, which stay." if result.held else ""
    kept += f" Claims keep {result.claimed}, which stay." if result.claimed else ""
    if not dry_run:
        return [f"Deleted {what}.{kept}"]
    where = f" on {some_of(sorted({pool.node for pool in result.pools}))}" if result.pools else ""
    return [f"Would delete {what}{where}.{kept}", consent.DRY_RUN]
