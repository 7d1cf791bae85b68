"""Security groups that a pod chooses for itself, and the pools that come of it."""

import itertools
from dataclasses import replace
from types import SimpleNamespace

import pytest

from kuryr_pool.drivers import selection
from kuryr_pool.drivers.contracts import PodSecurityGroupsDriver
from kuryr_pool.model.choices import FIXED_ADDRESS, FLOATING_IP, GROUPS_ANNOTATION, PORT_CLAIM
from kuryr_pool.model.cluster import NETWORKS_ANNOTATION
from tests.support.fault_rules import FOREVER, Answer, refuse
from tests.support.teams import add_choosing_team

TEN_MINUTES = 600


@pytest.fixture
def red(world):
    return add_choosing_team(world, "red")


def asking(groups):
    return {"namespace": "red", "annotations": {GROUPS_ANNOTATION: groups}}


def groups_of(pod):
    return set(pod.port["security_groups"])


def idle_in(world, *groups):
    rows = world.neutron.store.ports
    return [one for one in world.idle_ports() if set(rows[one]["security_groups"]) == set(groups)]


def old_settings(world):
    world.run(20)
    return world.kube.objects["networkprofiles"]["", "red"]["status"]["podsWithOldSettings"]


def test_a_pod_has_its_own_groups_on_every_interface_and_no_port_is_regrouped(world, node, red):
    network = world.neutron.create("network", project_id=red.project)["id"]
    extra = world.neutron.create("subnet", network_id=network, cidr="10.60.0.0/24", project_id=red.project)["id"]
    world.define_network("second", extra, "red")
    world.put_profile("red", **red.spec | {"allowed": {"securityGroups": ["web", "db"], "subnets": [extra]}})
    world.start(multi_vif_drivers=("npwg_multiple_interfaces",))
    plain = world.start_pod(node, "red")
    pod = world.start_pod(node, "red", annotations={GROUPS_ANNOTATION: "web,pods", NETWORKS_ANNOTATION: "second"})

    rows = world.neutron.store.ports
    assert [set(rows[vif.port_id]["security_groups"]) for vif in pod.vifs] == [{red.web, red.pods}] * 2
    assert (groups_of(plain), old_settings(world)) == ({red.pods}, 0)
    world.run(3 * world.settings.vif_pool.audit_interval)
    assert (len(idle_in(world, red.web, red.pods)), pod.events) == (2, {})
    assert not [call for call in world.neutron_calls("PUT .*/ports/.*") if "security_groups" in call.body["port"]]
    world.settle()


def test_groups_are_named_as_people_type_lists(world, red):
    spaced = world.neutron.create("security_group", project_id=red.project, name="Front End")["id"]
    world.put_profile("red", **red.spec | {"allowed": {"securityGroups": ["web", spaced]}})
    world.start()
    for text in (
        "web,Front End",
        " WEB ;\r\nfront end,\n",
        '["web", "Front End"]',
        "- web\n- 'Front End'\n",
        f"{red.web.upper()} {spaced}\tweb",
    ):
        assert groups_of(world.start_pod(**asking(text))) == {red.web, spaced}, text


def test_a_name_that_two_allowed_groups_have_needs_the_id(world, red):
    twin = world.neutron.create("security_group", project_id=red.project, name="web")["id"]
    world.put_profile("red", **red.spec | {"allowed": {"securityGroups": [red.web, twin]}})
    world.start()
    pod = world.create_pod(**asking("web"))
    assert groups_of(world.start_pod(**asking(twin))) == {twin}
    assert "give the id" in pod.events["InvalidSecurityGroups"]


def test_a_team_in_the_default_groups_may_name_them_too(world, red):
    group = world.neutron.create("security_group", project_id=world.neutron.project, name="all")["id"]
    world.put_profile("red", project=red.project, allowed={"securityGroups": ["web"]})
    world.start(pod_security_groups=(group,))
    assert groups_of(world.start_pod(**asking("all web"))) == {group, red.web}


