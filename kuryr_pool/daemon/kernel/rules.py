"""Routing rules, which choose a packet's table.

Whenever systemd-networkd configures a link, it deletes every rule that it does not know, but for those of the protocol
`kernel`. So ours have that protocol, and are marked by `suppress_ifgroup`, with a group that none of our links is in.
"""

import struct
from dataclasses import dataclass

from pyroute2.netlink import NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL
from pyroute2.netlink.rtnl import RTM_DELRULE, RTM_GETRULE, RTM_NEWRULE
from pyroute2.netlink.rtnl.fibmsg import FR_ACT_GOTO, FR_ACT_NOP, FR_ACT_TO_TBL, fibmsg

from kuryr_pool.daemon.kernel.addressing import FAMILY
from kuryr_pool.daemon.kernel.netlink import Netlink, attribute, decode, encode
from kuryr_pool.model.addresses import IpAddress


@dataclass(frozen=True, slots=True)
class Rule:
    """With neither a table nor a `goto`, it is only a place to go to."""

    version: int
    priority: int
    link: str | None = None  # that the packet came in on
    mark: int | None = None
    mask: int | None = None
    table: int | None = None
    goto: int | None = None  # a later priority; the kernel passes the rule over while that has no rule
    source: IpAddress | None = None  # only ever written


_KERNEL, _OUR_GROUP = 2, 107
_OURS = attribute(13, struct.pack("=I", _OUR_GROUP))  # FRA_SUPPRESS_IFGROUP
_ATTRIBUTES = {
    "link": "FRA_IIFNAME",
    "mark": "FRA_FWMARK",
    "mask": "FRA_FWMASK",
    "table": "FRA_TABLE",
    "goto": "FRA_GOTO",
}


def _request(kind: int, flags: int, rule: Rule) -> bytes:
    attributes = [(name, value) for field, name in _ATTRIBUTES.items() if (value := getattr(rule, field))]
    attributes += [("FRA_PRIORITY", rule.priority), ("FRA_PROTOCOL", _KERNEL), ("FRA_SUPPRESS_IFGROUP", _OUR_GROUP)]
    action = FR_ACT_TO_TBL if rule.table else FR_ACT_GOTO if rule.goto else FR_ACT_NOP
    attributes += [("FRA_SRC", str(rule.source))] if rule.source else []
    length = rule.source.max_prefixlen if rule.source else 0
    return encode(fibmsg, kind, flags, attributes, family=FAMILY[rule.version], action=action, src_len=length)


def add(rule: Rule) -> bytes:
    return _request(RTM_NEWRULE, NLM_F_CREATE | NLM_F_EXCL, rule)


def remove(rule: Rule) -> bytes:
    """The kernel deletes a rule only if it has our mark, which the request names."""
    return _request(RTM_DELRULE, 0, rule)


def dump(netlink: Netlink, *, ours: bool) -> list[Rule]:
    versions = {family: version for version, family in FAMILY.items()}
    replies = netlink.query(encode(fibmsg, RTM_GETRULE, NLM_F_DUMP, []))
    messages = (decode(fibmsg, data) for data in replies if (_OURS in data) == ours)
    return [
        Rule(
            versions[message["family"]],
            message.get_attr("FRA_PRIORITY", 0),
            **{field: message.get_attr(name) or None for field, name in _ATTRIBUTES.items()},
        )
        for message in messages
        if message["family"] in versions
    ]
