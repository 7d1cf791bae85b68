import json
import os
import subprocess
import sys
from dataclasses import replace
from importlib.resources import files

import pytest

from kuryr_pool.config.daemon import CniDaemon
from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.daemon.setup.installer import Installer


@pytest.fixture
def settings(tmp_path):
    (tmp_path / "usr/local/bin").mkdir(parents=True)
    (tmp_path / "usr/local/bin/python3").symlink_to("/only/on/the/node")
    (tmp_path / "net.d").mkdir()
    return CniDaemon(cni_bin_dir=f"{tmp_path}/bin", cni_conf_dir=f"{tmp_path}/net.d", host_root=str(tmp_path))


def installed_plugins(settings):
    installer = Installer(settings)
    installer.install_shim()
    installer.install_conflist()
    with open(f"{settings.cni_conf_dir}/10-kuryr.conflist") as conflist:
        return json.load(conflist)["plugins"]


@pytest.fixture
def package(tmp_path):
    """One that has a native shim only for another machine."""
    (folder := tmp_path / "package").mkdir()
    (folder / "kuryr-cni").write_bytes((files("kuryr_pool.shim") / "kuryr-cni").read_bytes())
    (folder / "kuryr-cni-vax").write_bytes(b"\x7fELF")
    return folder


def test_the_list_names_the_shim(settings):
    assert installed_plugins(settings) == [{"type": "kuryr-cni"}]


def test_the_native_shim_takes_the_python_ones_place_and_needs_no_python(settings, package, tmp_path):
    Installer(settings, package).install_shim()
    (tmp_path / "usr/local/bin/python3").unlink()
    (package / f"kuryr-cni-{os.uname().machine}").write_bytes(b"\x7fELF\xff")

    Installer(settings, package).install_shim()

    assert (tmp_path / "bin/kuryr-cni").read_bytes() == b"\x7fELF\xff"
    assert os.access(tmp_path / "bin/kuryr-cni", os.X_OK)


def test_without_a_native_one_the_shim_is_installed_for_the_nodes_own_python(settings, package, tmp_path):
    Installer(settings, package).install_shim()

    shim = tmp_path / "bin/kuryr-cni"
    assert shim.read_text().startswith("#!/usr/local/bin/python3 -IS\n")
    assert os.access(shim, os.X_OK)
    assert b"supportedVersions" in subprocess.check_output(
        [sys.executable, shim], input=b"", env={"CNI_COMMAND": "VERSION"}
    )


def test_a_node_without_python_is_told_what_to_install(settings, package, tmp_path):
    (tmp_path / "usr/local/bin/python3").unlink()

    with pytest.raises(NodeError, match=r"the node has no python3.*install Python 3\.6 or later"):
        Installer(settings, package).install_shim()


def test_a_reader_of_the_old_file_sees_it_whole_and_a_current_file_is_not_touched(settings, tmp_path):
    conflist = tmp_path / "net.d/10-kuryr.conflist"
    conflist.write_text("old")

    with conflist.open() as reader:
        installed_plugins(settings)
        assert reader.read() == "old"
    inode = conflist.stat().st_ino
    installed_plugins(settings)

    assert conflist.stat().st_ino == inode
    assert list(conflist.parent.iterdir()) == [conflist]


def test_the_shim_is_told_of_a_socket_elsewhere(settings):
    (plugin,) = installed_plugins(replace(settings, run_dir="/run/other/"))

    assert plugin["daemon_socket"] == "/run/other/kuryr-daemon.sock"


@pytest.mark.parametrize(("newest", "chained"), [("1.0.0", True), ("0.4.0", False)])
def test_portmap_is_chained_only_if_the_node_has_one_that_is_new_enough(settings, tmp_path, newest, chained):
    assert len(installed_plugins(settings)) == 1
    portmap = tmp_path / "bin/portmap"
    portmap.write_text(f"#!/bin/sh\necho '{json.dumps({'supportedVersions': ['0.3.1', newest]})}'\n")
    portmap.chmod(0o755)

    assert installed_plugins(settings)[1:] == [{"type": "portmap", "capabilities": {"portMappings": True}}] * chained