def test_a_wrong_value_is_an_event_that_names_it_and_costs_nothing(world, red):
    def create(name, **fields):
        return world.neutron.create("security_group", project_id=red.project, name=name, **fields)["id"]

    many, forbidden = [create(f"g{number}") for number in range(33)], create("admin")
    create("fast", stateful=False)
    world.put_profile("red", **red.spec | {"allowed": {"securityGroups": ["web", "fast", *many]}})
    world.start(pod_security_groups_driver="annotation", allowed_security_groups=("*",))
    cases = [
        ("", "InvalidSecurityGroups", "lists 0"),
        (" , ", "InvalidSecurityGroups", "' , '"),
        (",".join(many), "InvalidSecurityGroups", "lists 33"),
        ("web, fast", "InvalidSecurityGroups", "stateless 'fast' and the stateful 'web'"),
        ("web, wbe", "SecurityGroupNotAllowed", "'wbe'"),
        ("admin", "SecurityGroupNotAllowed", "'admin'"),
        (forbidden, "SecurityGroupNotAllowed", forbidden),
        (world.neutron.group, "SecurityGroupNotAllowed", world.neutron.group),
    ]
    pods = [world.create_pod(**asking(text)) for text, _, _ in cases]
    outsider = world.create_pod(annotations={GROUPS_ANNOTATION: world.neutron.group})
    world.run(30)

    for pod, (_, reason, words) in zip(pods, cases, strict=True):
        assert words in pod.events[reason]
    assert "no NetworkProfile" in outsider.events["SecurityGroupNotAllowed"]
    assert world.ports() == []
    pods[0].annotate({GROUPS_ANNOTATION: "fast"})
    world.wait_for(pods[0])


def test_a_group_that_is_deleted_holds_up_only_the_pods_that_ask_for_it(world, red):
    world.start()
    world.neutron.admin("DELETE", f"/security-groups/{red.web}")
    early = world.create_pod(**asking("web"))
    world.run(200)
    assert red.web in early.events["SecurityGroupNotFound"]
    world.start()
    late = world.create_pod(**asking("web"))
    world.start_pod(namespace="red")
    world.start_pod(**asking("db"))
    assert "'web', which was deleted" in late.events["SecurityGroupNotFound"]

    again = world.neutron.create("security_group", project_id=red.project, name="web")["id"]
    world.wait_for(early, late, seconds=90)
    assert groups_of(early) == groups_of(late) == {again}


def test_the_next_pod_of_a_combination_finds_a_port_also_with_a_new_leader_and_no_neutron(world, red):
    world.start()
    world.start_pod(**asking("web db"))
    world.run(3 * world.settings.vif_pool.audit_interval)
    (spare,) = idle_in(world, red.web, red.db)
    world.neutron.faults.on(".*", refuse(503), FOREVER)
    world.start()
    assert world.start_pod(**asking("db, web")).port_id == spare


def test_many_combinations_keep_few_idle_ports_and_then_none(world, red):
    world.start()
    names = ("pods", "web", "db")
    wishes = [" ".join(one) for size in (2, 3) for one in itertools.combinations(names, size)]
    pods = [world.start_pod(node, **asking(wish)) for wish in wishes for node in ("node1", "node2")]
    world.run(5)
    assert len(world.idle_ports()) == len(pods)
    world.start()
    world.run(5)
    assert len(world.idle_ports()) == len(pods)

    for pod in pods[1:]:
        pod.delete()
    world.run(TEN_MINUTES + 60)
    assert world.port_ids() == {pods[0].port_id}


def test_a_combinations_ports_pass_on_when_a_subnet_is_added(world, red):
    world.put_profile("red", **red.spec, subnets=[world.neutron.subnet])
    world.start()
    world.start_pod(**asking("web"))
    world.run(5)
    (spare,) = idle_in(world, red.web)
    network = world.neutron.store.subnets[world.neutron.subnet]["network_id"]
    more = world.neutron.create("subnet", network_id=network, cidr="10.61.0.0/24", project_id=red.project)["id"]
    world.put_profile("red", **red.spec, subnets=[world.neutron.subnet, more])
    world.run(2 * world.settings.vif_pool.audit_interval)
    assert (world.start_pod(**asking("web")).port_id, old_settings(world)) == (spare, 0)


