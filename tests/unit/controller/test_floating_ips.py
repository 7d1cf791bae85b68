import pytest

from kuryr_pool.model.choices import FLOATING_IP, FLOATING_IP_ADDRESS
from tests.support.fault_rules import FOREVER, Answer, Late, before, crash_after, crash_before, lose_reply, refuse
from tests.support.floating_ips import Outside

WRITES = "(POST|PUT|DELETE) /floatingips.*"
THOROUGH_AUDIT = 6 * 60


@pytest.fixture
def outside(world):
    outside = Outside(world)
    world.start(audit_interval=60)
    return outside


def test_a_pod_gets_an_address_of_the_network_which_ends_with_it_and_passes_to_no_other(world, outside, node):
    pod = outside.served(" Public\n", node)
    port_id, address = pod.port_id, pod.floating_ip
    world.run(30)
    assert outside.leading_to(port_id) == [address] == [one["floating_ip_address"] for one in outside.allocated()]
    assert pod.events == {}

    pod.delete()
    world.wait_until(lambda: not outside.allocated(), seconds=1)

    world.settle()
    assert port_id not in world.port_ids()


def test_a_pod_does_not_wait_for_its_floating_ip(world, outside):
    outage = world.neutron.faults.on("POST /floatingips", refuse(503), times=FOREVER)
    pod = outside.pod(outside.network)
    world.wait_for(pod, seconds=5)
    world.run(5)
    assert (pod.floating_ip, list(pod.events)) == (None, ["NeutronUnavailable"])
    outage.lift()
    world.wait_until(lambda: pod.floating_ip, seconds=20)


@pytest.mark.parametrize("by", ["floating_ip_address", "id"])
def test_a_users_own_goes_to_one_pod_at_a_time_and_is_only_detached(world, outside, by):
    first = outside.served(outside.own[by])
    second = outside.pod(outside.own[by], "node2")
    world.run(100)
    assert (first.floating_ip, second.floating_ip, second.running) == (outside.address, None, True)
    assert outside.address in second.events["FloatingIPInUse"]

    first.delete()
    world.wait_until(lambda: second.floating_ip, seconds=1)
    assert outside.leading_to(second.port_id) == [outside.address]

    second.delete()
    world.wait_until(outside.is_as_its_user_left_it, seconds=1)


def test_changing_and_removing_the_annotation_under_a_running_pod(world, outside):
    pod = outside.served("public")
    pod.annotate({FLOATING_IP: outside.address})
    world.run(1)
    assert (pod.floating_ip, outside.leading_to(pod.port_id)) == (outside.address, [outside.address])
    assert outside.allocated() == []

    pod.annotate({FLOATING_IP: "public"})
    world.run(1)
    assert outside.is_as_its_user_left_it()
    assert [pod.floating_ip] == outside.leading_to(pod.port_id)

    pod.annotate({FLOATING_IP: None})
    world.run(1)
    assert (pod.floating_ip, outside.allocated(), pod.running) == (None, [], True)


@pytest.mark.parametrize("mistake", ["a typo", "a withdrawn right", "a taken address"])
def test_a_running_pod_keeps_its_address_through(world, outside, mistake):
    pod = outside.served("public")
    address = pod.floating_ip
    if mistake == "a withdrawn right":
        outside.allow()
    else:
        outside.point(outside.own, world.neutron.add_port()["id"])
        pod.annotate({FLOATING_IP: "pubic" if mistake == "a typo" else outside.address})
    world.run(1)
    world.start()
    world.run(5)
    assert [pod.floating_ip] == outside.leading_to(pod.port_id) == [address]
    assert list(pod.events) == ["FloatingIPInUse" if mistake == "a taken address" else "FloatingIPNotAllowed"]


