"""The status is written at first sight and then only when it says something new."""

import itertools
from dataclasses import replace

import pytest

from kuryr_pool.daemon.cluster.reporter import Reporter
from kuryr_pool.kube import paths
from kuryr_pool.model.inventory import Spec, Status
from kuryr_pool.model.inventory_format import dump_inventory, parse_inventory
from tests.support.kube_standin import KubeStandIn


class World:
    def __init__(self):
        self.kube = KubeStandIn()
        self.kube.admin("POST", paths.NODES, {"metadata": {"name": "node"}})
        self.kube.admin("POST", paths.INVENTORIES, dump_inventory("node", Spec(), None))
        self.status = Status()
        self.restart()

    def restart(self):
        self.reporter = Reporter(self.kube.client, "node", lambda _: self.status, itertools.count(step=60).__next__)
        self.reporter.saw(self.inventory())

    def inventory(self):
        return parse_inventory(self.kube.admin("GET", f"{paths.INVENTORIES}/node"))

    def report(self, status):
        """Return what is stored afterwards."""
        self.status = status
        self.reporter.review()
        assert self.reporter.queue.run_due()
        return self.inventory().status


@pytest.fixture
def world():
    return World()


def test_an_empty_status_is_written_at_first_sight_but_not_before_it_is_known(world):
    assert world.report(None) is None
    assert world.report(Status()) == Status()


def test_old_answers_stay_until_there_is_something_new_to_say_even_across_a_restart(world):
    first = world.report(Status(free={"a": "1"}, held={"b": "pod"}))
    world.restart()

    assert world.report(replace(first, free={})) == first
    assert world.report(Status(free={"c": "2"})) == Status(free={"c": "2"})
    assert world.report(Status(free={"c": "3"})).free == {"c": "3"}


@pytest.mark.parametrize("status", [Status(broken={"a": "why"}), Status(held={"a": "pod"}), Status(cleaned=True)])
def test_what_no_longer_holds_is_withdrawn(world, status):
    assert world.report(status) == status
    assert world.report(Status()) == Status()


def test_an_inventory_that_is_made_anew_gets_its_status_again(world):
    world.report(Status(switch_reports=True))
    world.kube.admin("DELETE", f"{paths.INVENTORIES}/node")
    world.kube.admin("POST", paths.INVENTORIES, dump_inventory("node", Spec(), None))

    world.reporter.saw(world.inventory())

    assert world.report(world.status) == Status(switch_reports=True)
