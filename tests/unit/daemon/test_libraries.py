import subprocess
import sys

PROGRAM = """
import sys
from kuryr_pool.config.loading import load
from kuryr_pool.daemon import main
loaded = load("kuryr-daemon", sys.argv[1:], logs_in=False)
main.connect(loaded.settings.kubernetes, "kuryr-daemon")
unwanted = {"flask", "keystoneauth1", "kubernetes", "openstack", "requests", "yaml"}
print(*loaded.warnings, *unwanted & sys.modules.keys(), end="")
"""


def test_the_daemon_reads_the_controllers_file_with_no_warning_and_none_of_its_libraries(tmp_path):
    (conf := tmp_path / "kuryr.conf").write_text(
        "[kubernetes]\napi_root = https://192.0.2.1\ntoken_file =\n"
        "[neutron]\nauth_section = login\ncafile = /ca\n[login]\nauth_type = password\nusername = kuryr\n"
    )

    assert subprocess.check_output([sys.executable, "-c", PROGRAM, f"--config-file={conf}"], env={}) == b""