@pytest.mark.parametrize("wish", ["public", "own"])
@pytest.mark.parametrize("change", ["deleted", "no longer asks"])
def test_what_ended_while_no_controller_led_is_cleared_away(world, outside, wish, change):
    pod = outside.served(outside.address if wish == "own" else wish)
    world.kill()
    pod.delete() if change == "deleted" else pod.annotate({FLOATING_IP: None, FLOATING_IP_ADDRESS: None})
    world.start()
    assert outside.allocated() == []
    assert outside.is_as_its_user_left_it()


def test_a_new_leader_changes_nothing_and_asks_nothing_for_each_pod(world, outside):
    pods = [outside.served("public"), outside.served(outside.address)]
    addresses = [pod.floating_ip for pod in pods]
    world.neutron_calls()
    world.start()
    world.run(THOROUGH_AUDIT)
    calls = world.neutron_calls(".* /floatingips.*")
    assert [call for call in calls if call.method != "GET" or {"id", "description"} & call.query.keys()] == []
    assert [pod.floating_ip for pod in pods] == addresses


@pytest.mark.parametrize(
    "fault", [lose_reply, crash_after, crash_before, refuse(403), refuse(404, "FloatingIPNotFound")]
)
@pytest.mark.parametrize(
    "call", ["POST /floatingips", "PUT /floatingips/[^/]*", "PUT /floatingips/.*/tags/.*", "DELETE /floatingips/.*"]
)
def test_no_fault_of_one_call_leaks_or_doubles_any(world, outside, call, fault):
    def until(condition):
        for _ in range(2):
            world.run(THOROUGH_AUDIT, until=lambda: not world.leader or condition())
            if not world.leader:
                world.start()
        assert condition()

    rule = world.neutron.faults.on(call, fault)
    pods = [outside.pod("public"), outside.pod(outside.address)]
    until(lambda: all(pod.floating_ip and outside.leading_to(pod.port_id) == [pod.floating_ip] for pod in pods))
    assert len(outside.allocated()) == 1
    for pod in pods:
        pod.delete()
    until(lambda: not outside.allocated() and outside.is_as_its_user_left_it())
    assert rule.hits == 1


def test_a_create_that_lands_after_its_pod_stopped_asking_is_released(world, outside):
    world.neutron.faults.on("POST /floatingips", late := Late())
    pod = outside.pod("public")
    world.wait_for(pod)
    pod.annotate({FLOATING_IP: None})
    world.run(20)
    late.commit()
    assert outside.allocated()
    world.wait_until(lambda: not outside.allocated(), seconds=THOROUGH_AUDIT)


def test_one_empty_list_at_the_start_neither_doubles_nor_releases_one(world, outside):
    pod = outside.served("public")
    address = pod.floating_ip
    world.neutron.faults.on("GET /floatingips", lambda work: Answer(200, {"floatingips": []}), times=2)
    world.neutron_calls()
    world.start()
    world.run(5)
    assert (pod.floating_ip, world.neutron_calls(WRITES)) == (address, [])


def test_an_address_is_not_released_on_the_word_of_the_watch_alone(world, outside):
    pod = outside.served("public")
    address = pod.floating_ip
    world.kill()
    empty = Answer(200, {"metadata": {"resourceVersion": str(world.kube.version)}, "items": []})
    rule = world.kube.faults.on("GET /api/v1/pods", lambda work: empty, times=FOREVER)
    world.start()
    rule.lift()
    world.run(5)
    assert outside.leading_to(pod.port_id) == [address]


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        *((value, "InvalidFloatingIP") for value in ("", "true", "198.51.100.300", "fd00::1", "public, other")),
        *((value, "FloatingIPNotAllowed") for value in ("other", "198.51.100.77")),
    ],
)
def test_a_malformed_or_forbidden_value_keeps_a_pod_from_its_port_until_it_is_mended(world, outside, value, reason):
    pod = outside.pod(value)
    world.run(5)
    assert (list(pod.events), world.ports()) == ([reason], [])
    assert repr(value) in pod.events[reason]
    pod.annotate({FLOATING_IP: "public"})
    world.wait_until(lambda: pod.running and pod.floating_ip, seconds=5)


