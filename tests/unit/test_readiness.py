"""Each program is unready, with the cause, while a credential or a watch that it needs keeps failing."""

import pytest

from kuryr_pool.config.daemon import CniDaemon
from kuryr_pool.config.settings import Settings
from kuryr_pool.controller import main
from kuryr_pool.daemon.main import Daemon
from kuryr_pool.kube import paths
from kuryr_pool.kube.informer import Informer
from kuryr_pool.kube.lease import Election
from kuryr_pool.kube.restores import RestoreCheck
from kuryr_pool.model.cluster import Node
from kuryr_pool.runtime.failing import Failing
from tests.support.fault_rules import FOREVER, refuse
from tests.support.simulation import World
from tests.support.waiting import eventually


@pytest.fixture
def world():
    with World() as world:
        yield world


@pytest.fixture
def controller(world, monkeypatch):
    """It leads the simulation's term, and none of its own threads runs."""
    world.add_namespace("kube-system")
    monkeypatch.setattr(main, "connect", lambda *_: world.kube.client)
    monkeypatch.setattr(main, "SdkTransport", lambda _: world.neutron)
    monkeypatch.setattr(main, "Election", lambda *arguments: Election(*arguments, clock=world.clock))
    controller = main.Controller(world.settings)
    world.start()
    controller.term, controller._started = world.leader.term, True
    controller.term.serving = True
    controller._election.leases.refresh()
    controller._election.leases.synced.set()
    controller._election.step()
    assert controller._unready() is None
    yield controller
    controller._election._heartbeat.close()


def test_a_failure_counts_once_it_has_lasted_and_a_success_ends_it(world):
    failing, error = Failing(3, world.clock), OSError()
    failing.failed(error)
    world.now += 60
    assert failing.cause() is None
    failing.failed(error)
    assert failing.cause() is error
    failing.worked()
    failing.failed(error)
    assert failing.cause() is None


def test_a_controller_whose_token_is_refused_is_unready_until_it_is_taken(controller, world):
    refusal = world.kube.faults.on(".*", refuse(401), FOREVER)
    controller._election.step()
    assert controller._unready() is None
    world.run(4)
    controller._election.step()
    assert "cannot use the Kubernetes API" in controller._unready()
    assert "401" in controller._unready()

    refusal.lift()
    controller._election.step()

    assert controller._unready() is None


@pytest.mark.parametrize(("status", "unready"), [(401, True), (503, False)])
def test_a_controller_is_unready_while_the_cloud_refuses_its_login_but_not_in_an_outage(
    controller, world, status, unready
):
    refusal = world.neutron.faults.on(".*", refuse(status), FOREVER)
    world.run(30)
    assert ("the cloud refuses its credential" in (controller._unready() or "")) == unready

    refusal.lift()

    world.wait_until(lambda: controller._unready() is None, 90)


def test_a_controller_is_unready_while_one_watch_keeps_failing(controller, world):
    watch = Informer(world.kube.client, world.settings.kubernetes, paths.NODES, Node.from_json)
    watch.failing = Failing(lasting=0)
    controller.term.informers = [*controller.term.informers, watch]
    world.kube.faults.on("GET /api/v1/nodes", refuse(403), FOREVER)

    watch.start()
    try:
        eventually(lambda: "403" in (controller._unready() or ""))
        assert [part for part, _ in controller.term.failures()] == ["the watches"]
    finally:
        watch.stop()


def test_a_controller_that_neither_serves_nor_stands_by_is_unready(controller):
    controller.term.serving = False

    assert controller._unready() == "the pools are being recovered"


def test_a_daemon_whose_token_is_refused_is_unready_though_its_watches_stay_open(world, tmp_path):
    world.start()
    daemon = Daemon(Settings(cni_daemon=CniDaemon(run_dir=str(tmp_path))), world.kube.client, "node1")
    daemon._inventories.refresh()
    daemon._restores = check = RestoreCheck([daemon._inventories], lambda: None, world.clock)
    world.kube.faults.on(".*", refuse(401), FOREVER)

    for _ in range(2):
        check.queue.retry_now("etcd")
        check.queue.run_due()
        world.now += 4

    assert "cannot use the Kubernetes API" in daemon._unready()
