"""A port has one sandbox at a time, and passes to the next with nothing of the last."""

import os
import shutil
import threading
from contextlib import ExitStack

import pytest

from contrib.lab.kuryr_lab.cni import PluginError
from kuryr_pool.daemon.guard.routed import port_link
from kuryr_pool.daemon.kernel import netns
from tests.node.machine import Namespace, until
from tests.node.rig import ip, new_port, with_ports


@pytest.fixture
def keep_alive():
    """Hold a namespace open, as a stuck process would, and return a way into it."""
    with ExitStack() as stack:
        yield lambda namespace: Namespace(f"/proc/{os.getpid()}/fd/{stack.enter_context(netns.opened(namespace.path))}")


def test_del_succeeds_twice_for_an_unknown_sandbox_and_without_a_namespace(rig):
    pod = rig.run_pod()
    rig.forget(pod.pod)

    assert pod.call("DEL", CNI_CONTAINERID="unknown") is None
    assert "eth0" in pod.namespace.links()
    assert pod.call("DEL", CNI_NETNS="", CNI_ARGS="") is None
    assert pod.namespace.links() == {}
    assert pod.call("DEL", CNI_NETNS="/nowhere") is None


def test_del_removes_the_link_from_a_namespace_that_no_path_leads_to(rig, keep_alive):
    pod = rig.run_pod()
    lingering = keep_alive(pod.namespace)
    pod.namespace.ip("link set eth0 down name renamed")
    pod.namespace.delete()

    pod.call("DEL")

    assert lingering.links() == {}


def test_del_ends_its_sandboxs_waiting_add(rig):
    sandbox = rig.sandbox(rig.new_pod())
    add = sandbox.add_in_background()

    sandbox.call("DEL")

    with pytest.raises(PluginError, match="the sandbox was deleted"):
        add.result()


@pytest.mark.parametrize("restart", [False, True])
def test_a_new_sandbox_evicts_the_old_whose_late_del_changes_nothing(rig, restart):
    peer, old = rig.run_pod(), rig.run_pod()
    new = rig.sandbox(old.pod)
    new.call("ADD")
    assert old.namespace.links() == {}
    if restart:
        rig.restart()

    old.call("DEL")

    assert new.namespace.reaches(ip(peer.port))


@pytest.mark.parametrize("done", ["part of the record", "the record", "the link", "everything"])
def test_an_add_that_a_crash_cut_off_can_be_repeated(rig, done):
    peer, pod = rig.run_pod(), rig.run_pod()
    rig.stop()
    if done == "the link":
        pod.namespace.ip("address flush eth0")
    elif done != "everything":
        pod.namespace.ip("link delete eth0")
    if done == "part of the record":
        os.truncate(rig.run_dir / "attachments" / f"{pod.id}:eth0", 20)
    rig.start()

    assert pod.call("ADD") == pod.result
    assert pod.namespace.reaches(ip(peer.port))


def test_the_wired_pod_keeps_a_port_that_two_name_and_the_other_follows_its_new_annotation(rig):
    holder, replacement = rig.run_pod(), new_port()
    assert rig.status().held == {}
    rival = rig.new_pod(holder.port)
    sandbox = rig.sandbox(rival)
    add = sandbox.add_in_background()
    assert rig.status().held == {holder.port.id: holder.pod.key}

    rig.list(replacement)
    rig.show(with_ports(rival, replacement))

    assert add.result()["interfaces"][0]["mac"] == replacement.mac
    assert sandbox.namespace.reaches(ip(holder.port))
    assert rig.status().held == {}


def test_a_port_is_not_free_while_a_force_deleted_pods_sandbox_lives(rig):
    pod, idle = rig.run_pod(), new_port()
    rig.forget(pod.pod)
    until(lambda: rig.status().held == {pod.port.id: pod.pod.key})

    rig.list(pod.port, idle, release="token")
    until(lambda: rig.status().free)
    assert (rig.status().free, rig.status().held) == ({idle.id: "token"}, {pod.port.id: pod.pod.key})

    pod.call("DEL")
    until(lambda: rig.status().free.get(pod.port.id) == "token")


