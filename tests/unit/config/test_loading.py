import re
import subprocess
import sys
from pathlib import Path

import pytest

from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.config.loading import load
from kuryr_pool.config.settings import Settings

ROOT = Path(__file__).parents[3]
FROM_KURYR = Path(__file__).with_name("kuryr-deployment.conf").read_text()
SECRET = "s3cret-Passw0rd"
GROUP = "37b73f2f-2a16-466a-bce6-c33a547b9ecb"


@pytest.fixture
def read(tmp_path):
    def read(*contents):
        arguments = []
        for number, content in enumerate(contents):
            path = tmp_path / f"{number}.conf"
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
            arguments += ["--config-file", str(path)]
        return load("test", arguments)

    return read


def refusal(read, *contents):
    with pytest.raises(ConfigError) as raised:
        read(*contents)
    assert "\n" not in str(raised.value)
    return str(raised.value)


def test_a_kuryr_deployments_file_is_read_unchanged(read):
    settings = read(FROM_KURYR).settings
    assert (settings.kubernetes.pod_vif_driver, settings.kubernetes.api_root) == ("nested-vlan", "")
    assert (settings.vif_pool.ports_pool_min, settings.vif_pool.ports_pool_batch) == (1, 3)
    assert settings.pod_vif_nested.worker_nodes_subnets == ("629f01c4-6401-4240-acfd-64b5945aed32",)
    assert settings.neutron_defaults.resource_tags == ("clusterID=Prod-7",)
    assert settings.neutron.credentials["auth"]["password"] == SECRET
    assert settings.neutron.credentials["cacert"] == "/etc/ssl/certs/kuryr-ca-bundle.crt"


def test_octavias_options_give_one_warning_and_kuryrs_needless_ones_another(read):
    octavia, needless = read(FROM_KURYR).warnings
    for named in ("Octavia", "[octavia_defaults] member_mode", "service_subnet", "kuryrloadbalancer"):
        assert named in octavia
    assert "[cni_daemon] bind_address" in needless


def test_the_last_releases_ranges_have_no_effect_and_are_named_in_one_warning(read):
    loaded = read("[services]\nservice_cidrs = 10.96.0.0/16\nnode_cidrs = 10.96.0.1/16  # not even a range\n")
    assert loaded.settings == read("").settings
    assert loaded.warnings == (
        "These options are not needed, and can be removed: [services] service_cidrs, [services] node_cidrs",
    )


@pytest.mark.parametrize(
    "retype",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "  \n\n"),
        lambda text: text.replace(" = ", "="),
        lambda text: text.replace(",", " , "),
        lambda text: text.replace("nested-vlan", "Nested-VLAN").replace(GROUP, GROUP.upper()),
        lambda text: text.replace("[vif_pool]", "[VIF_Pool]"),
        lambda text: text.replace("kuryrnetwork", "kuryrnetwork,"),
        lambda text: text.replace("= nested\n", '= "nested"\n'),
        lambda text: text.replace(f"{GROUP},", f"{GROUP},\n    "),
    ],
    ids=["crlf", "blank lines", "no spaces", "spaced lists", "case", "section case", "stray comma", "quotes", "folded"],
)
def test_a_file_means_the_same_however_it_is_typed(read, retype):
    clean, retyped = read(FROM_KURYR), read(retype(FROM_KURYR))
    assert (retyped.settings, retyped.warnings) == (clean.settings, clean.warnings)


@pytest.mark.parametrize(
    "line",
    [
        "pod_security_groups_driver = policy",
        "service_security_groups_driver = Policy",
        "pod_security_groups_driver = namespace",
        "enabled_handlers = vif, kuryrnetworkpolicy",
        "enabled_handlers = vif,\n  policy",
    ],
)
def test_an_option_whose_loss_would_drop_isolation_is_refused(read, line):
    if "policy" in line.lower():
        assert read(f"[kubernetes]\n{line}\n").settings.network_policy.enabled
    message = refusal(read, f"[kubernetes]\n{line}\n[network_policy]\nenabled = false\n")
    assert message.startswith(f"[kubernetes] {line.split()[0]}")
    assert "isolation" in message


