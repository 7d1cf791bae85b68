"""NetworkProfiles: what a team's pods get, what they may choose, and what a wrong profile does."""

import ipaddress
from types import SimpleNamespace

import pytest

from kuryr_pool.drivers.projects import PROJECT_ANNOTATION
from kuryr_pool.kube import paths
from kuryr_pool.model.choices import GROUPS_ANNOTATION
from kuryr_pool.model.cluster import NETWORKS_ANNOTATION
from tests.support.fault_rules import FOREVER, Answer
from tests.support.simulation.world import SERVICE_RANGE
from tests.support.teams import add_team

NOWHERE = "99999999-0000-4000-8000-000000000000"


def team(world, name, cidr, routed=True):
    """A project with a subnet, a subnet pool and two groups, and a namespace of that name."""
    neutron = world.neutron
    project = neutron.add_project()
    network = neutron.create("network", project_id=project)["id"]
    subnet = neutron.create("subnet", network_id=network, cidr=cidr, project_id=project, name=f"{name}-pods")["id"]
    if routed:
        neutron.admin("PUT", f"/routers/{neutron.router}/add_router_interface", {"subnet_id": subnet})
    group, other = (neutron.create("security_group", project_id=project, name=one)["id"] for one in ("pods", "web"))
    prefix = f"172.{cidr.split('.')[1]}.0.0/16"
    pool = neutron.create("subnetpool", project_id=project, prefixes=[prefix], name=f"{name}-pool")["id"]
    world.add_namespace(name, team=name)
    spec = {"project": project, "subnets": [f"{name}-pods"], "securityGroups": ["pods"]}
    return SimpleNamespace(
        project=project, network=network, subnet=subnet, pool=pool, group=group, other=other, spec=spec
    )


@pytest.fixture
def red(world):
    return team(world, "red", "10.41.0.0/24")


@pytest.fixture
def blue(world):
    return team(world, "blue", "10.42.0.0/24")


def given(world, pod):
    port = world.neutron.store.ports[pod.port_id]
    return port["project_id"], port["fixed_ips"][0]["subnet_id"], port["security_groups"]


def status(world, name):
    return world.kube.objects["networkprofiles"]["", name]["status"]


def condition(world, name, kind="Ready"):
    (found,) = (one for one in status(world, name)["conditions"] if one["type"] == kind)
    return found["status"], found["reason"], found["message"]


def refusal(world, namespace, **details):
    pod = world.create_pod(namespace=namespace, **details)
    world.run(30)
    assert not pod.running
    return pod


def annotate(world, namespace, annotations):
    world.kube.admin("PATCH", paths.named(paths.NAMESPACES, namespace), {"metadata": {"annotations": annotations}})


def namespace_events(world, name):
    return world.events(world.kube.objects["namespaces"]["", name]["metadata"]["uid"])


def test_each_team_gets_its_own_with_no_restart_and_the_rest_get_the_default(world, red, blue):
    world.add_vm()
    world.start()
    world.put_profile("red", **red.spec | {"subnets": [" RED-Pods "], "project": red.project.upper()})
    world.put_profile("blue", project=blue.project, subnetPool="blue-pool", prefixLength=26, securityGroups=["pods"])
    world.add_namespace("blue-2", team="blue")
    pods = [world.start_pod("vm1", name) for name in ("blue", "blue-2")]

    assert given(world, world.start_pod(namespace="red")) == (red.project, red.subnet, [red.group])
    assert given(world, world.start_pod()) == (world.neutron.project, world.neutron.subnet, [world.neutron.group])
    subnets = [world.neutron.store.subnets[given(world, pod)[1]] for pod in pods]
    assert [(one["cidr"], one["project_id"]) for one in sorted(subnets, key=lambda one: one["cidr"])] == [
        ("172.42.0.0/26", blue.project),
        ("172.42.0.64/26", blue.project),
    ]
    assert given(world, pods[0])[::2] == (blue.project, [blue.group])
    world.run(2)
    assert (condition(world, "blue")[0], status(world, "blue")["namespaces"]) == ("True", 2)
    routed = {str(cidr) for cidr in world.nodes["node2"].inventory.spec.gateway.pod_ranges}
    assert routed == {"10.41.0.0/24", "172.42.0.0/16"}
    world.settle()
    world.assert_nothing_more_is_written()


