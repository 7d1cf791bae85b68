"""An ADD whose caller has gone keeps nothing."""

import json
import os
import socket

import pytest
from prometheus_client import CollectorRegistry

from kuryr_pool.config.daemon import CniDaemon
from kuryr_pool.config.settings import Settings
from kuryr_pool.daemon.agent import Agent
from kuryr_pool.daemon.cni.verbs import Verbs
from kuryr_pool.runtime.server import Server
from tests.support.waiting import eventually


class NoPods:
    def solicit(self, name, offer):
        pass

    def fetch(self, namespace, name):
        return None


@pytest.fixture
def agent(tmp_path_factory, monkeypatch):
    """Its pods never get their ports, so no ADD comes as far as the sandbox's namespace."""
    monkeypatch.setattr(Verbs, "_namespace", lambda *_: ("/nowhere", 0))
    settings = Settings(cni_daemon=CniDaemon(run_dir=str(tmp_path_factory.mktemp("run")), vif_annotation_timeout=600))
    agent = Agent(settings, NoPods(), lambda: True, lambda: True, None, lambda: None)
    site = agent.listen(CollectorRegistry())
    agent.address, server = site.listener.getsockname(), Server([site])
    agent.calls.queue.start()
    server.start()
    yield agent
    agent.refuse_requests()
    server.stop()
    agent.calls.queue.stop()


def begin_add(agent, name):
    variables = {"CNI_CONTAINERID": name, "CNI_NETNS": "/nowhere", "CNI_IFNAME": "eth0"}
    variables["CNI_ARGS"] = f"K8S_POD_NAMESPACE=default;K8S_POD_NAME={name};K8S_POD_UID={name}"
    body = json.dumps(variables | {"config_kuryr": {"cniVersion": "1.1.0", "name": "kuryr"}}).encode()
    caller = socket.socket(socket.AF_UNIX)
    caller.settimeout(20)
    caller.connect(agent.address)
    caller.sendall(b"POST /addNetwork HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
    return caller


def waiting(agent):
    return len(agent._state._waiters)


def descriptors():
    return len(os.listdir("/proc/self/fd"))


def test_adds_whose_callers_hang_up_end_and_free_their_descriptors(agent):
    before = descriptors()
    callers = [begin_add(agent, f"pod-{number}") for number in range(20)]
    eventually(lambda: waiting(agent) == 20)

    for caller in callers[1:]:
        caller.close()
    eventually(lambda: waiting(agent) == 1)
    callers[0].close()

    eventually(lambda: descriptors() <= before + 1)  # The server's thread opens its poller when it starts.


def test_a_caller_that_only_ends_its_sending_gets_its_answer(agent):
    with begin_add(agent, "web") as caller:
        caller.shutdown(socket.SHUT_WR)
        eventually(lambda: waiting(agent) == 1)

        with begin_add(agent, "web"):
            assert b"a later ADD for the pod has replaced this one" in caller.makefile("rb").read()