def test_a_later_file_wins_also_over_a_refused_option(read):
    refused, default = (f"[kubernetes]\npod_security_groups_driver = {name}\n" for name in ("namespace", "annotation"))
    assert read(refused, default).settings.kubernetes.pod_security_groups_driver == "annotation"
    assert "isolation" in refusal(read, default, refused)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("[vif_pool]\nport_pool_min = 3", "did you mean [vif_pool] ports_pool_min?"),
        ("[vif_pool]\nPorts_Pool_Min = 3", "did you mean [vif_pool] ports_pool_min?"),
        ("[kubernetes]\nports_pool_min = 3", "did you mean [vif_pool] ports_pool_min?"),
        ("[vif_pools]\nports_pool_min = 3", "did you mean [vif_pool] ports_pool_min?"),
        ("[vif_pool]\ncolour = 3", "remove it"),
    ],
)
def test_a_misspelt_option_is_ignored_with_advice(read, text, advice):
    loaded = read(text)
    [warning] = loaded.warnings
    assert warning.endswith(advice)
    assert loaded.settings == Settings()


@pytest.mark.parametrize(
    ("section", "line", "cause"),
    [
        ("vif_pool", "ports_pool_min = -1", "0"),
        ("vif_pool", "ports_pool_batch = 0", "1"),
        ("vif_pool", "ports_pool_max = many", "many"),
        ("vif_pool", "halt_deletes = perhaps", "perhaps"),
        ("vif_pool", "vif_pool_mapping = nested-vlan", "pairs"),
        ("vif_pool", "ports_pool_min = 1\n  2", "1 2"),
        ("vif_pool", "ports_pool_min = 1\n  ports_pool_max = 2", "first column"),
        ("neutron_defaults", "project = abc  # production", "its own line"),
        ("neutron_defaults", "resource_tags = cost$centre", "$$"),
        ("cni_daemon", "wait_for = some", "use one of all, main, none"),
        ("health_server", "port = 70000", "65535"),
        ("neutron", "auth_type = passwd", "use password"),
    ],
)
def test_a_bad_value_is_refused_in_a_line_that_names_the_option(read, section, line, cause):
    message = refusal(read, f"[{section}]\n{line}\n")
    assert message.startswith(f"[{section}] {line.split()[0]}")
    assert cause in message


def test_an_empty_value_leaves_a_number_at_its_default(read):
    assert read("[vif_pool]\nports_pool_min =\nhalt_deletes =\n").settings == Settings()


@pytest.mark.parametrize(
    "text",
    [
        f"[neutron]\npassword {SECRET}\n",
        f"password = {SECRET}\n",
        f"[neutron]\n  password = {SECRET}\n",
        f"[neutron] password = {SECRET}\n",
        f"[neutron]\ntimeout = 5\n  password = {SECRET}\n",
        f"[neutron]\ntimeout = 5\n  password: {SECRET}\n",
        f"[neutron]\nauth_type = password\npassword = a${SECRET}\n",
        f"[neutron]\npassword = {SECRET}é\n".encode("latin-1"),
    ],
)
def test_no_refusal_quotes_a_secret(read, text):
    assert "s3cret" not in refusal(read, text)


def test_no_warning_and_no_printed_settings_hold_a_secret(read):
    loaded = read(FROM_KURYR + f"[neutron]\npasword = {SECRET}\n")
    assert "did you mean [neutron] password?" in loaded.warnings[-1]
    assert SECRET not in repr((loaded.settings, loaded.warnings))


def test_a_password_may_hold_any_character(read):
    loaded = read("[neutron]\nauth_section = keystone\n[keystone]\nauth_type = password\npassword = a #b; c$$d=é\n")
    assert loaded.settings.neutron.credentials["auth"] == {"password": "a #b; c$d=é"}


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"absent\.conf"):
        load("test", ["--config-file", str(tmp_path / "absent.conf")])


def test_the_sample_with_every_line_uncommented_gives_the_defaults(read):
    sample = (ROOT / "etc/kuryr.conf.sample").read_text()
    loaded = read(re.sub(r"(?m)^#(?!auth_|application_)(?=\w)", "", sample))
    assert (loaded.settings, loaded.warnings) == (Settings(), ())


def test_the_sample_and_the_reference_match_the_declared_options():
    check = subprocess.run([sys.executable, ROOT / "etc/generate", "--check"], capture_output=True, text=True)
    assert (check.returncode, check.stderr) == (0, "")