def test_a_namespaces_network_goes_with_it_even_after_its_profile(world, blue):
    world.put_profile("blue", project=blue.project, subnetPool=blue.pool)
    world.start(pod_router="")
    subnet = given(world, world.start_pod(namespace="blue"))[1]
    world.delete_profile("blue")
    world.start()
    world.delete_namespace("blue")
    world.wait_until(lambda: subnet not in world.neutron.store.subnets.rows)


def test_a_profile_wins_over_the_namespace_driver_which_makes_nothing_in_vain(world, red, blue):
    world.put_profile("red", **red.spec)
    world.start(pod_subnets_driver="namespace")
    before = world.start_pod(namespace="blue")
    world.put_profile("blue", project=blue.project, subnetPool=blue.pool)
    after = world.start_pod(namespace="blue")

    assert given(world, world.start_pod(namespace="red"))[1] == red.subnet
    assert not [one for one in world.neutron.store.networks.rows.values() if one["name"].endswith("/red")]
    assert (before.ip.startswith("10.128."), after.ip.startswith("172.42.")) == (True, True)
    world.settle()


def test_a_namespace_may_choose_only_what_its_own_profile_allows(world, red, blue):
    world.put_profile("red", **red.spec, allowed={"securityGroups": ["web"], "projects": [world.neutron.project]})
    world.put_profile("blue", **blue.spec)
    world.start()
    annotate(world, "red", {GROUPS_ANNOTATION: "Web, pods"})
    assert sorted(given(world, world.start_pod(namespace="red"))[2]) == sorted([red.group, red.other])
    annotate(world, "red", {GROUPS_ANNOTATION: red.other, PROJECT_ANNOTATION: world.neutron.project})
    assert given(world, world.start_pod(namespace="red")) == (world.neutron.project, red.subnet, [red.other])

    for annotations, reason in (
        ({GROUPS_ANNOTATION: red.other}, "SecurityGroupNotAllowed"),
        ({GROUPS_ANNOTATION: world.neutron.group}, "SecurityGroupNotAllowed"),
        ({GROUPS_ANNOTATION: None, PROJECT_ANNOTATION: red.project}, "ProjectNotAllowed"),
        ({PROJECT_ANNOTATION: None, GROUPS_ANNOTATION[:-1]: blue.group}, "InvalidSecurityGroups"),
    ):
        annotate(world, "blue", annotations)
        assert reason in refusal(world, "blue").events


@pytest.mark.parametrize("listed", [False, True])
def test_no_allow_list_opens_a_teams_project_or_group_to_another_namespace(world, red, listed):
    world.put_profile("red", **red.spec)
    world.add_namespace("third", {PROJECT_ANNOTATION: red.project})
    world.add_namespace("fourth", {GROUPS_ANNOTATION: red.group})
    world.start(
        pod_project_driver="annotation",
        pod_security_groups_driver="annotation",
        allowed_projects=(red.project if listed else "*",),
        allowed_security_groups=(red.group if listed else "*",),
    )
    assert "NetworkProfile" in refusal(world, "third").events["ProjectNotAllowed"]
    assert "NetworkProfile" in refusal(world, "fourth").events["SecurityGroupNotAllowed"]


