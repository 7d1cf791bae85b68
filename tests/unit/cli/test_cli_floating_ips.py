import pytest

from kuryr_pool.model.choices import FLOATING_IP
from kuryr_pool.model.holding_view import time_text
from tests.support.breakages import findings
from tests.support.floating_ips import Outside
from tests.support.simulation.leader import CLUSTER_ID


@pytest.fixture
def outside(world, cli):
    outside = Outside(world)
    cli.start()
    return outside


def test_explain_goes_from_a_pod_to_its_floating_ip_and_back(cli, outside):
    pod = outside.served(outside.address, name="web")
    assert f"The floating IP {outside.address} leads to it." in cli.run("explain", "shop/web").out
    assert "is borrowed by pod shop/web" in cli.ask("explain", pod.floating_ip)["summary"]


def test_a_pod_that_waits_for_one_shows_in_explain_status_doctor_usage_and_the_metrics(world, cli, outside):
    outside.served("public"), outside.served(outside.address)
    assert findings(cli, "floating IPs")[0][0] == "ok"
    outside.spend_quota()
    outside.pod("public", name="late")
    world.run(5)
    for command in (["explain", "shop/late"], ["status"], ["doctor"]):
        assert "quota of floating IPs is spent" in " ".join(cli.run(*command).out.split()), command
    assert findings(cli, "floating IPs")[0][0] == "error"
    [usage] = cli.ask("usage")["floating_ips"]
    assert [usage[name] for name in ("allocated", "borrowed", "waiting", "used", "size", "free")] == [1, 1, 1, 2, 2, 0]
    assert "FLOATING IPS OF" in cli.run("usage").out
    term, metrics = world.leader.term, world.leader.metrics
    metrics.leading = term.measured
    for state in ("allocated", "borrowed", "waiting"):
        assert metrics.registry.get_sample_value("kuryr_floating_ips", {"state": state}) == 1


def test_the_history_knows_who_had_a_floating_ip_when_also_after_a_restart(world, cli, outside):
    def holders_at(when):
        answer = cli.ask("explain", outside.address, "--at", time_text(int(when * 1000)))
        return [one["pod"] for one in answer["holdings"]]

    first = outside.served(outside.address, name="first")
    world.run(10)
    during_first = world.now - 5
    first.annotate({FLOATING_IP: None})
    world.run(10)
    between = world.now - 5
    outside.served(outside.address, name="second")
    world.run(10)
    world.stop()
    cli.start()
    assert [holders_at(when) for when in (during_first, between, world.now)] == [["first"], [], ["second"]]
    assert [one["pod"] for one in cli.ask("history", outside.address)["holdings"]] == ["first", "second"]
    assert len(cli.ask("history", first.port_id)["holdings"]) == 1


def test_the_audit_finds_and_mends_what_was_done_to_floating_ips(world, cli, outside):
    pod = outside.served("public")
    world.run(30)
    [ours] = outside.allocated()
    outside.point(ours, None)
    outside.make(description=ours["description"].replace(pod.uid, world.neutron.store.new_id()))
    assert {one["kind"] for one in cli.run("audit", "-o", "json").json["findings"]} == {
        "MisplacedFloatingIP",
        "OrphanFloatingIP",
    }
    assert cli.ask("audit", "--fix", "--yes")["findings"] == []
    assert [one["port_id"] for one in outside.allocated()] == [pod.port_id]


def test_a_cluster_that_uses_none_is_not_asked_about_them(world, cli):
    cli.start()
    world.start_pod()
    world.run(30)
    world.neutron_calls()
    for command in ("audit", "usage", "doctor", "status"):
        cli.run(command)
    assert world.neutron_calls(".*floatingips.*") == []


def test_the_purge_of_a_cluster_that_is_gone_releases_ours_and_detaches_the_users(world, cli, outside):
    for wish in ("public", outside.address):
        outside.served(wish)
    server = world.neutron.add_port()["id"]
    theirs = outside.make(port_id=server)
    world.kill()
    for name in list(world.nodes):
        world.unplug_all(name)
        world.delete_node(name)

    outcome = cli.run("purge", "--cluster-id", CLUSTER_ID, "--clouds-file", cli.clouds, "--os-cloud", "test", "--yes")

    assert (outcome.status, outside.allocated(), outside.now(theirs)) == (0, [], theirs)
    assert outside.is_as_its_user_left_it()
