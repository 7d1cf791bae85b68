"""kuryr.conf as people save and mistype it, given to the real programs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.config.loading import load
from kuryr_pool.startup.checks import check_options

SECRET = "s3cret-Passw0rd"
ID = "37b73f2f-2a16-466a-bce6-c33a547b9ecb"
REQUIRED = f"[neutron_defaults]\nproject = {'a' * 32}\npod_subnet = {ID}\npod_security_groups = {ID}\n"
LOGIN = "[neutron]\nauth_type = password\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "kuryr.conf"


@pytest.fixture
def read(path):
    def read(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load("test", ["--config-file", str(path)])

    return read


@pytest.fixture
def refusal_of_controller(path):
    """The one line with which it stops."""

    def run(text, **variables):
        path.write_text(text, encoding="utf-8")
        command = [Path(sys.executable).with_name("kuryr-k8s-controller"), "--config-file", path]
        environment = {"PATH": os.environ["PATH"], "HOME": str(path.parent), **variables}
        result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=60)
        assert (result.returncode, len(result.stderr.splitlines())) == (2, 1), result.stderr
        assert "Traceback" not in result.stdout
        return result.stderr

    return run


def test_a_byte_order_mark_changes_nothing(read):
    assert read(REQUIRED.encode("utf-8-sig")).settings == read(REQUIRED).settings


def test_an_accent_is_read_in_an_ascii_locale(refusal_of_controller):
    ascii_locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    assert "project is missing" in refusal_of_controller("# café\n[vif_pool]\n", **ascii_locale)


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_another_encoding_is_named_with_the_file(read, path, encoding):
    with pytest.raises(ConfigError, match=f"not UTF-8.*{path}, line"):
        read(f"{REQUIRED}# café\n".encode(encoding))


@pytest.mark.parametrize(
    "text",
    [
        f"{LOGIN}auth_url = http://127.0.0.1/v3 # keystone",
        f"{LOGIN}username = kuryr\t; the service's",
        f'{LOGIN}project_name = "pods" # ours',
        "[neutron]\ncafile = /etc/ca.crt # ours",
        "[neutron]\nauth_type = password # for now",
        "[neutron]\nauth_section = login\n[login]\nauth_type = password\nusername = kuryr # ours",
        "[DEFAULT]\nlog_file = kuryr.log # for now",
        "[DEFAULT]\ndebug = true # for now",
        f"[neutron_defaults]\nworker_nodes_subnet = {ID} # the VMs",
    ],
)
def test_a_comment_after_any_value_is_named_with_its_line(read, path, text):
    lines = text.splitlines()
    with pytest.raises(ConfigError, match=rf"\] {lines[-1].split()[0]} has a comment.*{path}, line {len(lines)}\)"):
        read(text)


def test_quotes_keep_a_hash_in_a_value_and_an_indented_comment_is_a_comment(read):
    loaded = read(f'{LOGIN}project_name = "team #1"\n  # ours\n')
    assert loaded.settings.neutron.credentials["auth"] == {"project_name": "team #1"}


@pytest.mark.parametrize("line", [f"password = {SECRET} # old", f"{SECRET}==", f"password {SECRET}=x"])
def test_a_doubtful_secret_is_warned_of_by_its_line_alone(read, path, line):
    [warning] = read(f"{LOGIN}{line}\n").warnings
    assert warning.startswith(f"{path}, line 3: ")
    assert "s3cret" not in warning


@pytest.mark.parametrize(("most", "sizes"), [(3, (3, 3)), (5, (5, 5)), (7, (5, 7)), (50, (5, 10))])
def test_a_maximum_alone_caps_the_default_sizes(read, most, sizes):
    settings = read(f"{REQUIRED}[vif_pool]\nports_pool_max = {most}\n").settings
    check_options(settings)
    assert (settings.vif_pool.ports_pool_min, settings.vif_pool.ports_pool_batch) == sizes


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("region = two", "did you mean [neutron] region_name?"),
        ("region-name = two", "did you mean [neutron] region_name?"),
        ("auth_url = http://127.0.0.1/v3", "set the auth_type that takes it"),
    ],
)
def test_an_ignored_option_of_the_login_says_what_was_meant(read, line, advice):
    [warning] = read(f"[neutron]\n{line}\n").warnings
    assert warning.endswith(advice)


@pytest.mark.parametrize("value", ["$project", "${nowhere.project}", "$neutron"])
def test_a_substitution_that_cannot_be_made_is_refused(read, value):
    with pytest.raises(ConfigError, match=r"project has a \$"):
        read(f"[neutron_defaults]\nproject = {value}\n")


def test_a_refusal_names_the_file_of_a_folder_that_set_the_option(tmp_path):
    (tmp_path / "1.conf").write_text("[vif_pool]\nports_pool_min = 1\nports_pool_max = many\n")
    (tmp_path / "2.conf").write_text("[vif_pool]\nports_pool_min = 2\n")
    with pytest.raises(ConfigError, match=r"ports_pool_max = many .*1\.conf, line 3"):
        load("test", ["--config-dir", str(tmp_path)])
    (tmp_path / "3.conf").write_text("[vif_pool]\nports_pool_max = 4\n")
    pools = load("test", ["--config-dir", str(tmp_path)]).settings.vif_pool
    assert (pools.ports_pool_min, pools.ports_pool_max) == (2, 4)


def test_a_variable_wins_over_the_file_and_is_named_when_wrong(read, monkeypatch):
    monkeypatch.setenv("OS_VIF_POOL__PORTS_POOL_MIN", "7")
    assert read("[vif_pool]\nports_pool_min = 1\n").settings.vif_pool.ports_pool_min == 7
    monkeypatch.setenv("OS_VIF_POOL__PORTS_POOL_MIN", "many")
    with pytest.raises(ConfigError, match="OS_VIF_POOL__PORTS_POOL_MIN") as raised:
        read("[vif_pool]\nports_pool_min = 1\n")
    assert "= 1" not in str(raised.value)


def test_the_files_logging_options_reach_the_logger(read):
    conf = read("[DEFAULT]\ndebug = true\nlog_file = kuryr.log\n").conf
    assert (conf.debug, conf.log_file) == (True, "kuryr.log")


@pytest.mark.parametrize(
    "line",
    [
        "log_dir = {folder}/absent",
        "log_file = {folder}",
        "log_config_append = {folder}/absent.conf",
        "debug = perhaps",
        "log_rotation_type = daily",
        "default_log_levels = urllib3=LOUD",
        "logging_default_format_string = %(nothing)s",
        "logging_exception_prefix = %(nothing)s",
        "publish_errors = true",
    ],
)
def test_a_logging_option_that_cannot_work_stops_the_start_with_one_line(refusal_of_controller, path, line):
    message = refusal_of_controller(f"[DEFAULT]\n{line.format(folder=path.parent)}\n{REQUIRED}")
    assert f"[DEFAULT] {line.split()[0]}" in message
    assert f"{path}, line 2" in message


def test_what_a_program_refuses_is_named_with_its_line_too(refusal_of_controller, path):
    message = refusal_of_controller(f"{REQUIRED}[kubernetes]\npod_vif_driver = token-ring\n")
    assert "[kubernetes] pod_vif_driver" in message
    assert f"{path}, line 6" in message