@pytest.mark.parametrize(("start", "line_end"), [("", "\n"), ("\ufeff\r\n", "\r\n")])
def test_an_operators_template_takes_the_place_of_our_list(settings, tmp_path, start, line_end):
    plugins = [{"type": "kuryr-cni"}, {"type": "tuning"}]
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/tuning").symlink_to("/only/on/the/node")
    text = json.dumps({"name": "kuryr", "cniVersion": "0.3.1", "plugins": plugins}, indent=2)
    (tmp_path / "net.d/kuryr.conflist.template").write_bytes((start + text.replace("\n", line_end)).encode())

    assert installed_plugins(settings) == plugins


def template(**changes):
    return json.dumps({"name": "kuryr", "cniVersion": "1.0.0", "plugins": [{"type": "kuryr-cni"}]} | changes)


def with_plugin(**plugin):
    return template(plugins=[{"type": "kuryr-cni"}, plugin])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "line 1"),
        ("{", "line 1"),
        ("[]", "dict"),
        (template(plugins=[{"type": "ptp"}]), "do not include kuryr-cni"),
        (template(cniVersion="0.3.0"), "cniVersion must be 0.3.1"),
        (template(cniVersion=None), "cniVersion must be 0.3.1"),
        (template(name=None), "needs a name"),
        (template(name=" kuryr "), "needs a name"),
        (with_plugin(type="absent"), "it names the plugin absent, but it is not in"),
        (with_plugin(type="../net.d"), "cannot be a plugin's type"),
        (with_plugin(type="kuryr-cni"), "exactly once"),
        (with_plugin(type=["tuning"]), "'type' must be of type str"),
        (with_plugin(type="usable", ipam={"type": "absent"}), "it names the plugin absent"),
        (with_plugin(type="usable", capabilities={"mac": "true"}), "'capabilities' must be of type bool"),
        (with_plugin(type="usable", mtu=float("inf")), "not JSON compliant"),
        (with_plugin(type="plain"), "it is not executable"),
        (template()[:-1] + ', "name": "other"}', "'name' is given twice"),
        pytest.param("[" * 100_000, "recursion", id="nested"),
    ],
)
def test_a_broken_template_is_named_and_the_installed_list_stays(settings, tmp_path, text, cause):
    installed_plugins(settings)
    (tmp_path / "bin/usable").touch(0o755)
    (tmp_path / "bin/plain").touch(0o644)
    before = (tmp_path / "net.d/10-kuryr.conflist").read_text()
    (tmp_path / "net.d/kuryr.conflist.template").write_text(text)

    with pytest.raises(NodeError, match=rf"kuryr\.conflist\.template is not a usable.*{cause}"):
        installed_plugins(settings)

    assert (tmp_path / "net.d/10-kuryr.conflist").read_text() == before


def test_the_shim_stands_in_for_a_missing_loopback_plugin_through_upgrades_until_a_purge(settings, package, tmp_path):
    installer, loopback = Installer(settings, package), tmp_path / "bin/loopback"
    installer.install_shim()
    assert loopback.read_bytes() == (tmp_path / "bin/kuryr-cni").read_bytes()

    (package / f"kuryr-cni-{os.uname().machine}").write_bytes(newer := b"Passes a CNI call to kuryr-daemon anew")
    installer.install_shim()
    assert (loopback.read_bytes(), os.access(loopback, os.X_OK)) == (newer, True)

    installer.remove()
    assert list(loopback.parent.iterdir()) == []


@pytest.mark.parametrize("is_link", [False, True])
def test_the_nodes_own_loopback_plugin_is_never_touched(settings, tmp_path, is_link):
    (loopback := tmp_path / "bin/loopback").parent.mkdir()
    loopback.symlink_to("/only/on/the/node") if is_link else loopback.write_bytes(b"\x7fELF")
    inode, installer = loopback.lstat().st_ino, Installer(settings)

    installer.install_shim()
    installer.remove()

    assert loopback.lstat().st_ino == inode


def test_a_missing_loopback_plugin_is_named_where_the_shim_would_not_find_the_daemon(settings, tmp_path, caplog):
    Installer(replace(settings, run_dir="/run/other")).install_shim()

    assert not (tmp_path / "bin/loopback").exists()
    assert f"containerd starts no pod without {tmp_path}/bin/loopback" in caplog.text
