"""One wrong answer does no lasting harm: each kind of call is spoilt in turn, as by a starting server."""

import collections
import itertools
import random
import re
from functools import partial
from operator import attrgetter

import pytest

from kuryr_pool.drivers.projects import PROJECT_ANNOTATION
from kuryr_pool.model.choices import GROUPS_ANNOTATION
from tests.support.fault_rules import Answer, refuse
from tests.support.policies import allow
from tests.support.simulation import World

SEED = 11
SERVERS = {"neutron": attrgetter("neutron"), "keystone": attrgetter("neutron.keystone"), "kube": attrgetter("kube")}
OPTIONS = {
    **dict.fromkeys(("pod_project_driver", "pod_security_groups_driver"), "annotation"),
    "pod_subnets_driver": "namespace",
    "ports_pool_min": 1,
    "ports_pool_batch": 2,
    "ports_pool_max": 2,
    "ports_pool_update_frequency": 3,
}
NAMED = ("pods", "namespaces", "nodes", "portinventories", "addresssets", "peersets")
ID = re.compile("|".join([r"[0-9a-f-]{32,36}", *(f"(?<=/{collection}/)[^/]+" for collection in NAMED)]))


def empty(work):
    """Only a list can be empty."""
    answer = work()
    return Answer(200, {name: [] if isinstance(value, list) else value for name, value in answer.body.items()})


WAYS = {
    "empty": empty,
    "403": refuse(403, "PolicyNotAuthorized"),
    "404 of the resource": refuse(404, "ResourceNotFound"),
    "404 of the path": refuse(404, "HTTPNotFound"),
    "503": refuse(503),
}


def kind_of(call):
    """Lists that filter by different things serve different purposes."""
    filters = sorted(call.query.keys() - {"fields", "limit"})
    return f"{call.method} {ID.sub('*', call.path)} {','.join(filters)}"


def story(world):
    """A cluster's life, in which the controller makes each kind of call. Returns the pods that run at its end."""
    neutron, vm = world.neutron, world.add_vm()
    project, group = neutron.add_project(), neutron.add_group()
    world.configure(allowed_projects=(project,), allowed_security_groups=(group,), **OPTIONS)
    world.add_namespace("shop", {GROUPS_ANNOTATION: group})
    world.add_namespace("tenant", {PROJECT_ANNOTATION: project})
    world.add_namespace("typo", {PROJECT_ANNOTATION: "f" * 32})
    neutron.attach(vm.trunk, theirs := neutron.add_port(name="db-vip")["id"], 7)
    world.foreign(theirs)
    world.add_policy(allow("ingress", {"podSelector": {}}), namespace="shop")
    world.run_old_daemons("node2")  # so all that old pods need is made, and goes when that node does
    world.start()
    pods = [world.start_pod(node, namespace) for node in ("node1", "vm1") for namespace in ("default", "shop")]
    pods += [world.start_pod(node, "tenant") for node in ("node2", "vm1")]
    refused = world.create_pod("node1", "typo")
    world.run(20)

    exposed, dirty = pods.pop(0), pods.pop(1)
    neutron.create("floatingip", port_id=exposed.port_id)
    neutron.change_port(dirty.port_id, allowed_address_pairs=[{"ip_address": "0.0.0.0/0"}])
    for pod in (exposed, dirty):
        pod.delete()
    world.run(30)
    pods += [*world.start_pods(3, "node1"), *world.start_pods(3, "vm1")]
    ports = {pod: pod.port_id for pod in pods}

    assert world.neutron.store.routers[neutron.router]["routes"]
    world.start()
    pods.append(world.start_pod("vm1", "shop"))
    world.run(20)
    world.delete_namespace("tenant")
    world.delete_node("node2")
    pods = [pod for pod in pods if pod.namespace != "tenant"]
    world.run(400)
    world.settle(waiting=[refused], probe="node1")
    assert all(ports.get(pod, pod.port_id) == pod.port_id for pod in pods), "a running pod was given another port"
    return pods