@pytest.mark.parametrize("restart", [False, True])
def test_a_port_passes_to_another_pod_only_through_a_release(rig, restart):
    first, second = rig.run_pod(), rig.run_pod()
    for pod in (first, second):
        rig.end_pod(pod)
    assert rig.status().held == {}
    if restart:
        rig.restart()

    add = rig.sandbox(rig.new_pod(first.port)).add_in_background()

    assert rig.status().held == {pod.port.id: pod.pod.key for pod in (first, second)}
    rig.recycle(first.port)
    assert add.result()["ips"] == first.result["ips"]


def test_a_release_that_is_overdue_is_asked_for(rig, monkeypatch):
    monkeypatch.setattr(rig.node._port_status, "_release_due", 0)
    gone, restarting = rig.run_pod(), rig.run_pod()

    restarting.call("DEL")
    rig.end_pod(gone)

    assert rig.status().held == {gone.port.id: gone.pod.key}
    rig.recycle(gone.port)
    rig.restart()
    assert rig.status().held == {}


def test_a_del_while_the_daemon_is_down_succeeds_and_the_sweep_frees_the_port(rig):
    pod = rig.run_pod()
    rig.stop()

    rig.end_pod(pod)
    rig.start()

    rig.recycle(pod.port)
    assert rig.run_pod(pod.port).result["ips"] == pod.result["ips"]


def test_the_sweep_spares_a_live_pod_whose_namespace_it_cannot_see(rig, keep_alive):
    running, ended = rig.run_pod(), rig.run_pod()
    running_inside, ended_inside = keep_alive(running.namespace), keep_alive(ended.namespace)
    running.namespace.delete()
    ended.namespace.delete()

    rig.forget(ended.pod)

    until(lambda: rig.parked() == 1)
    assert (set(running_inside.links()), ended_inside.links()) == ({"eth0"}, {})


def test_a_node_that_comes_back_cuts_a_deleted_pod_from_a_port_that_has_left(rig):
    deleted, running = rig.run_pod(), rig.run_pod()
    rig.stop()
    rig.forget(deleted.pod)
    rig.unlist(deleted.port)
    rig.unlist(running.port)

    rig.start()

    until(lambda: deleted.namespace.links() == {})
    assert set(running.namespace.links()) == {"eth0"}


def test_a_running_pod_whose_record_is_lost_keeps_its_port(rig):
    peer, pod, idle = rig.run_pod(), rig.run_pod(), new_port()
    rig.stop()
    shutil.rmtree(rig.run_dir / "attachments")
    rig.list(idle)
    rig.start()

    until(lambda: len(list((rig.run_dir / "used").iterdir())) == 2 and rig.parked() == 1)
    assert pod.namespace.reaches(ip(peer.port))
    pod.call("DEL")
    until(lambda: rig.parked() == 2)


def test_gc_frees_what_the_runtime_does_not_list(rig):
    kept, stale = rig.run_pod(), rig.run_pod()
    valid = {"cni.dev/valid-attachments": [{"containerID": kept.id, "ifname": "eth0"}]}

    with pytest.raises(PluginError, match="7: GC needs"):
        rig.cni("GC")
    rig.cni("GC", {"name": "another", "cni.dev/valid-attachments": []})
    assert stale.namespace.links()
    assert rig.cni("GC", valid) is None
    assert (set(kept.namespace.links()), stale.namespace.links()) == ({"eth0"}, {})
    rig.cni("GC", {"cni.dev/valid-attachments": None})
    assert kept.namespace.links() == {}


@pytest.mark.parametrize(
    ("damage", "finding"),
    [
        ("link delete eth0", "eth0 is missing"),
        ("address flush eth0", "lacks the address"),
        ("route delete default", "route to 0.0.0.0/0"),
        ("link set eth0 address 02:00:00:00:00:01", "has the MAC address"),
    ],
)
def test_check_finds_what_has_changed(rig, damage, finding):
    pod = rig.run_pod()
    rig.restart()
    assert pod.call("CHECK", {"prevResult": pod.result}) is None
    rig.node._chores.stop(patience=10)  # or the damage might be repaired first

    pod.namespace.ip(damage)

    with pytest.raises(PluginError, match=f"100: .*{finding}"):
        pod.call("CHECK", {"prevResult": pod.result})


