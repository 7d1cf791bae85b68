"""The chart, the manifests, the units and the shell scripts, checked with the tools that the lab installs."""

import json
import sys
import uuid

import pytest
import yaml

from contrib.lab.kuryr_lab.paths import CHECKOUT
from kuryr_pool.config.loading import load

CHART = CHECKOUT / "contrib/helm"
MANIFESTS = CHECKOUT / "contrib/manifests"
SUBNETS = [str(uuid.UUID(int=4)), str(uuid.UUID(int=6))]
LEAST_VALUES = {
    "image": {"repository": "localhost/kuryr-pool"},
    "config": {"neutron_defaults": {"project": "1e10", "pod_subnets": SUBNETS}},
}


@pytest.fixture
def template(lab):
    def run(*words, values=LEAST_VALUES, check=True):
        command = ["helm", "template", "kuryr-pool", CHART, "--kube-version=1.30.0", "--values=-", *words]
        return lab.control.run(*command, stdin=json.dumps(values), check=check)

    return run


def objects(rendered):
    return {one["kind"]: one for one in yaml.safe_load_all(rendered.stdout) if one}


def test_the_manifests_are_what_the_chart_renders(lab, tmp_path):
    lab.control.run(MANIFESTS / "generate", tmp_path)
    shipped, rendered = ({file.name: file.read_text() for file in one.glob("*.yaml")} for one in (MANIFESTS, tmp_path))
    assert shipped == rendered, "run contrib/manifests/generate"


def test_the_api_server_accepts_the_manifests(lab):
    result = lab.control.run("kubectl", "apply", "--dry-run=server", "--validate=strict", "--filename", MANIFESTS)
    assert "daemonset.apps/kuryr-cni-ds" in result.stdout


def test_values_of_every_type_reach_the_product_as_they_were_meant(template, tmp_path):
    config = {
        "vif_pool": {"ports_pool_max": 1000000, "ports_pool_min": 0, "vif_pool_mapping": {"nested-vlan": "nested"}},
        "kubernetes": {"port_debug": False, "cluster_id": "a$b"},
    }
    rendered = template("--namespace=network", values=LEAST_VALUES | {"config": LEAST_VALUES["config"] | config})
    (tmp_path / "kuryr.conf").write_text(objects(rendered)["ConfigMap"]["data"]["kuryr.conf"])

    loaded = load("test", ["--config-file", str(tmp_path / "kuryr.conf")])

    pool, kubernetes, defaults = loaded.settings.vif_pool, loaded.settings.kubernetes, loaded.settings.neutron_defaults
    assert loaded.warnings == ()
    assert (pool.ports_pool_max, pool.ports_pool_min, pool.vif_pool_mapping) == (1000000, 0, {"nested-vlan": "nested"})
    assert (pool.ports_pool_idle_timeout, pool.ports_pool_demand_window) == (3600, 600)
    assert (kubernetes.port_debug, kubernetes.cluster_id, kubernetes.lease_namespace) == (False, "a$b", "network")
    assert (defaults.project, list(defaults.subnets)) == ("1e10", SUBNETS)
    assert "kube-system" not in rendered.stdout


def test_new_pool_sizes_restart_the_controller_but_no_daemon(template):
    before, after = objects(template()), objects(template("--set=config.vif_pool.ports_pool_min=7"))
    assert {kind for kind in before if before[kind] != after[kind]} == {"ConfigMap", "Deployment"}


def test_a_new_period_of_rest_restarts_the_daemons_too(template):
    after = objects(template("--set=config.vif_pool.ports_pool_update_frequency=7"))
    assert objects(template())["DaemonSet"] != after["DaemonSet"]


def test_only_the_controller_mounts_the_credentials(template):
    rendered = objects(template("--set=cloud.secret=our-cloud"))
    assert [kind for kind, one in rendered.items() if "our-cloud" in json.dumps(one)] == ["Deployment"]


def test_the_policy_on_net_admin_can_be_left_out(template):
    def kinds(rendered):
        everything = filter(None, yaml.safe_load_all(rendered.stdout))
        return {one["kind"] for one in everything if one["metadata"]["name"] == "kuryr-pool-net-admin"}

    assert kinds(template()) == {"ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"}
    assert not kinds(template("--set=confineNetAdmin=false"))


def test_the_pod_monitor_selects_both_parts(template):
    rendered = objects(template("--set=podMonitor.enabled=true"))
    monitor = rendered["PodMonitor"]["spec"]
    for pod in (rendered[kind]["spec"]["template"] for kind in ("Deployment", "DaemonSet")):
        assert monitor["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
        assert monitor["podMetricsEndpoints"][0]["port"] in [
            one["name"] for one in pod["spec"]["containers"][0]["ports"]
        ]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("image.repository=", "set image.repository"),
        ("config.neutron_defaults.project=", "kuryr-pool prepare prints them"),
        ("config.neutron.password=hunter2", "put credentials in the Secret"),
        ("config.neutron.application_credential_secret=hunter2", "put credentials in the Secret"),
        ("config.cni_daemon.host_root=/", "config.cni_daemon.host_root is set by the chart"),
        ("config.health_server.port=0", "the probes need the health ports"),
        ("config.kubernetes.cluster_id=a\n[neutron]", "/config/kubernetes/cluster_id"),
        ("controler.replicas=1", "controler"),
        ("config.vif_pool.ports_pool_minimum=8", "ports_pool_minimum"),
        ("config.vif_pool.ports_pool_min=eight", "/config/vif_pool/ports_pool_min"),
    ],
)
def test_wrong_values_are_refused_by_name(template, setting, message):
    result = template("--set", setting, check=False)
    assert result.returncode
    assert message in result.stderr
    assert "hunter2" not in result.stderr


@pytest.mark.parametrize("unit", ["kuryr-controller.service", "kuryr-daemon.service"])
def test_systemd_finds_no_fault_in_the_unit(lab, tmp_path, unit):
    # It checks that the program exists, and only warns of a misspelt directive.
    (tmp_path / unit).write_text((CHECKOUT / "etc" / unit).read_text().replace("/opt/kuryr-pool", sys.prefix))
    result = lab.control.run("systemd-analyze", "verify", tmp_path / unit, check=False)
    assert (result.returncode, [line for line in result.stderr.splitlines() if "kuryr" in line]) == (0, [])


def test_shellcheck_finds_no_fault_in_the_scripts(lab):
    scripts = [
        *(CHECKOUT / "devstack" / name for name in ("plugin.sh", "settings", "lib/kuryr")),
        MANIFESTS / "generate",
    ]
    result = lab.control.run("shellcheck", "--external-sources", "--source-path=SCRIPTDIR", *scripts, check=False)
    assert (result.returncode, result.stdout) == (0, "")
