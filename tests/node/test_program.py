"""kuryr-daemon as a process, with no API server to talk to."""

import os
import subprocess
import sys
import urllib.error
import urllib.request

import pytest

from tests.node.machine import run, until

DAEMON = [sys.executable, "-c", "import sys; from kuryr_pool.daemon.main import main; sys.exit(main())"]


@pytest.fixture
def command(folder, host):
    (folder / "kuryr.conf").write_text(
        "[DEFAULT]\nuse_stderr = true\n"
        "[kubernetes]\napi_root = http://127.0.0.1:1\ntoken_file =\n"
        f"[cni_daemon]\nrun_dir = {folder}/run\novsdb_connection = unix:{folder}/db.sock\ninstall_cni = false\n"
    )
    return [*DAEMON, "--config-file", str(folder / "kuryr.conf")]


def probe(name):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://127.0.0.1:8090/{name}"
        ) as reply:
            return reply.read()
    except urllib.error.HTTPError as error:
        return error.read()
    except OSError:
        return None


@pytest.mark.parametrize(("variables", "node"), [({}, "big-host"), ({"KUBERNETES_NODE_NAME": "worker-1"}, "worker-1")])
def test_it_is_alive_but_unready_stands_alone_and_stops_cleanly(command, folder, variables, node):
    renamed = ["unshare", "--uts", "sh", "-c", 'hostname Big-Host && exec "$@"', "-", *command]
    with subprocess.Popen(renamed, env=os.environ | variables, stderr=subprocess.PIPE, text=True) as daemon:
        try:
            assert until(lambda: probe("alive"), timeout=60) == b"ok"
            assert probe("ready") == b"waiting for the Kubernetes API"
            assert "another process listens there" in run(*command, check=False).stderr
        finally:
            daemon.terminate()
        log = daemon.communicate(timeout=30)[1]

    assert daemon.returncode == 0
    assert f"Serving node {node}\n" in log
    assert "Traceback" not in log
    assert not list(folder.glob("run/*.sock"))


def test_without_its_capabilities_it_says_what_it_needs(command):
    done = run("setpriv", "--bounding-set=-sys_admin", *command, check=False)

    assert done.returncode == 2
    assert done.stderr.splitlines()[-1].startswith("kuryr-daemon: it needs CAP_NET_ADMIN and CAP_SYS_ADMIN")


def test_a_thread_that_dies_ends_it(command):
    fault = "from kuryr_pool.kube.informer import Informer; Informer.refresh = lambda self: 1 / 0; "

    done = run(*DAEMON[:2], fault + DAEMON[2], *command[len(DAEMON) :], check=False)

    assert done.returncode == 1
    assert "Exiting, as the thread watch-" in done.stderr
    assert "ZeroDivisionError" in done.stderr
