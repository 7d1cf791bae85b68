"""The real controller's process, while its cloud is down and when it gets SIGHUP."""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from kuryr_pool.runtime.server import Server, Site, on_thread_pool
from tests.support.fault_rules import FOREVER, refuse
from tests.support.simulation.cloud import Cloud
from tests.support.waiting import eventually


class Rig:
    """Neutron is the stand-in, and is down at first. The API server answers nothing but 404."""

    def __init__(self, folder, port):
        self.neutron = Cloud(time.time)
        self.neutron.admin("PUT", f"/subnets/{self.neutron.subnet}", {"subnet": {"name": "pods"}})
        self.outage = self.neutron.faults.on(".*", refuse(503), FOREVER)
        self.folder, self.url, self.process = folder, f"http://127.0.0.1:{port}", None
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self.health_port = spare.getsockname()[1]
        cloud = {"auth_type": "none", "auth": {"endpoint": self.url}}
        (folder / "clouds.yaml").write_text(json.dumps({"clouds": {"test": cloud}}))

    def write(self, subnet, more=""):
        (self.folder / "kuryr.conf").write_text(
            f"[neutron_defaults]\npod_subnet = {subnet}\nproject = {self.neutron.project}\n"
            f"pod_security_groups = {self.neutron.group}\n"
            f"[neutron]\ncloud = test\nclouds_file = {self.folder}/clouds.yaml\n"
            f"[kubernetes]\napi_root = {self.url}\ntoken_file =\nenable_manager = false\n"
            f"[health_server]\nport = {self.health_port}\n[prometheus_exporter]\ncontroller_exporter_port = 0\n{more}"
        )

    def start(self, subnet, program=None):
        self.write(subnet)
        program = program or [Path(sys.executable).with_name("kuryr-k8s-controller")]
        command = [*program, "--config-file", self.folder / "kuryr.conf"]
        with (self.folder / "log").open("w") as log:
            environment = {"PATH": os.environ["PATH"], "HOME": str(self.folder)}
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)

    def wait_for(self, text):
        eventually(lambda: text in self.log or self.process.poll() is not None)
        assert text in self.log

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def probe(self, path):
        with closing(http.client.HTTPConnection("127.0.0.1", self.health_port)) as connection:
            connection.request("GET", path)
            return connection.getresponse().status


@pytest.fixture
def rig(tmp_path):
    listener = socket.create_server(("127.0.0.1", 0))
    rig = Rig(tmp_path, listener.getsockname()[1])
    server = Server([Site(listener, on_thread_pool(rig.neutron))], threads=2)
    server.start()
    yield rig
    rig.process.kill()
    rig.process.wait()
    server.stop()


def test_with_names_it_waits_for_neutron_alive_and_unready_and_stops_when_told(rig):
    rig.start("pods")
    rig.wait_for("Waiting to start")
    assert (rig.probe("/alive"), rig.probe("/ready") == 200) == (200, False)
    rig.process.terminate()
    assert rig.process.wait(30) == 0


def test_a_name_that_turns_out_wrong_after_an_outage_ends_it_with_status_2(rig):
    rig.start("pdos")
    rig.wait_for("Waiting to start")
    rig.outage.lift()
    assert rig.process.wait(60) == 2
    assert "pod_subnet: no subnet" in rig.log.splitlines()[-1]
    assert "kuryr.conf, line 2" in rig.log.splitlines()[-1]


def test_sighup_keeps_the_ids_of_names_and_takes_nothing_from_a_bad_file(rig):
    rig.outage.lift()
    rig.start("pods")
    rig.wait_for(f"pods is {rig.neutron.subnet}")
    (rig.folder / "kuryr.conf").write_text("")
    rig.process.send_signal(signal.SIGHUP)
    rig.wait_for("Keeping the running configuration: [neutron_defaults] project is missing")
    rig.write("pods", "[vif_pool]\nports_pool_min = 7\n")
    rig.process.send_signal(signal.SIGHUP)
    rig.wait_for("Applied [vif_pool]\n")
    assert "Traceback" not in rig.log


FAILING_LEADER = """
from kuryr_pool.controller import main
main.Election.start = lambda self: self._on_elected(main.Tenure())
main.Controller._identify = lambda self, tenure: {}["unexpected"]
raise SystemExit(main.main())
"""


def test_an_unexpected_error_in_the_leaders_thread_ends_the_process(rig):
    rig.outage.lift()
    rig.start(rig.neutron.subnet, [sys.executable, "-c", FAILING_LEADER])
    rig.wait_for("KeyError")
    assert rig.process.wait(10) == 1
    assert "the thread leader has died" in rig.log
