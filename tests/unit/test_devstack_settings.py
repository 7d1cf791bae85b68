"""From a local.conf to the kuryr.conf that the DevStack plugin writes."""

import os
import re
import subprocess

import pytest

from kuryr_pool.config.loading import load
from tests.support.devstack import CHECKOUT, STACK, devstack_variables


@pytest.fixture
def configured(tmp_path):
    def run(**local_conf):
        defaults = {"PATH": os.defpath, "ENABLED_SERVICES": "kuryr-kubernetes", "KURYR_CLOUD": "ours"}
        subprocess.run(
            [STACK, "stack/post-config"], env=defaults | devstack_variables(tmp_path) | local_conf, check=True
        )
        loaded = load("test", ["--config-file", str(tmp_path / "etc/kuryr.conf")])
        assert loaded.warnings == ()
        return loaded.settings

    return run


@pytest.fixture
def stack(tmp_path):
    """Runs phases, among programs that only print how they were called."""
    for name in ("kubectl", "pip", "iptables", "nft"):
        (program := tmp_path / "bin" / name).parent.mkdir(exist_ok=True)
        program.write_text(f'#!/bin/sh\necho {name} "$@"\n')
        program.chmod(0o755)

    def run(*phases, **local_conf):
        defaults = {"PATH": f"{tmp_path}/bin:{os.defpath}", "ENABLED_SERVICES": "kuryr-daemon,k8s-master"}
        env = defaults | devstack_variables(tmp_path) | local_conf
        return subprocess.run([STACK, *phases], env=env, capture_output=True, text=True)

    return run


def test_it_is_installed_apart_from_devstacks_constraints(stack, tmp_path):
    ran = stack("stack/install", OFFLINE="False", VIRTUALENV_CMD="echo venv", KURYR_VENV=str(tmp_path))
    assert ran.stdout.splitlines() == [f"venv {tmp_path}", f"pip install --editable {CHECKOUT}"]


def test_the_container_plugin_can_apply_all_but_flannel(stack):
    calls = "kubectl apply -f https://example.org/download/kube-flannel.yml; kubectl apply -f 'an other.yml'"
    ran = stack("stack/post-config", NEXT_PLUGIN=calls)
    assert (ran.returncode, re.findall("kubectl .*", ran.stdout)) == (0, ["kubectl apply -f an other.yml"])


@pytest.mark.parametrize("sample", ["local.conf.sample", "local.conf.nested.sample"])
def test_the_samples_start_us_before_the_wait_for_coredns_and_the_other_order_is_refused(stack, sample):
    text = (CHECKOUT / "devstack" / sample).read_text()
    plugins = re.findall(r"^enable_plugin (\S+)", text, re.MULTILINE)
    assert stack("stack/pre-install", DEVSTACK_PLUGINS=",".join(["", *plugins])).returncode == 0
    refused = stack("stack/pre-install", DEVSTACK_PLUGINS=",".join(["", *reversed(plugins)]))
    assert (refused.returncode, "move 'enable_plugin kuryr-pool' above" in refused.stderr) == (1, True)
    assert int(re.search(r"^K8S_VERSION=1\.(\d+)", text, re.MULTILINE)[1]) >= 31


def plugin_variables(text):
    return set(re.findall(r"^((?:KURYR|CNI)_\w+)=", text, re.MULTILINE))


def test_kuryrs_variables_become_options(configured):
    settings = configured(
        KURYR_VIF_POOL_MIN="3",
        KURYR_VIF_POOL_BATCH="4",
        KURYR_VIF_POOL_MAX="9",
        KURYR_VIF_POOL_UPDATE_FREQ="7",
        KURYR_VIF_POOL_MANAGER="false",
        KURYR_POD_VIF_DRIVER="nested-vlan",
        KURYR_VIF_POOL_DRIVER="nested",
        KURYR_ENABLED_HANDLERS="vif,namespace,kuryrnetwork",
    )
    pool, kubernetes = settings.vif_pool, settings.kubernetes
    assert (pool.ports_pool_min, pool.ports_pool_batch, pool.ports_pool_max) == (3, 4, 9)
    assert (pool.ports_pool_update_frequency, pool.ports_pool_idle_timeout) == (7, 3600)
    assert (kubernetes.pod_vif_driver, kubernetes.vif_pool_driver) == ("nested-vlan", "nested")
    assert (kubernetes.enabled_handlers, kubernetes.enable_manager) == (("vif", "namespace", "kuryrnetwork"), False)


@pytest.mark.parametrize("switch", ["KURYR_USE_PORTS_POOLS", "KURYR_USE_PORT_POOLS"])
@pytest.mark.parametrize(("value", "driver"), [("False", "noop"), ("no", "noop"), ("True", "neutron"), ("", "neutron")])
def test_either_spelling_turns_pools_off(configured, switch, value, driver):
    assert configured(KURYR_VIF_POOL_DRIVER="neutron", **{switch: value}).kubernetes.vif_pool_driver == driver


def test_a_further_node_gets_no_credentials(configured):
    assert configured().neutron.cloud == "ours"
    assert configured(ENABLED_SERVICES="kuryr-daemon").neutron.cloud == ""


def test_the_samples_and_the_manual_name_the_variables_that_exist():
    known = plugin_variables((CHECKOUT / "devstack/settings").read_text())
    for sample in ("local.conf.sample", "local.conf.nested.sample"):
        assert plugin_variables((CHECKOUT / "devstack" / sample).read_text()) <= known
    assert known <= set(re.findall(r"`(\w+)`", (CHECKOUT / "docs/devstack.md").read_text()))