def test_an_extra_interface_is_only_on_what_the_profile_allows(world, red, blue):
    storage = world.neutron.add_subnet("10.50.0.0/24")
    world.neutron.store.change(world.neutron.store.subnets, storage, {"project_id": world.neutron.project})
    world.put_profile("red", **red.spec, allowed={"subnets": [storage]})
    world.put_profile("blue", **blue.spec)
    world.start(multi_vif_drivers=("npwg_multiple_interfaces",))
    for namespace, name, subnet in (
        *((one, "storage", storage) for one in ("red", "blue", "default")),
        ("blue", "theirs", red.subnet),
        ("blue", "common", world.neutron.subnet),
    ):
        world.define_network(name, subnet, namespace)
        if namespace != "red":
            assert "SubnetNotAllowed" in refusal(world, namespace, annotations={NETWORKS_ANNOTATION: name}).events
    world.start_pod(namespace="red", annotations={NETWORKS_ANNOTATION: "storage"})
    world.run(400)
    assert [
        port for port in world.idle_ports() if world.neutron.store.ports[port]["fixed_ips"][0]["subnet_id"] == storage
    ]


def wrong_specs(world, red, blue):
    neutron = world.neutron
    twin = neutron.create(
        "subnet", network_id=neutron.create("network")["id"], cidr="10.42.0.128/25", project_id=red.project
    )
    nodes = neutron.create(
        "subnet", network_id=neutron.create("network")["id"], cidr="172.30.0.0/24", project_id=red.project
    )
    for _ in range(2):
        neutron.create("security_group", project_id=red.project, name="twice")
    pool = {"subnets": [], "subnetPool": red.pool}
    for name, prefix in (("wide", "172.16.0.0/12"), ("services", SERVICE_RANGE)):
        neutron.create("subnetpool", project_id=red.project, prefixes=[prefix], name=name)
    return [
        ({"project": "f" * 32}, "ProjectNotFound", "f" * 32),
        ({"project": "nobody"}, "ProjectNotFound", "nobody"),
        ({"subnets": [NOWHERE]}, "SubnetNotFound", NOWHERE),
        ({"securityGroups": ["none"]}, "SecurityGroupNotFound", "none"),
        (pool | {"subnetPool": "none"}, "SubnetPoolNotFound", "none"),
        ({"subnets": ["blue-pods"]}, "ForeignResource", blue.project),
        ({"securityGroups": [blue.group]}, "ForeignResource", blue.project),
        ({"allowed": {"securityGroups": [blue.other]}}, "ForeignResource", blue.project),
        (pool | {"subnetPool": blue.pool}, "ForeignResource", blue.project),
        ({"subnets": [nodes["id"]]}, "ForeignResource", "nodes"),
        (pool | {"subnetPool": "wide"}, "ForeignResource", "nodes"),
        (pool | {"subnetPool": "services"}, "SubnetOverlaps", "the Services"),
        ({"subnets": [twin["id"]]}, "SubnetOverlaps", "NetworkProfile blue"),
        ({"subnets": [twin["id"], red.subnet]}, "InvalidProfile", "one network"),
        ({"securityGroups": ["twice"]}, "InvalidProfile", "give the id"),
        ({"securityGroups": []}, "InvalidProfile", "securityGroups"),
        ({"securityGroup": ["pods"]}, "InvalidProfile", "did you mean securityGroups?"),
        ({"subnetPool": red.pool}, "InvalidProfile", "give one"),
        (pool | {"prefixLength": 8}, "InvalidProfile", "16 to 29"),
        ({"pool": {"min": 9, "max": 3}}, "InvalidProfile", "above"),
    ]


def test_a_wrong_profile_holds_up_its_own_pods_alone_and_says_why(world, red, blue):
    world.put_profile("blue", **blue.spec)
    world.start()
    pods = []
    for change, reason, words in wrong_specs(world, red, blue):
        world.put_profile("red", **red.spec | change)
        pods.append(pod := world.create_pod(namespace="red"))
        world.start_pod(namespace="blue").delete()
        world.run(2)
        assert condition(world, "red")[:2] == ("False", reason), change
        assert words in condition(world, "red")[2]
        assert (pod.running, pod.events[reason].startswith("NetworkProfile red: ")) == (False, True)
    world.put_profile("red", **red.spec)
    world.wait_for(*pods, seconds=5)


