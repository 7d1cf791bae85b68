"""Teams that join a running cluster, each with a project, a subnet, a group and a NetworkProfile."""

import ipaddress
import secrets
from collections.abc import Iterable
from typing import Any

from kuryr_lab.api import Api

from kuryr_pool.kube import paths
from kuryr_pool.model import API_VERSION
from kuryr_pool.policy.selectors import NAME_LABEL

from . import tenants

_RANGE = ipaddress.ip_network("10.64.0.0/12")


def add(server: Api, cloud: Any, apps: Iterable[int]) -> None:
    """One for the namespace of each app."""
    for app, cidr in zip(apps, _RANGE.subnets(new_prefix=24), strict=False):
        name, project = tenants.namespace_of(app), secrets.token_hex(16)
        own = {"name": name, "project_id": project}
        cloud.create("subnet", network_id=cloud.create("network", **own)["id"], cidr=str(cidr), **own)
        cloud.create("security_group", **own)
        selector = {"matchLabels": {NAME_LABEL: name}}
        spec = {"namespaceSelector": selector, "project": project, "subnets": [name], "securityGroups": [name]}
        profile = {"apiVersion": API_VERSION, "kind": "NetworkProfile", "metadata": {"name": name}, "spec": spec}
        server.call("POST", paths.NETWORK_PROFILES, profile)


def are_ready(server: Api) -> bool:
    conditions = (one.get("status", {}).get("conditions", ()) for one in server.get(paths.NETWORK_PROFILES)["items"])
    return all(any((one["type"], one["status"]) == ("Ready", "True") for one in some) for some in conditions)
