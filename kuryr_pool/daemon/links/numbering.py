"""The node's shared numbers that the routed link takes: tables, rule priorities and bits of the packet mark.

A rule for each port sends its pod's packets to the port's table. So that a packet need not walk them all, the ports are
in groups, and the filter marks a packet with its group. The mark only saves time: without it, the walk is long.

    priority      rule
    P             the node's own packets, and those marked `by_node`: goto END
    P+2G-1        the steps of a binary search: those marked with a later group H, or one under it: goto P+2H-1
    P+2G          for each port of group G, those from its pod: the port's table
    P+2G+1        those marked G: goto END
    END = P+30    nothing; the node's other rules follow
"""

from dataclasses import dataclass

from kuryr_pool.config.daemon import CniDaemon
from kuryr_pool.daemon.guard.routed import PORT_INDEXES, pod_link
from kuryr_pool.daemon.kernel.rules import Rule

_GROUPS = range(1, 15)


@dataclass(frozen=True, slots=True)
class Numbering:
    first_table: int
    first_priority: int
    first_mark_bit: int

    @classmethod
    def of(cls, settings: CniDaemon) -> "Numbering":
        return cls(settings.first_route_table, settings.first_rule_priority, settings.first_mark_bit)

    @property
    def by_node(self) -> int:
        """The mark of a connection that the node routes as its own, and not by a port. It is all four of our bits."""
        return 0xF << self.first_mark_bit

    @property
    def priorities(self) -> range:
        return range(self.first_priority, self._start_of(_GROUPS.stop) + 1)

    def mark(self, port_id: str) -> int:
        return _group(port_id) << self.first_mark_bit

    def table(self, index: int) -> int:
        """That of the port whose link has the index. No port has `first_table` itself."""
        return self.first_table + 1 + index - PORT_INDEXES.start

    def port_rule(self, version: int, port_id: str, index: int) -> Rule:
        return Rule(version, self._start_of(_group(port_id)), link=pod_link(port_id), table=self.table(index))

    def common_rules(self, version: int) -> list[Rule]:
        first, end, mask = self.first_priority, self.priorities[-1], self.by_node
        rules = [Rule(version, end), Rule(version, first, link="lo", goto=end)]
        rules.append(Rule(version, first, mark=self.by_node, mask=mask, goto=end))
        for group in _GROUPS:
            start, mark = self._start_of(group), group << self.first_mark_bit
            lowest_bit = group & -group
            parent = max(group - lowest_bit, _GROUPS.start)
            if group != parent:
                upper_bits = mask & -(lowest_bit << self.first_mark_bit)
                rules.append(Rule(version, self._start_of(parent) - 1, mark=mark, mask=upper_bits, goto=start - 1))
            rules.append(Rule(version, start + 1, mark=mark, mask=mask, goto=end))
        return rules

    def _start_of(self, group: int) -> int:
        return self.first_priority + 2 * group


def _group(port_id: str) -> int:
    return _GROUPS[int(port_id[:8], 16) % len(_GROUPS)]
