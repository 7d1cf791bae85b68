"""The simulated cluster's namespaces, workloads and NetworkPolicies."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from kuryr_lab.api import Api

from kuryr_pool.daemon.cluster.policies import peer_selector
from kuryr_pool.kube import paths
from kuryr_pool.policy.parsing import parse_policy
from kuryr_pool.policy.permits import queries
from kuryr_pool.policy.selectors import NAME_LABEL

REPLICAS, _APPS_A_NAMESPACE = 5, 10


def namespace_of(app: int) -> str:
    return f"team-{app // _APPS_A_NAMESPACE}"


def first_app_beyond(app: int, namespaces: int) -> int:
    """Return the first app of the next namespace, or of one so many further."""
    return (app // _APPS_A_NAMESPACE + 1 + namespaces) * _APPS_A_NAMESPACE


def labels_of(app: int) -> dict[str, str]:
    return {"app": f"app-{app}"}


def policy_of(app: int) -> dict[str, Any]:
    """An app admits the next one and a monitor's namespace. The first, like cluster DNS, admits every pod."""
    monitor = {"namespaceSelector": {"matchLabels": {NAME_LABEL: "monitoring"}}}
    peers = [{"podSelector": {"matchLabels": labels_of(app + 1)}}, monitor] if app else [{"namespaceSelector": {}}]
    spec = {"podSelector": {"matchLabels": labels_of(app)}, "ingress": [{"from": peers, "ports": [{"port": 8080}]}]}
    return {"metadata": {"name": f"app-{app}", "namespace": namespace_of(app), "uid": ""}, "spec": spec}


def peer_sets(server: Api, apps: Iterable[int] | None = None) -> list[Any]:
    """Those that the daemon of a node with these apps watches, or all."""
    if apps is None:
        return list(server.get(paths.PEER_SETS)["items"])
    groups = {query.group for app in apps for query in queries(parse_policy(policy_of(app)))}
    return list(server.get(paths.PEER_SETS, **peer_selector(groups))["items"])


def addresses_in(sets: Iterable[Any]) -> Iterator[str]:
    return (address for one in sets for listed in one["spec"]["members"].values() for address in listed)


def size_of(sets: list[Any]) -> int:
    return len(json.dumps(sets, separators=(",", ":")))