def test_each_pod_of_a_claim_has_its_own_groups(world, red):
    world.start()
    for name in ("web", "db"):
        pod = world.start_pod("node1", "red", "one", {FIXED_ADDRESS: "true", GROUPS_ANNOTATION: name})
        assert (old_settings(world), groups_of(pod)) == (0, {getattr(red, name)})
        assert "SecurityGroupsChanged" not in pod.events
        pod.delete()


def test_a_busy_combination_has_its_profiles_sizes(world, red):
    world.put_profile("red", **red.spec, pool={"min": 3, "batch": 1})
    world.start()
    world.start_pods(8, **asking("web"))
    world.run(10)
    assert len(idle_in(world, red.web)) == 3


@pytest.mark.parametrize("withdrawal", ["of the group", "of the profile"])
def test_a_withdrawn_group_serves_no_new_pod_and_can_be_deleted(world, red, withdrawal):
    world.start()
    pod = world.start_pod(**asking("web"))
    world.run(5)
    world.neutron_calls()
    if withdrawal == "of the group":
        world.put_profile("red", **red.spec | {"allowed": {"securityGroups": ["db"]}})
        assert old_settings(world) == 1
    else:
        world.delete_profile("red")
    world.run(1)
    refused = world.create_pod(**asking("web"))
    world.wait_until(lambda: not idle_in(world, red.web), seconds=2 * world.settings.vif_pool.audit_interval)

    assert (pod.running, list(refused.events)) == (True, ["SecurityGroupNotAllowed"])
    assert world.neutron_calls("POST .*/ports") == []
    pod.delete()
    world.wait_until(lambda: not world.ports(), seconds=60)
    world.neutron.admin("DELETE", f"/security-groups/{red.web}")


@pytest.mark.parametrize("leader", ["runs", "is away"])
@pytest.mark.parametrize(("before", "after"), [("web", "db"), ("web", None), (None, "web"), ("web", "nothing")])
def test_a_change_under_a_running_pod_is_an_event_that_says_to_recreate_it(world, red, leader, before, after):
    world.start()
    pod, respelt = (
        world.start_pod(**asking(before) if before else {"namespace": "red"}),
        world.start_pod(**asking("db")),
    )
    port, groups = pod.port_id, groups_of(pod)
    if leader == "is away":
        world.kill()
    pod.annotate({GROUPS_ANNOTATION: after})
    respelt.annotate({GROUPS_ANNOTATION: red.db})
    if leader == "is away":
        world.start()

    assert old_settings(world) == 1
    assert "recreate it" in pod.events["SecurityGroupsChanged"]
    assert (pod.port_id, groups_of(pod), respelt.events) == (port, groups, {})


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("pool.kuryr.openstack.org/security-group", GROUPS_ANNOTATION),
        ("pool.kuryr.openstack.org/securityGroups", GROUPS_ANNOTATION),
        ("pool.kuryr.openstack.org/sg", GROUPS_ANNOTATION),
        ("kuryr.openstack.org/security-group", GROUPS_ANNOTATION),
        ("pool.kuyr.openstack.org/security-groups", GROUPS_ANNOTATION),
        ("openstack.org/kuryr-security-groups", GROUPS_ANNOTATION),
        ("security-groups", GROUPS_ANNOTATION),
        ("pool.kuryr.openstack.org/Fixed-Address", FIXED_ADDRESS),
        ("pool.kuryr.openstack.org/fixed-ip", FIXED_ADDRESS),
        ("pool.kuryr.openstack.org/floatingip", FLOATING_IP),
        ("pools.kuryr.openstack.org/portclaim", PORT_CLAIM),
    ],
)
def test_a_near_miss_of_a_key_keeps_a_new_pod_from_its_port(world, key, meant):
    world.start()
    pod = world.create_pod(annotations={key: "x"})
    world.run(5)
    assert (list(pod.events), world.ports()) == (["MisspeltAnnotation"], [])
    assert pod.events["MisspeltAnnotation"].endswith(f"{key}: did you mean {meant}?")
    pod.annotate({key: None})
    world.wait_for(pod)

    pod.annotate({key: "x"})
    world.run(1)
    assert (pod.running, meant in pod.events["UnknownAnnotation"]) == (True, True)


