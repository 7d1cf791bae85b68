"""Meshes and other plugins' installers work in the same folders as the daemon."""

import json
import shutil

import pytest

from kuryr_pool.config.daemon import CniDaemon
from kuryr_pool.daemon.setup.installer import Installer
from kuryr_pool.daemon.setup.worker import SetupWorker
from kuryr_pool.daemon.state.shared import SharedState
from kuryr_pool.model.inventory import Spec
from tests.support.simulation.machine import Disk, Forwarding, Gateway

MESH = {"type": "istio-cni", "log_level": "info"}
OLD = json.dumps({"cniVersion": "1.0.0", "name": "old", "plugins": [{"type": "flannel"}]})


class Node:
    """The real worker and installer on a virtual clock, in folders of their own."""

    def __init__(self, root):
        (root / "usr/bin").mkdir(parents=True)
        (root / "usr/bin/python3").touch()
        self.bin, self.conf, self.now = root / "bin", root / "net.d", 0.0
        self.conflist = self.conf / "10-kuryr.conflist"
        self._settings = CniDaemon(cni_bin_dir=str(self.bin), cni_conf_dir=str(self.conf), host_root=str(root))
        self.restart()

    def restart(self):
        state = SharedState(lambda: self.now)
        state.ports.apply(Spec())
        parts = (Disk(self), None, Forwarding(), Gateway(self), Installer(self._settings))
        self._worker = SetupWorker(state, *parts, lambda: None)
        self._worker.review()
        self.run()

    def run(self, seconds=15):
        for _ in range(seconds):
            self.now += 1
            self._worker.queue.run_due()

    @property
    def troubles(self):
        return {trouble.reason: str(trouble) for trouble in self._worker.troubles()}

    @property
    def plugins(self):
        return json.loads(self.conflist.read_text())["plugins"]

    def set_plugins(self, *plugins):
        self.conflist.write_text(json.dumps(json.loads(self.conflist.read_text()) | {"plugins": plugins}))


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


def test_a_meshs_plugin_stays_in_the_list_until_the_mesh_takes_it_out(node):
    own = node.plugins
    (node.bin / "istio-cni").touch(0o755)
    node.set_plugins(*own, MESH)
    written = node.conflist.read_text()

    node.run()
    node.restart()
    assert (node.conflist.read_text(), node.troubles) == (written, {})

    (node.bin / "portmap").touch(0o755)
    node.run()
    assert [plugin["type"] for plugin in node.plugins] == ["kuryr-cni", "portmap", "istio-cni"]

    node.set_plugins(*node.plugins[:2])
    (node.bin / "portmap").unlink()
    node.run()
    assert node.plugins == own


def test_a_plugin_that_was_added_to_the_list_but_not_to_the_node_is_named_until_it_comes(node):
    node.set_plugins(*node.plugins, MESH)
    node.run()
    assert "istio-cni" in node.troubles["CniPluginMissing"]

    (node.bin / "istio-cni").touch(0o755)
    node.run()

    assert (node.troubles, node.plugins[-1]) == ({}, MESH)


@pytest.mark.parametrize("name", ["05-old.conflist", "10-flannel.conf", "00.json"])
def test_a_list_that_the_runtime_prefers_is_left_alone_and_named_until_it_goes(node, name):
    (rival := node.conf / name).write_text(OLD)
    node.run()
    assert (str(rival) in node.troubles["OtherCniPlugin"], rival.read_text()) == (True, OLD)

    rival.unlink()
    node.run()

    assert node.troubles == {}


def test_what_the_runtime_does_not_prefer_or_what_leads_to_us_is_no_trouble(node):
    (node.conf / "99-old.conflist").write_text(OLD)
    (node.conf / "05-old.conflist.bak").write_text(OLD)
    (node.conf / "00-folder.conf").mkdir()
    (node.conf / "00-multus.conf").write_text(json.dumps({"type": "multus", "clusterNetwork": str(node.conflist)}))

    node.run()

    assert node.troubles == {}


HARM = {
    "the folders are deleted": lambda node: [shutil.rmtree(folder) for folder in (node.bin, node.conf)],
    "the list is renamed": lambda node: node.conflist.rename(f"{node.conflist}.cilium_bak"),
    "the list is emptied": lambda node: node.conflist.write_text(""),
    "the shim is overwritten": lambda node: (node.bin / "kuryr-cni").write_text("#!/bin/sh"),
    "the shim may not be run": lambda node: (node.bin / "kuryr-cni").chmod(0o644),
}


@pytest.mark.parametrize("harm", HARM)
def test_the_plugins_files_are_restored_when(node, harm):
    def files():
        return [(path.read_bytes(), path.stat().st_mode) for path in (node.conflist, node.bin / "kuryr-cni")]

    before = files()

    HARM[harm](node)
    node.run()

    assert (files(), node.troubles) == (before, {})


def test_another_plugins_list_under_our_name_is_left_alone_and_named(node):
    node.conflist.write_text(OLD)

    node.run()

    assert (str(node.conflist) in node.troubles["NodeSetUpFailed"], node.conflist.read_text()) == (True, OLD)
