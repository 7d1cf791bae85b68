"""Floating IPs for audit and usage. In a cluster that uses none, these ask Neutron nothing."""

import functools
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from kuryr_pool.management.errands import from_cloud
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.protocol import Steps
from kuryr_pool.management.results import Discrepancy
from kuryr_pool.management.snapshot import FloatingIpState
from kuryr_pool.management.usage.results import FloatingIpUsage
from kuryr_pool.neutron.errors import NeutronError

_QUOTAS_WITHIN = 3.0


def discrepancies(leader: Leader, by_audit: str) -> Iterator[Discrepancy]:
    """Raises NeutronError."""
    known = leader.floating_ips()
    if not (known or leader.floating_ip_projects()):
        return
    listed = {one.id: one for one in leader.cloud.floating_ips.ours()}
    for one in listed.values():
        if not leader.is_left_over(one):
            continue
        detail = f"it is kept for {one.holder}, which is gone or no longer asks for one"
        if one.allocated and (use := leader.use_elsewhere(one)):
            yield Discrepancy(
                "FloatingIPInUse", one.address, "", f"{detail}. {use}", "detach it, or change its description"
            )
        else:
            yield Discrepancy("OrphanFloatingIP", one.address, "", detail, by_audit)
    for due in known:
        if due.id and due.id not in listed:
            detail = f"Neutron no longer has it for {due.holder}"
            yield Discrepancy("MissingFloatingIP", due.address or "", "", detail, by_audit)
        elif due.id and listed[due.id].port_id != due.port_id:
            detail = f"it does not lead to the port of {due.holder}"
            yield Discrepancy("MisplacedFloatingIP", due.address or "", "", detail, by_audit)


def usages(leader: Leader) -> Steps[tuple[FloatingIpUsage, ...]]:
    """One for each project that has or may have any."""
    counts: dict[str, Counter[FloatingIpState]] = {project: Counter() for project in leader.floating_ip_projects()}
    for one in leader.floating_ips():
        if one.project:
            counts.setdefault(one.project, Counter())[one.state] += 1
    found, deadline = [], leader.clock() + _QUOTAS_WITHIN
    for project, count in sorted(counts.items()):
        allocated, borrowed, waiting = (count[state] for state in FloatingIpState)
        usage = FloatingIpUsage(project, allocated, borrowed, waiting, "Neutron was too slow")
        try:
            if (patience := deadline - leader.clock()) > 0:
                question = functools.partial(leader.cloud.quotas, project, "floatingip")
                room = (yield from from_cloud(leader, question, patience))["floatingip"]
                usage = replace(usage, unknown=None, used=room.used, size=room.size, free=room.free)
        except NeutronError as error:
            usage = replace(usage, unknown=str(error))
        found.append(usage)
    return tuple(found)