def test_what_is_made_or_shared_later_is_found(world, red, blue):
    world.put_profile("red", **red.spec | {"securityGroups": ["later"], "subnets": [blue.subnet]})
    world.start()
    pod = refusal(world, "red")
    world.neutron.create("security_group", project_id=red.project, name="later")
    share = {"object_type": "network", "object_id": blue.network, "action": "access_as_shared"}
    world.neutron.admin("POST", "/rbac-policies", {"rbac_policy": share | {"target_tenant": red.project}})
    world.wait_for(pod, seconds=65)


def test_a_new_leader_does_not_serve_what_the_last_one_refused(world, red):
    world.put_profile("red", **red.spec)
    world.start()
    world.neutron.admin("DELETE", f"/security-groups/{red.group}")
    world.wait_until(lambda: condition(world, "red")[0] == "False", seconds=700)
    world.start()
    assert "SecurityGroupNotFound" in refusal(world, "red").events


@pytest.mark.parametrize("typo", [{"namespaceSelector": {"matchLabel": {"team": "red"}}}, {"pool": {"mn": 2}}])
def test_a_typo_in_a_working_profile_keeps_its_namespaces_and_its_idle_ports(world, red, typo):
    world.put_profile("red", **red.spec)
    world.start()
    world.start_pod(namespace="red")
    idle = world.idle_ports()
    world.put_profile("red", **red.spec, **typo)
    for _ in range(2):
        assert "did you mean" in refusal(world, "red").events["InvalidProfile"]
        world.start()
        world.run(400)
    assert world.idle_ports() == idle


def test_a_team_cannot_replace_the_operators_group_by_a_namesake(world, red):
    locked = world.neutron.create("security_group", project_id=world.neutron.project, name="locked")["id"]
    world.put_profile("red", **red.spec | {"securityGroups": ["locked"]})
    world.start()
    world.neutron.create("security_group", project_id=red.project, name="locked")
    world.run(700)
    assert given(world, world.start_pod(namespace="red"))[2] == [locked]


def test_a_range_is_free_for_another_subnet_once_its_pods_have_ended(world, red):
    world.put_profile("red", **red.spec)
    world.start()
    old = world.start_pod(namespace="red")
    network = world.neutron.create("network", project_id=red.project)["id"]
    wider = world.neutron.create("subnet", network_id=network, cidr="10.41.0.0/23", project_id=red.project)["id"]
    world.put_profile("red", **red.spec | {"subnets": [wider]})
    new = refusal(world, "red")
    assert "SubnetOverlaps" in new.events
    old.delete()
    world.wait_for(new, seconds=90)
    world.settle()


def test_no_pattern_lets_an_extra_interface_onto_a_teams_subnet(world, red, blue):
    world.put_profile("red", **red.spec)
    world.put_profile("blue", **blue.spec)
    world.start(multi_vif_drivers=("npwg_multiple_interfaces",), allowed_networks=("*",))
    for namespace in ("blue", "default"):
        world.define_network("theirs", red.subnet, namespace)
        assert "SubnetNotAllowed" in refusal(world, namespace, annotations={NETWORKS_ANNOTATION: "theirs"}).events


def test_prefilling_does_without_a_quota_that_the_login_may_not_read(world, red):
    world.neutron.faults.on(f"GET /quotas/{red.project}/details", lambda work: Answer(403, {}), FOREVER)
    world.put_profile("red", **red.spec, pool={"min": 2, "prefill": True})
    world.start()
    world.run(30)
    assert len(world.ports()) == 4


def test_two_profiles_for_one_namespace_hold_up_that_one_alone(world, red, blue):
    world.put_profile("red", **red.spec)
    either = {"matchExpressions": [{"key": "team", "operator": "In", "values": ["red", "blue"]}]}
    world.put_profile("blue", **blue.spec, namespaceSelector=either)
    world.start()
    pod = refusal(world, "red")
    assert "blue and red select namespace red" in pod.events["ProfileConflict"]
    assert [condition(world, name)[1] for name in ("red", "blue")] == ["ProfileConflict"] * 2
    world.start_pod(namespace="blue")
    world.put_profile("blue", **blue.spec)
    world.wait_for(pod, seconds=5)
    assert [condition(world, name)[0] for name in ("red", "blue")] == ["True"] * 2


