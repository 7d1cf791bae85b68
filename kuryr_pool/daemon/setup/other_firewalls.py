"""Lets our links' packets past other firewalls whose forward chain drops by default, as Docker leaves it.

A packet must pass every table, so no rule of ours can do that. Our rules go at the chain's end, where they overrule
only its policy. Our own table has the last word on these packets.
"""

import json
import logging
import shutil
from pathlib import Path

from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.daemon.guard.forwarding import OUR_COMMENT
from kuryr_pool.daemon.kernel import nftables
from kuryr_pool.daemon.setup.filter_rules import LINKS
from kuryr_pool.model.reading import Json

LOG = logging.getLogger(__name__)

_LEGACY = {"ip_tables_names": "iptables-legacy", "ip6_tables_names": "ip6tables-legacy"}
_NFT_MATCHES = [f"{side} {link}" for link in LINKS for side in ("iifname", "oifname")]
_LEGACY_MATCHES = [(side, link.strip('"').replace("*", "+")) for link in LINKS for side in ("-i", "-o")]


class OtherFirewalls:
    """One thread calls it."""

    def __init__(self) -> None:
        self._generation: int | None = None
        self._in_nftables: list[str] = []
        self.refusals: list[str] = []  # the chains that drop by default and would not take our rules

    def ensure(self) -> None:
        if (generation := nftables.generation()) != self._generation:
            self._in_nftables, self._generation = _open_all(), generation
        refusals = self._in_nftables + [refusal for one in _legacy_programs() if (refusal := _open_legacy(one))]
        for refusal in set(refusals).difference(self.refusals):
            LOG.warning("%s", refusal)
        self.refusals = refusals

    def remove(self) -> None:
        self._generation = None
        for chain in _forward_chains():
            _change(*({"delete": {"rule": rule}} for rule in _our_rules(chain)))
        for program in filter(shutil.which, _legacy_programs()):
            for rule in _legacy_rules(program):
                if _is_ours(rule):
                    nftables.run(program, "--wait", "-D", *rule[1:])


def _forward_chains() -> list[Json]:
    chains = (entry["chain"] for entry in _list({"chains": {}}) if "chain" in entry)
    return [one for one in chains if one.get("hook") == "forward" and one["family"] in ("ip", "ip6", "inet")]


def _our_rules(chain: Json) -> list[Json]:
    listing = _list({"chain": {key: chain[key] for key in ("family", "table", "name")}})
    return [entry["rule"] for entry in listing if entry.get("rule", {}).get("comment") == OUR_COMMENT]


def _open_all() -> list[str]:
    try:
        chains = [chain for chain in _forward_chains() if chain.get("policy") == "drop"]
    except NodeError as error:  # Our own tables are in place, so this keeps no pod from starting.
        return [f"the node's other firewalls cannot be read, and may drop pods' packets: {error}"]
    return [refusal for chain in chains if (refusal := _open(chain))]


def _open(chain: Json) -> str | None:
    try:
        present = _our_rules(chain)
        if len(present) < len(_NFT_MATCHES):
            place = {"family": chain["family"], "table": chain["table"], "chain": chain["name"], "comment": OUR_COMMENT}
            additions = ({"add": {"rule": place | {"expr": _accepting(match)}}} for match in _NFT_MATCHES)
            _change(*({"delete": {"rule": rule}} for rule in present), *additions)
    except NodeError as error:
        return f"the chain {chain['name']} of table {chain['table']} drops pods' packets, and takes no rule: {error}"
    return None


def _accepting(match: str) -> list[Json]:
    """In the form that iptables-nft can still read the chain with."""
    key, link = match.split()
    comparison = {"op": "==", "left": {"meta": {"key": key}}, "right": link.strip('"')}
    return [{"match": comparison}, {"counter": None}, {"accept": None}]


def _list(what: Json) -> list[Json]:
    """Names that others chose stay data, since nft is spoken to in JSON."""
    entries: list[Json] = json.loads(nftables.nft(json.dumps({"nftables": [{"list": what}]}), "--json"))["nftables"]
    return entries


def _change(*commands: Json) -> None:
    if commands:
        nftables.nft(json.dumps({"nftables": commands}), "--json")


def _legacy_programs() -> list[str]:
    """Only where the table exists: listing it would make it."""
    names = {program: Path("/proc/thread-self/net", name) for name, program in _LEGACY.items()}
    return [program for program, path in names.items() if path.exists() and "filter" in path.read_text().split()]


def _legacy_rules(program: str) -> list[list[str]]:
    return [line.split() for line in nftables.run(program, "--wait", "-S", "FORWARD").splitlines()]


def _is_ours(rule: list[str]) -> bool:
    return tuple(rule[2:4]) in _LEGACY_MATCHES and rule[4:] == _legacy_tail()


def _legacy_tail() -> list[str]:
    return ["-m", "comment", "--comment", OUR_COMMENT, "-j", "ACCEPT"]


def _open_legacy(program: str) -> str | None:
    try:
        rules = _legacy_rules(program)
        present = {tuple(rule[2:4]) for rule in rules if _is_ours(rule)}
        for match in _LEGACY_MATCHES if ["-P", "FORWARD", "DROP"] in rules else ():
            if match not in present:
                nftables.run(program, "--wait", "-A", "FORWARD", *match, *_legacy_tail())
    except NodeError as error:
        return f"the node's legacy FORWARD chain may drop pods' packets, and cannot be read or added to: {error}"
    return None