def test_other_peoples_keys_are_no_near_misses(world):
    keys = (
        "example.org/security-groups",
        "openstack.org/kuryr-pod-label",
        "port",
        "k8s.v1.cni.cncf.io/floating-ip",
    )
    world.start()
    assert world.start_pod(annotations=dict.fromkeys(keys, "x")).events == {}


@pytest.mark.parametrize("key", [FIXED_ADDRESS, "pool.kuryr.openstack.org/floatingip"])
def test_a_pods_key_on_a_namespace_is_an_event(world, key):
    world.add_namespace("shop", {key: "true"})
    world.start()
    world.run(2)
    events = world.events(world.kube.objects["namespaces"]["", "shop"]["metadata"]["uid"])
    assert "on each pod" in events["UnknownAnnotation"]


def test_one_empty_list_of_groups_does_no_lasting_harm(world, red):
    world.put_profile("red", project=red.project, allowed={"securityGroups": ["web"]})
    world.start()
    world.start_pod(**asking("web"))
    empty = world.neutron.faults.on("GET .*/security-groups", lambda _: Answer(200, {"security_groups": []}), times=2)
    world.wait_until(lambda: empty.hits == 2, seconds=2 * TEN_MINUTES)
    world.run(30)
    assert world.start_pod(**asking("web")).events == {}


def test_a_driver_may_go_by_the_pod(world, monkeypatch):
    groups = SimpleNamespace(default=world.neutron.group, web=world.neutron.add_group())
    offered = [groups.web]

    class ByLabel(PodSecurityGroupsDriver):
        def security_groups(self, namespace):
            return (groups.default,)

        def pod_security_groups(self, pod, namespace):
            return (getattr(groups, dict(pod.labels).get("tier", "default")),)

        def possible_pod_security_groups(self, namespace):
            return offered

    choose = selection.choose
    monkeypatch.setattr("kuryr_pool.controller.term.choose", lambda one: replace(choose(one), security_groups=ByLabel))
    world.start()
    plain = world.start_pod()
    world.configure(pod_security_groups=(groups.web,))  # for the judge alone
    pod = world.start_pod(labels={"tier": "web"})
    world.run(3 * world.settings.vif_pool.audit_interval)
    assert (groups_of(plain), groups_of(pod), len(idle_in(world, groups.web))) == ({groups.default}, {groups.web}, 1)

    plain.label(tier="web")
    offered.clear()
    world.wait_until(lambda: not idle_in(world, groups.web), seconds=2 * world.settings.vif_pool.audit_interval)
    assert (list(plain.events), pod.events) == (["SecurityGroupsChanged"], {})


@pytest.mark.parametrize("withdrawal", ["of the group", "of the profile"])
def test_a_running_pod_is_told_when_its_group_is_withdrawn(world, red, withdrawal):
    world.start()
    pod, plain = world.start_pod(**asking("web")), world.start_pod(namespace="red")
    world.put_profile("red", **red.spec, pool={"min": "many"})
    world.start()
    world.run(10)
    assert pod.events == {}  # A fault in the profile changes nobody's groups.

    if withdrawal == "of the group":
        world.put_profile("red", **red.spec | {"allowed": {"securityGroups": ["db"]}})
    else:
        world.delete_profile("red")
    world.run(5)
    assert ("'web'" in pod.events["SecurityGroupsChanged"], plain.events) == (True, {})


@pytest.mark.parametrize("fate", ["deleted", "spoilt"])
def test_a_profile_that_is_gone_or_unreadable_has_no_ports_made_for_it(world, red, fate):
    world.put_profile("red", **red.spec, pool={"min": 0, "batch": 1})
    world.start(ports_pool_demand_window=0)
    world.start_pods(4, namespace="red")
    world.start_pods(4, **asking("web"))
    world.run(5)
    world.neutron_calls()
    if fate == "deleted":
        world.delete_profile("red")
    else:
        world.put_profile("red", **red.spec, pool={"min": "many"})
    world.run(20)
    assert world.neutron_calls("POST .*/ports") == []


def test_a_pod_on_the_hosts_network_is_told_that_it_has_no_groups_of_its_own(world, red):
    world.start()
    pod = world.create_pod(**asking("web"), hostNetwork=True)
    world.run(1)
    assert GROUPS_ANNOTATION in pod.events["AnnotationIgnored"]