def test_nothing_is_allowed_without_a_profile_or_on_the_hosts_network(world, outside):
    plain, on_host = world.create_pod(annotations={FLOATING_IP: "public"}), outside.pod("public", hostNetwork=True)
    world.run(5)
    assert (list(plain.events), list(on_host.events)) == (["FloatingIPNotAllowed"], ["InvalidFloatingIP"])
    assert (outside.allocated(), plain.vifs) == ([], ())


@pytest.mark.parametrize(
    ("whose", "reason"),
    [
        *((whose, "FloatingIPInUse") for whose in ("a server's", "forwarded", "another pod's", "another cluster's")),
        ("another project's", "ForeignFloatingIP"),
        ("nobody's", "FloatingIPNotFound"),
    ],
)
def test_an_allowed_one_is_never_taken_if_it_is(world, outside, whose, reason):
    neutron = world.neutron
    if whose == "another pod's":
        outside.served("public")
        [wanted] = outside.allocated()
    else:
        fields = {
            "a server's": {"port_id": neutron.add_port()["id"]},
            "another cluster's": {"description": "kuryr-pool:v1:other 1 pod a/b"},
            "another project's": {"project_id": neutron.add_project()},
        }
        wanted = outside.make(**fields.get(whose, {}))
    if whose == "forwarded":
        forwarding = {"port_forwarding": {"internal_port_id": neutron.add_port()["id"]}}
        neutron.admin("POST", f"/floatingips/{wanted['id']}/port_forwardings", forwarding)
    address = "198.51.100.200" if whose == "nobody's" else wanted["floating_ip_address"]
    outside.allow(externalNetworks=["public"], floatingIPs=[address])
    world.neutron_calls()
    pod = outside.pod(address)
    world.run(60)
    assert (pod.running, pod.floating_ip, world.neutron_calls(WRITES)) == (True, None, [])
    assert address in pod.events[reason]


def test_one_that_its_user_attaches_elsewhere_at_the_last_moment_stays_there(world, outside):
    server = world.neutron.add_port()["id"]
    world.neutron.faults.on("PUT /floatingips/[^/]*", before(lambda: outside.point(outside.own, server)))
    pod = outside.pod(outside.address)
    world.run(30)
    assert "FloatingIPInUse" in pod.events
    pod.delete()
    world.run(5)
    assert (outside.leading_to(server), outside.now(outside.own)["tags"]) == ([outside.address], [])


def test_one_of_ours_that_someone_has_moved_is_neither_taken_back_nor_released(world, outside):
    pod, server = outside.served("public"), world.neutron.add_port()["id"]
    [ours] = outside.allocated()
    outside.point(ours, server)
    world.wait_until(lambda: "FloatingIPInUse" in pod.events and not pod.floating_ip, seconds=THOROUGH_AUDIT)
    pod.delete()
    world.run(60)
    assert outside.now(ours)["port_id"] == server
    outside.point(ours, None)
    world.wait_until(lambda: not outside.allocated(), seconds=60)


@pytest.mark.parametrize("harm", ["detached", "deleted"])
def test_a_pod_gets_one_again_that_someone_has(world, outside, harm):
    pod = outside.served("public")
    [ours] = outside.allocated()
    outside.point(ours, None) if harm == "detached" else world.neutron.admin("DELETE", f"/floatingips/{ours['id']}")
    world.wait_until(lambda: outside.leading_to(pod.port_id) == [pod.floating_ip], seconds=THOROUGH_AUDIT)


def test_a_spent_quota_is_an_event_and_is_tried_again(world, outside):
    world.neutron.store.quotas[world.neutron.project]["floatingip"] = 1
    pod = outside.pod("public")
    world.run(100)
    assert pod.running
    assert "'public'" in pod.events["FloatingIPQuotaExceeded"]
    assert len(world.neutron_calls("POST /floatingips")) < 10
    world.neutron.store.quotas[world.neutron.project]["floatingip"] = 2
    world.wait_until(lambda: pod.floating_ip, seconds=31)