def test_a_subnet_off_the_router_is_served_and_named(world):
    green = team(world, "green", "10.43.0.0/24", routed=False)
    world.put_profile("green", **green.spec)
    world.start()
    world.start_pod(namespace="green")
    assert f"router add subnet {world.neutron.router} {green.subnet}" in condition(world, "green", "Routed")[2]
    world.neutron.admin("PUT", f"/routers/{world.neutron.router}/add_router_interface", {"subnet_id": green.subnet})
    world.wait_until(lambda: condition(world, "green", "Routed")[0] == "True", seconds=65)


def test_a_change_is_for_new_pods_and_the_status_counts_the_others(world, red):
    world.put_profile("red", **red.spec)
    world.start()
    old = world.start_pods(3, namespace="red")
    world.put_profile("red", **red.spec | {"securityGroups": ["web"]})
    assert given(world, world.start_pod(namespace="red"))[2] == [red.other]
    world.run(1)
    assert (status(world, "red")["podsWithOldSettings"], given(world, old[0])[2]) == (3, [red.group])
    old.pop().delete()
    world.run(20)
    assert status(world, "red")["podsWithOldSettings"] == 2
    world.settle()


def test_deleting_a_profile_cuts_no_running_pod_even_under_a_new_leader(world, red):
    world.start()
    world.put_profile("red", **red.spec)
    pod = world.start_pod(namespace="red")
    world.run(5)
    gateway = world.nodes["node2"].inventory.spec.gateway
    assert len(gateway.security_groups) == 2, "the gateways have no group for the team's rules to name"
    world.delete_profile("red")
    world.run(5)
    world.start()
    world.settle()
    assert world.nodes["node2"].inventory.spec.gateway == gateway
    assert any(ipaddress.ip_address(pod.ip) in cidr for cidr in gateway.pod_ranges)
    assert [port["id"] for port in world.ports() if port["project_id"] == red.project] == [pod.port_id]


def test_a_new_leader_serves_warm_pools_while_neutron_is_down(world, red, blue):
    world.put_profile("red", **red.spec)
    world.put_profile("blue", project=blue.project, subnetPool=blue.pool)
    world.start()
    first = [given(world, world.start_pod(namespace=name)) for name in ("red", "blue")]
    world.run(30)
    world.neutron.faults.on(".*", lambda work: Answer(503, {}), FOREVER)
    world.start()
    world.run(700)
    assert [given(world, world.start_pod(namespace=name)) for name in ("red", "blue")] == first
    assert condition(world, "red")[0] == "True"


def test_one_wrong_answer_takes_nothing_from_a_team_but_a_lasting_one_is_believed(world, red):
    world.put_profile("red", **red.spec, allowed={"securityGroups": [red.other]})
    world.start()
    world.run(30)
    version = world.kube.objects["networkprofiles"]["", "red"]["metadata"]["resourceVersion"]
    began = []

    def briefly(call):
        began.extend([world.now] if "shared" in call.query.get("fields", ()) else [])
        return bool(began) and world.now < began[0] + 2

    rule = world.neutron.faults.on(
        "GET /security-groups", lambda work: Answer(200, {"security_groups": []}), FOREVER, when=briefly
    )
    world.run(700)
    assert (rule.hits > 0, world.kube.objects["networkprofiles"]["", "red"]["metadata"]["resourceVersion"]) == (
        True,
        version,
    )
    world.neutron.admin("DELETE", f"/security-groups/{red.other}")
    world.wait_until(lambda: condition(world, "red")[1] == "SecurityGroupNotFound", seconds=700)


def test_a_teams_pools_have_its_sizes_and_are_prefilled_where_it_says(world, red):
    world.add_node("gpu1", labels={"kind": "gpu"})
    world.start()
    world.put_profile("red", **red.spec, pool={"min": 2, "batch": 1, "prefill": True, "nodeSelector": {"kind": "gpu"}})
    world.run(10)
    world.add_node("gpu2", labels={"kind": "gpu"})
    world.run(70)
    assert [len(world.ports(node)) for node in ("node1", "gpu1", "gpu2")] == [0, 2, 2]
    world.start_pod(namespace="red")
    world.start_pod("node2")
    world.run(5)
    assert (len(world.ports("node1")), len(world.ports("node2")) >= 10) == (3, True)


