"""The routing rules, walked as the kernel walks them."""

import uuid

import pytest

from kuryr_pool.daemon.guard.routed import PORT_INDEXES, pod_link
from kuryr_pool.daemon.links.numbering import Numbering

PORTS = dict(zip((str(uuid.uuid5(uuid.NAMESPACE_OID, str(n))) for n in range(250)), PORT_INDEXES, strict=False))


def walk(numbering, link, mark):
    """Return the table that a packet gets, or None, and how many rules it met."""
    rules = numbering.common_rules(4) + [numbering.port_rule(4, *port) for port in PORTS.items()]
    assert {rule.priority for rule in rules} <= set(numbering.priorities)
    met, skip_to = 0, 0
    for rule in sorted(rules, key=lambda rule: rule.priority):
        if rule.priority >= skip_to:
            met += 1
            if rule.link in (None, link) and mark & (rule.mask or 0) == (rule.mark or 0):
                if rule.table:
                    return rule.table, met
                skip_to = rule.goto or 0
    return None, met


@pytest.mark.parametrize("first_mark_bit", [0, 24, 28])
def test_a_pods_packet_finds_its_table_with_any_marks_of_others_and_meets_few_rules(first_mark_bit):
    numbering = Numbering(1000, 3070, first_mark_bit)
    others = 0xFFFFFFFF ^ numbering.by_node

    for port_id, index in PORTS.items():
        table, met = walk(numbering, pod_link(port_id), numbering.mark(port_id) | others)
        assert (table, met < 40) == (numbering.table(index), True)
        assert walk(numbering, pod_link(port_id), others)[0] == numbering.table(index)
        assert walk(numbering, pod_link(port_id), numbering.by_node) == (None, 3)