def test_a_network_that_no_router_joins_is_an_event(world, outside):
    outside.allow(externalNetworks=[world.neutron.add_external_network("far", "192.0.2.0/24", routed=False)])
    pod = outside.pod("far")
    world.run(10)
    assert (list(pod.events), outside.allocated()) == (["FloatingIPNotRouted"], [])


def test_the_address_in_the_annotation_is_put_right_and_never_believed(world, outside):
    pod = outside.served("public")
    address = pod.floating_ip
    pod.annotate({FLOATING_IP_ADDRESS: outside.address})
    copy = world.start_pod("node1", "shop", annotations={FLOATING_IP_ADDRESS: address})
    world.run(1)
    assert (pod.floating_ip, copy.floating_ip, outside.leading_to(pod.port_id)) == (address, None, [address])
    assert outside.is_as_its_user_left_it()


def test_with_deletes_halted_none_is_released(world, outside):
    pod = outside.served("public")
    world.configure(halt_deletes=True)
    pod.delete()
    world.run(60)
    assert outside.allocated()
    world.configure(halt_deletes=False)
    world.wait_until(lambda: not outside.allocated(), seconds=20)


@pytest.mark.parametrize(
    ("allowed", "reason"),
    [
        ({"externalNetworks": ["inner"]}, "ExternalNetworkNotFound"),
        ({"externalNetworks": ["theirs"]}, "ForeignResource"),
        ({"floatingIPs": ["public"]}, "InvalidProfile"),
    ],
)
def test_a_profile_that_allows_what_cannot_be_is_refused(world, outside, allowed, reason):
    neutron = world.neutron
    neutron.create("network", name="inner")
    theirs = neutron.add_external_network("theirs", "192.0.2.0/24", routed=False)
    policy = {"object_type": "network", "action": "access_as_external", "target_tenant": neutron.add_project()}
    neutron.admin("POST", "/rbac-policies", {"rbac_policy": {"object_id": theirs, **policy}})
    outside.allow(**allowed)
    pod = world.create_pod("node1", "shop")
    world.run(5)
    assert list(pod.events) == [reason]


def test_an_allowed_network_that_is_deleted_holds_up_only_those_that_ask_for_it(world, outside):
    far = world.neutron.add_external_network("far", "192.0.2.0/24", routed=False)
    outside.allow(externalNetworks=["far", "public"])
    world.run(1)
    world.neutron.admin("DELETE", f"/networks/{far}")
    world.run(1300)
    pod = outside.pod("far")
    outside.served("public")
    world.run(5)
    assert "'far'" in pod.events["ExternalNetworkNotFound"]


def test_a_static_pod_has_one_like_any_other(world, outside):
    annotations = {FLOATING_IP: "public", "kubernetes.io/config.mirror": "hash"}
    pod = world.start_pod("node1", "shop", annotations=annotations)
    world.start()
    assert [pod.floating_ip] == outside.leading_to(pod.port_id)
    pod.delete()
    world.wait_until(lambda: not outside.allocated(), seconds=5)


@pytest.mark.parametrize("wish", ["public", "own"])
def test_a_static_pod_keeps_its_address_while_its_mirror_is_remade(world, outside, wish):
    annotations = {FLOATING_IP: outside.address if wish == "own" else wish, "kubernetes.io/config.mirror": "hash"}
    mirror = world.start_pod("node1", "shop", "static", annotations)
    world.wait_until(lambda: mirror.floating_ip)
    address, port_id = mirror.floating_ip, mirror.port_id
    world.neutron_calls()
    mirror.delete(lingers=FOREVER)
    world.run(20)
    again = world.create_pod("node1", "shop", "static", annotations)
    world.run(5)
    assert (again.port_id, again.floating_ip, world.neutron_calls(WRITES)) == (port_id, address, [])