def outcome(world, pods):
    """All that must come out the same. How many idle ports are left depends on when a refill came."""
    store = world.neutron.store
    gateways = [spec.gateway for spec in world.specs()]
    return {
        "pods": [
            (pod.namespace, pod.node, len(pod.port["security_groups"]), f"/{pod.name}/" in pod.port["name"])
            for pod in pods
        ],
        "gateways": sorted((one.service_ranges, one.node_ranges, one.pod_ranges) for one in gateways),
        "networks": sorted(row["name"].partition("/")[2] for row in store.networks.rows.values()),
        "subnets": sorted(row["name"].partition("/")[2] for row in store.subnets.rows.values()),
        "groups": sorted(row["name"] for row in store.security_groups.rows.values()),
        "rules": len(store.security_group_rules.rows),
        "address sets": {name: one["spec"] for name, one in world.kube.objects["addresssets"].items()},
        "peers": world.peers() == {pod.ip for pod in pods if pod.namespace == "shop"},
        "routed subnets": store.ports.count("device_id", world.neutron.router),
        "routes": len(store.routers[world.neutron.router]["routes"]),
        "projects": {row["project_id"] for row in store.ports.rows.values()} - store.projects,
        "floating IPs": [row["port_id"] for row in store.floatingips.rows.values()],
    }


def live(spoil=None):
    with World() as world:
        rule = spoil(world) if spoil else None
        result = outcome(world, story(world))
        assert rule is None or rule.hits == 1
        return world, result


@pytest.fixture(scope="module")
def flawless():
    world, result = live()
    counts = {server: collections.Counter(map(kind_of, of(world).faults.calls)) for server, of in SERVERS.items()}
    assert all(counts.values())
    assert result["peers"]
    return counts, result


def failures(flawless, server, way, occurrences):
    counts, expected = flawless
    found = {}
    for kind, count in sorted(counts[server].items()):
        if way == "empty" and not (kind.startswith("GET") and not kind.split()[1].endswith(("*", "details"))):
            continue
        for occurrence in occurrences(kind, count):

            def spoil(world, kind=kind, occurrence=occurrence):
                seen = itertools.count()
                chosen = lambda call: kind_of(call) == kind and next(seen) == occurrence  # noqa: E731
                return SERVERS[server](world).faults.on(".*", WAYS[way], when=chosen)

            try:
                _, result = live(spoil)
                assert result == expected
            except AssertionError as error:
                found[kind, occurrence] = str(error)[:600]
    return found


def test_the_story_makes_every_kind_of_write(flawless):
    counts, _ = flawless
    writes = {kind.rstrip() for kind in counts["neutron"] if not kind.startswith("GET")}
    assert writes == {
        *(f"POST /{name}" for name in ("ports", "networks", "subnets", "security-groups", "security-group-rules")),
        *(
            f"PUT /routers/*/{verb}_{what}"
            for verb in ("add", "remove")
            for what in ("router_interface", "extraroutes")
        ),
        *("PUT /ports/*", "PUT /trunks/*/add_subports", "PUT /trunks/*/remove_subports"),
        *("DELETE /ports/*", "DELETE /networks/*", "DELETE /security-group-rules/*"),
    }


@pytest.mark.parametrize("server", SERVERS)
def test_one_wrong_answer_to_any_kind_of_call_does_no_lasting_harm(flawless, server):
    """One call of each kind gets an empty list, and one gets one of the refusals."""

    def one_at_random(way, kind, count):
        chance = random.Random(f"{SEED} {kind}")
        return [chance.randrange(count)] if way in ("empty", chance.choice(sorted(WAYS.keys() - {"empty"}))) else []

    found = {way: failures(flawless, server, way, partial(one_at_random, way)) for way in WAYS}
    assert found == {way: {} for way in WAYS}


@pytest.mark.long
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("server", SERVERS)
def test_one_wrong_answer_to_any_call_at_all_does_no_lasting_harm(flawless, server, way):
    assert failures(flawless, server, way, lambda kind, count: range(count)) == {}