def test_a_teams_small_sizes_do_not_shrink_a_pool_that_it_shares(world):
    world.add_namespace("small", team="small")
    world.put_profile("small", pool={"max": 1})
    world.start()
    world.start_pod(namespace="small")
    world.run(5)
    assert len(world.idle_ports("node1")) >= 5


def test_prefilling_passes_over_namespaces_that_never_run_pods(world):
    for name in ("kube-public", "kube-node-lease"):
        world.add_namespace(name)
    world.start(pod_subnets_driver="namespace", enabled_handlers=("vif", "namespace", "kuryrnetwork"))
    world.run(30)
    subnets = {port["fixed_ips"][0]["subnet_id"] for port in world.ports()}
    assert [world.neutron.store.subnets[one]["name"].partition("/")[2] for one in subnets] == ["default"]


def test_churn_in_a_team_writes_no_status_and_looks_nothing_up(world, red):
    world.put_profile("red", **red.spec)
    world.start()
    world.start_pod(namespace="red")
    world.run(30)
    world.neutron_calls()
    world.kube.faults.calls.clear()
    for _ in range(60):
        world.start_pod(namespace="red").delete()
        world.run(1)
    assert world.kube.faults.seen(".*networkprofiles.*") == []
    assert [call for call in world.neutron_calls() if "name" in call.query] == []


@pytest.mark.parametrize(
    ("key", "advice"),
    [
        ("pool.kuryr.openstack.org/security-group", f"did you mean {GROUPS_ANNOTATION}"),
        ("pools.kuryr.openstack.org/networkpolicy", "did you mean pool.kuryr.openstack.org/network-policy"),
        ("pool.kuryr.openstack.org/project", f"did you mean {PROJECT_ANNOTATION}"),
        ("pool.kuryr.openstack.org/zzz", "no such key"),
    ],
)
def test_an_unknown_annotation_of_ours_is_an_event_that_suggests_the_right_one(world, key, advice):
    world.add_namespace("shop", {key: "x", "example.org/kuryr": "x", "kuryr.openstack.org/other": "x"})
    world.start()
    pod = world.start_pod()
    pod.annotate({key: "x"})
    plain = world.start_pod(annotations={"example.org/security-groups": "x"})
    world.run(2)
    assert advice in namespace_events(world, "shop")["UnknownAnnotation"]
    assert (advice in pod.events["UnknownAnnotation"], plain.events) == (True, {})


def test_an_annotation_that_nothing_reads_is_an_event(world):
    world.add_namespace("shop", {GROUPS_ANNOTATION: world.neutron.group})
    world.start()
    world.run(2)
    assert GROUPS_ANNOTATION in namespace_events(world, "shop")["AnnotationIgnored"]


def test_a_project_that_is_chosen_after_the_network_was_made_is_an_event(world, red):
    drivers = dict.fromkeys(("pod_project_driver", "namespace_project_driver"), "annotation")
    world.start(pod_subnets_driver="namespace", allowed_projects=("*",), **drivers)
    world.start_pod(namespace="red")
    assert namespace_events(world, "red") == {}
    annotate(world, "red", {PROJECT_ANNOTATION: red.project})
    world.run(1)
    assert world.neutron.project in namespace_events(world, "red")["NetworkInOtherProject"]


def test_teams_that_join_together_cost_each_node_few_writes(world):
    for number in range(3, 31):
        world.add_node(f"node{number}")
    world.start()
    world.run(10)
    world.kube.faults.calls.clear()
    for number in range(10):
        add_team(world, f"team-{number}")
        world.run(0.1)
    world.wait_until(lambda: all(len(spec.gateway.pod_ranges) == 10 for spec in world.specs()), seconds=5)
    assert len(world.kube.faults.seen("PUT .*/portinventories/node30")) <= 3