def test_one_that_is_no_longer_allowed_is_free_for_others_once_it_is_detached(world, outside):
    pod = outside.served(outside.address)
    outside.allow()
    world.run(1)
    outside.point(outside.own, None)
    world.wait_until(outside.is_as_its_user_left_it, seconds=THOROUGH_AUDIT)
    assert (pod.floating_ip, list(pod.events)) == (None, ["FloatingIPNotAllowed"])


def test_a_pod_whose_address_someone_has_moved_can_ask_for_another(world, outside):
    pod, server = outside.served("public"), world.neutron.add_port()["id"]
    [ours] = outside.allocated()
    outside.point(ours, server)
    pod.annotate({FLOATING_IP: outside.address})
    world.run(5)
    assert (pod.floating_ip, outside.now(ours)["port_id"], pod.events) == (outside.address, server, {})
    outside.point(ours, None)
    world.wait_until(lambda: not outside.allocated(), seconds=THOROUGH_AUDIT)


@pytest.mark.parametrize("whose", ["ours", "the user's"])
def test_port_forwardings_count_though_an_old_neutron_does_not_say_where_they_lead(world, outside, whose):
    pod = outside.served("public")
    wanted = outside.allocated()[0] if whose == "ours" else outside.own
    store, forwarding = world.neutron.store, {"internal_ip_address": "10.0.0.9", "external_port": 80}
    store.change(store.floatingips, wanted["id"], {"port_id": None, "port_forwardings": [forwarding]})
    world.neutron_calls()
    pod.annotate({FLOATING_IP: None if whose == "ours" else outside.address})
    world.run(1)
    assert world.neutron_calls(WRITES) == []
    assert "has port forwardings" in pod.events["FloatingIPInUse"]


def test_edits_that_change_no_wish_do_not_hurry_a_refused_pod(world, outside):
    outside.spend_quota()
    pod = outside.pod("public")
    world.run(100)
    world.neutron_calls()
    for number in range(30):
        pod.annotate({FLOATING_IP_ADDRESS: str(number)})
        world.run(1)
    calls = [call.method for call in world.neutron_calls(".* /floatingips") if call.body or "description" in call.query]
    assert (calls, pod.floating_ip) == (["GET", "GET", "POST"], None)


def test_what_is_freed_wakes_only_one_pod_that_waits_for_it(world, outside):
    allocating, borrowing = outside.served("public"), outside.served(outside.address)
    outside.spend_quota()
    over_quota, heir = [outside.pod("public") for _ in range(8)], outside.pod(outside.address)
    world.run(40)
    world.neutron_calls()
    borrowing.delete()
    world.run(0.4)
    assert (heir.floating_ip, world.neutron_calls("POST /floatingips")) == (outside.address, [])
    allocating.delete()
    world.run(4)
    assert sum(bool(pod.floating_ip) for pod in over_quota) == len(world.neutron_calls("POST /floatingips")) == 1


def test_a_revision_that_never_fits_is_tried_ever_more_slowly(world, outside):
    rule = world.neutron.faults.on("PUT /floatingips/[^/]*", refuse(412, "RevisionNumberConstraintFailed"), FOREVER)
    pod = outside.pod(outside.address)
    world.run(60)
    assert rule.hits < 12
    rule.lift()
    world.wait_until(lambda: pod.floating_ip, seconds=16)


def test_an_address_that_cannot_be_written_to_its_pod_is_an_event(world, outside):
    rule = world.kube.faults.on(
        "PATCH .*/pods/.*", refuse(403), FOREVER, when=lambda call: FLOATING_IP_ADDRESS in str(call.body)
    )
    pod = outside.pod("public")
    world.run(5)
    assert list(pod.events) == ["KubernetesRefused"]
    rule.lift()
    world.wait_until(lambda: pod.floating_ip, seconds=16)
