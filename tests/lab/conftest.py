"""Fixtures for tests that need the lab."""

import os
from contextlib import ExitStack

import pytest

from contrib.lab.kuryr_lab import backends, paths, state
from tests.support.lab import Lab, run_lab
from tests.support.machines import machine_on_lab
from tests.support.sandboxes import Sandbox
from tests.support.workloads import Namespace

_PRODUCT_LOGS = ("control-controller.log", "control-standby.log", "*-daemon.log")
_LOG_SIZES = pytest.StashKey[dict]()
_LINES_SHOWN = 60


@pytest.fixture(scope="session")
def lab():
    """The lab that is running, or else a new one for this session."""
    os.environ[backends.VARIABLE] = _backend().name  # for the tests that start the lab anew
    if state.is_up():
        yield Lab()
        return
    run_lab("up", "--vms", "1")
    yield Lab()
    run_lab("down")


@pytest.fixture(autouse=True)
def _restored_afterwards(lab):
    yield
    lab.restore()


@pytest.fixture(scope="module")
def control_network(lab):
    """Puts the test, and the threads and processes that it starts, where any client can reach the APIs."""
    with lab.control.network():
        yield


@pytest.fixture
def make_namespace(lab):
    """`make_namespace(annotations=...)`; each is deleted after the test."""
    with ExitStack() as cleanup:

        def make(**metadata):
            namespace = Namespace.create(lab, **metadata)
            cleanup.callback(namespace.delete)
            return namespace

        yield make
        lab.restore()  # pods end only while their kubelet runs


@pytest.fixture
def namespace(make_namespace):
    return make_namespace()


@pytest.fixture
def make_sandbox(lab, make_namespace):
    """`make_sandbox(pod).add()`; each gets a DEL and is removed after the test, before its pod."""
    with ExitStack() as cleanup:

        def make(pod):
            sandbox = Sandbox(pod).create()
            cleanup.callback(sandbox.remove_netns)
            cleanup.callback(sandbox.delete)
            return sandbox

        yield make


@pytest.fixture
def make_machine(lab):
    """`make_machine(name).register()`: a server's port and trunk, and its Node. Nothing runs there."""
    with ExitStack() as cleanup:
        yield lambda name, **options: cleanup.enter_context(machine_on_lab(lab, name, **options))


def pytest_collection_modifyitems(config, items):
    """Leave out the tests that the lab's back end cannot run."""
    backend = _backend()
    has = {"ovn": backend.name == "ovn", "ovs": backend.name != "ovn", "dvr": backend.name == "ovs-dvr"}
    lacks = [mark for mark, present in {**has, "vm": backend.has_trunks}.items() if not present]
    if unfit := [item for item in items if any(map(item.get_closest_marker, lacks))]:
        config.hook.pytest_deselected(items=unfit)
        items[:] = [item for item in items if item not in unfit]


def pytest_runtest_setup(item):
    item.stash[_LOG_SIZES] = {log: log.stat().st_size for log in _product_logs()}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Show what the product logged during a test that failed."""
    report = yield
    for log in _product_logs() if report.failed else ():
        written = log.read_bytes()[item.stash.get(_LOG_SIZES, {}).get(log, 0) :].decode(errors="replace")
        if written:
            report.sections.append((str(log), "\n".join(written.splitlines()[-_LINES_SHOWN:])))
    return report


def _backend():
    if not state.is_up():
        return backends.named()
    running = backends.in_use()
    if os.environ.get(backends.VARIABLE, running.name) != running.name:
        raise pytest.UsageError(f"{backends.VARIABLE} names another back end than the running lab's, {running.name}")
    return running


def _product_logs():
    return [log for pattern in _PRODUCT_LOGS for log in sorted(paths.LOGS.glob(pattern))]