@pytest.mark.parametrize("change", ["allmulticast on", "promisc on", "address 02:00:00:00:00:01", "mtu 1300"])
def test_the_next_holder_inherits_no_link_setting(rig, host, change):
    def settings(pod):
        parked = Namespace(rig.run_dir / "netns" / extra.id).links()["parked"]
        links = parked, host.links()[port_link(main.id)], *pod.namespace.links().values()
        keys = "address", "mtu", "flags", "promiscuity", "allmulti"
        return sorted(str([link.get(key) for key in keys]) for link in links)

    main, extra = new_port(), new_port()
    first = rig.run_pod(main, extra)
    pristine = settings(first)
    for name in ("eth0", "eth1"):
        first.namespace.ip(f"link set {name} {change}")
    assert settings(first) != pristine
    rig.end_pod(first)
    rig.recycle(main)
    rig.recycle(extra)

    assert settings(rig.run_pod(main, extra)) == pristine


def test_the_next_holder_inherits_no_tracked_connection_even_across_a_restart(rig, ovs, host):
    def in_kernel(pod):
        return ip(pod.port) + " " in host.run("conntrack", "-L").stdout

    def in_switch(zone):
        return ovs.tool("ovs-appctl", "dpctl/dump-conntrack", f"zone={zone}")

    leaving, staying = rig.run_pod(), rig.run_pod()
    for zone, pod in enumerate([leaving, staying], 1):
        ovs.vsctl(f"set bridge br-int external_ids:ct-zone-{pod.port.id}={zone}")
        ovs.tool("ovs-ofctl", "add-flow", "br-int", f"ip,nw_src={ip(pod.port)},actions=ct(commit,zone={zone}),normal")
        # As a Service's backend: the pod's address is only in the reply direction.
        ends = f"-s 192.0.2.1 -d 10.96.0.{zone} -r {ip(pod.port)} -q 192.0.2.1"
        ports = "--sport 1 --dport 2 --reply-port-src 2 --reply-port-dst 1"
        host.run("conntrack", *f"-I -p udp -t 600 {ends} {ports}".split())
    until(
        lambda: (
            leaving.namespace.reaches(ip(staying.port))
            and staying.namespace.reaches(ip(leaving.port))
            and in_switch(1)
            and in_switch(2)
        )
    )
    assert in_kernel(leaving)

    rig.end_pod(leaving)
    rig.restart()
    rig.recycle(leaving.port)
    rig.run_pod(leaving.port)

    assert (in_switch(1), in_kernel(leaving)) == ("", False)
    assert in_switch(2)
    assert in_kernel(staying)


def test_a_link_that_a_pod_has_hidden_is_cut_before_the_next_holder_gets_the_port(rig, namespaces):
    ports, elsewhere = (new_port(), new_port()), namespaces.new()
    pod = rig.run_pod(*ports)
    for name in ("eth0", "eth1"):
        pod.namespace.ip(f"link set {name} netns {elsewhere.path}")
    rig.end_pod(pod)

    for port in ports:
        rig.recycle(port)

    assert elsewhere.links() == {}
    assert set(rig.run_pod(*ports).namespace.links()) == {"eth0", "eth1"}


@pytest.mark.parametrize("rounds", [4, pytest.param(100, marks=pytest.mark.long)])
def test_threads_and_descriptors_stay_flat_while_pods_come_and_go_at_once(rig, rounds):
    def cycle(port):
        pod = rig.run_pod(port)
        with pytest.raises(PluginError):
            pod.call("ADD", CNI_IFNAME="net1")
        rig.end_pod(pod)
        with controller:
            rig.recycle(port)

    def usage():
        until(lambda: rig.parked() == len(ports))
        tests_own = sum(thread.name.startswith("ThreadPoolExecutor") for thread in threading.enumerate())
        return len(os.listdir("/proc/self/task")) - tests_own, len(os.listdir("/proc/self/fd"))

    ports, controller = [new_port() for _ in range(10)], threading.Lock()
    rig.park(*ports)
    list(rig.background.map(cycle, ports))
    before = usage()

    for _ in range(rounds):
        list(rig.background.map(cycle, ports))

    until(lambda: all(now <= then for now, then in zip(usage(), before, strict=True)))
    assert list((rig.run_dir / "attachments").iterdir()) == []
