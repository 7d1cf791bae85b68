"""Which release each part of the cluster runs."""

from collections import defaultdict

from kuryr_pool import __version__
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.results import DaemonRelease, Versions


def versions(leader: Leader) -> Versions:
    """A daemon's is the one that it last reported."""
    nodes = defaultdict(list)
    for node in leader.nodes():
        if node.answered and not node.gone:
            nodes[node.release].append(node.name)
    daemons = (DaemonRelease(release, tuple(sorted(names))) for release, names in nodes.items())
    return Versions(__version__, tuple(sorted(daemons, key=lambda one: one.version or "")))
