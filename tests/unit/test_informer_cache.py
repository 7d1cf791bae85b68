"""The Informer's subscribers, indexes and unreadable objects, and the check for a restored etcd."""

import pytest

from kuryr_pool.config.shared import Kubernetes
from kuryr_pool.kube import paths
from kuryr_pool.kube.informer import Informer
from kuryr_pool.kube.restores import CHECK_EVERY, RestoreCheck
from kuryr_pool.model.cluster import Node
from tests.support.fault_rules import refuse
from tests.support.kube_standin import Feed, KubeStandIn


class Rig:
    def __init__(self):
        self.kube, self.now, self.restores, self.unreadable = KubeStandIn(), 0, [], []
        indexes = {"driver": lambda node: filter(None, [node.pod_vif])}
        self.nodes = Informer(self.kube.client, Kubernetes(), paths.NODES, Node.from_json, indexes=indexes)
        self.nodes.subscribe_unreadable(lambda name, cause: self.unreadable.append((name, bool(cause))))
        self.feed = Feed(self.kube, self.nodes)
        self.feed.relist()
        self.check = RestoreCheck([self.nodes], lambda: self.restores.append(self.now), lambda: self.now)
        self.check.queue.add("etcd")

    def write(self, name, driver="nested-vlan", **spec):
        node = {"metadata": {"name": name, "labels": {"pod_vif": driver}}, "spec": spec}
        if self.kube.client.find(paths.named(paths.NODES, name)):
            self.kube.admin("PUT", paths.named(paths.NODES, name), node)
        else:
            self.kube.admin("POST", paths.NODES, node)
        self.feed.follow()

    def delete(self, name):
        self.kube.admin("DELETE", paths.named(paths.NODES, name))

    def with_driver(self, driver):
        return [node.name for node in self.nodes.by("driver", driver)]

    def run(self, seconds):
        for _ in range(int(seconds)):
            self.now += 1
            self.check.queue.run_due()


@pytest.fixture
def rig():
    return Rig()


def test_every_subscriber_hears_of_a_change_that_the_index_already_shows(rig):
    heard = []
    for number in range(2):
        rig.nodes.subscribe(lambda old, new, number=number: heard.append((number, rig.with_driver("nested-vlan"))))
    rig.write("a")
    assert heard == [(0, ["a"]), (1, ["a"])]


def test_an_index_follows_changes_and_deletions(rig):
    for name in "abc":
        rig.write(name)
    rig.delete("b")
    rig.write("a", "neutron-vif")
    assert (rig.with_driver("nested-vlan"), rig.with_driver("neutron-vif"), rig.with_driver("")) == (["c"], ["a"], [])


@pytest.mark.parametrize("taints", [[{}], 5, ["text"], [{"effect": "", "key": 5}]])
def test_a_malformed_object_keeps_its_last_state_and_is_named_until_it_is_mended(rig, taints):
    rig.write("a")
    rig.write("a", "neutron-vif", taints=taints)
    rig.write("b")
    assert (rig.with_driver("nested-vlan"), list(rig.nodes.unreadable)) == (["a", "b"], ["a"])
    rig.write("a", "neutron-vif")
    assert (rig.unreadable, rig.nodes.unreadable) == ([("a", True), ("a", False)], {})


@pytest.mark.parametrize("learning", ["deliver", "relist"])
def test_an_unreadable_object_that_is_gone_is_no_longer_named(rig, learning):
    rig.write("a", taints=5)
    rig.delete("a")
    getattr(rig.feed, learning)()
    assert (rig.unreadable, rig.nodes.unreadable) == ([("a", True), ("a", False)], {})


def test_neither_changes_nor_a_lagging_watch_nor_an_outage_pass_for_a_restore(rig):
    for name in "abc":
        rig.write(name)
        rig.kube.faults.on("GET .*", refuse(503))
        rig.run(2 * CHECK_EVERY)
        rig.delete(name)
        rig.run(2 * CHECK_EVERY)
    assert rig.restores == []


@pytest.mark.parametrize("writes_since", [0, 10])
def test_a_restore_is_noticed_once_even_if_the_version_has_caught_up(rig, writes_since):
    rig.write("a")
    snapshot = rig.kube.snapshot()
    rig.write("a", "neutron-vif")
    rig.run(1)
    rig.kube.restore(snapshot)
    for number in range(writes_since):
        rig.kube.admin("POST", paths.NAMESPACES, {"metadata": {"name": f"n{number}"}})

    rig.run(CHECK_EVERY)
    assert len(rig.restores) == 1
    rig.nodes.relist()
    rig.feed.follow()
    rig.run(10 * CHECK_EVERY)
    assert (len(rig.restores), rig.with_driver("nested-vlan")) == (1, ["a"])
