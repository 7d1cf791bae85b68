"""Nothing on the node is deleted or overwritten without proof that it is ours and unused."""

import json
import os
import shutil
from contextlib import suppress
from dataclasses import replace
from functools import partial

import pytest

from contrib.lab.kuryr_lab.cni import PluginError
from kuryr_pool.daemon.kernel import netns
from kuryr_pool.model.port import BridgePlug
from tests.node.machine import Namespace, run, until
from tests.node.rig import ip, new_port
from tests.node.test_direct_pods import record_of, run_as_first_released
from tests.node.test_parking import plug_as_kuryr, tap
from tests.support.waiting import throughout


@pytest.mark.parametrize("first_release", [False, True])
def test_a_record_that_is_left_over_costs_the_ports_next_holder_nothing(rig, first_release):
    run_pod = partial(run_as_first_released, rig) if first_release else rig.run_pod
    peer, last = rig.run_pod(), run_pod(new_port())
    left_over = record_of(rig, last).read_text()
    rig.end_pod(last)
    rig.recycle(last.port)
    holder = run_pod(last.port)
    rig.stop()
    record_of(rig, last).write_text(left_over)

    rig.start()

    until(lambda: not record_of(rig, last).exists())
    assert holder.namespace.reaches(ip(peer.port))
    rig.new_pod(holder.port)
    assert rig.status().held == {holder.port.id: holder.pod.key}


def test_with_a_full_disk_a_pod_ends_and_its_port_waits_for_room(ovs, stopped_rig):
    rig = stopped_rig
    rig.run_dir.mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", rig.run_dir)
    try:
        rig.start()
        last = rig.run_pod()
        with suppress(OSError):
            (rig.run_dir / "filling").write_bytes(bytes(1 << 20))

        rig.end_pod(last)
        rig.list(last.port, release="token")
        throughout(lambda: not rig.status().free, seconds=0.5)
        (rig.run_dir / "filling").unlink()

        rig.recycle(last.port)
        assert list((rig.run_dir / "attachments").iterdir()) == []
    finally:
        rig.stop()
        run("umount", "--lazy", rig.run_dir)


def test_a_newer_releases_record_is_left_alone_with_its_port_and_is_named(rig):
    peer, pod, idle = rig.run_pod(), rig.run_pod(), new_port()
    rig.stop()
    record_of(rig, pod).write_text(newer := json.dumps({"version": 2, "what": {"ports": [pod.port.id]}}))
    rig.forget(pod.pod)
    rig.list(pod.port, release="token")
    rig.start()

    rig.recycle(idle)
    pod.call("DEL")

    assert pod.namespace.reaches(ip(peer.port))
    assert pod.port.id not in rig.status().free
    assert "has format version 2" in rig.status().left_alone[0]
    with pytest.raises(PluginError, match="is from another release"):
        pod.call("ADD")
    assert record_of(rig, pod).read_text() == newer


def test_one_empty_list_of_pods_cuts_no_pod_off_and_keeps_none_from_starting(rig):
    running, waiting = rig.run_pod(), rig.new_pod(port := new_port())
    with netns.opened(running.namespace.path) as descriptor:
        running.namespace.delete()  # as for a daemon that does not see the node's mounts
        for pod in (running.pod, waiting):
            rig.node.pod_changed(pod, None)
        rig.list(port)

        rig.sandbox(waiting).call("ADD")

        throughout(lambda: Namespace(f"/proc/{os.getpid()}/fd/{descriptor}").reaches(ip(port)), seconds=2.5)


def test_a_release_does_not_cut_a_running_pod_of_kuryrs_off_and_check_passes_for_it(rig, ovs, host):
    peer, port = rig.run_pod(), new_port()
    sandbox = rig.sandbox(pod := rig.new_pod(addresses=(port.addresses[0].ip,)))
    plug_as_kuryr(ovs, host, sandbox, port)

    rig.list(port, release="token")
    rig.recycle(new_port())

    assert sandbox.namespace.reaches(ip(peer.port))
    assert sandbox.call("CHECK", {"prevResult": {"ips": [{"address": f"{ip(port)}/20"}]}}) is None
    with pytest.raises(PluginError, match="3: container"):
        sandbox.call("CHECK", {"prevResult": peer.result})
    rig.stop()
    rig.forget(pod)
    rig.start()
    until(lambda: port.id in rig.status().free)


@pytest.mark.parametrize("what", ["tap device", "veth", "bridge member", "row"])
def test_what_only_has_our_names_outlasts_a_release_and_a_purge_and_is_named(rig, ovs, host, namespaces, what):
    port = new_port(plug=BridgePlug("br-int", hybrid=what == "bridge member", netdev=True))
    if what == "tap device":
        host.ip(f"tuntap add {tap(port)} mode tap")
    elif what == "veth":
        host.ip(f"link add {tap(port)} type veth peer name eth0 address {port.mac} netns {namespaces.new().path}")
    elif what == "bridge member":
        host.ip(f"link add qbr{port.id[:11]} type bridge")
        host.ip(f"link add theirs master qbr{port.id[:11]} type veth peer name far")
    else:
        ovs.vsctl(f"add-port br-int {tap(port)} -- set interface {tap(port)} external_ids:iface-id=another")
    before = set(host.links()), ovs.vsctl("list-ports br-int")

    rig.list(port, release="token")
    until(lambda: port.id in rig.status().broken)
    rig.write(draining=True)
    until(lambda: rig.status().cleaned)

    assert (set(host.links()), ovs.vsctl("list-ports br-int")) == before
    assert (rig.status().free, port.id in rig.status().left_alone[0]) == ({}, True)


def test_a_purge_leaves_and_names_the_files_switch_port_and_rules_of_others(rig, ovs, host):
    until(lambda: rig.node.obstacle() is None)
    rig.stop()  # or it might put its shim back
    (rig.bin_dir / "kuryr-cni").write_text("Kuryr's own, installed again")
    (rig.run_dir / "used/notes").touch()
    ovs.vsctl("add-port br-int kuryr-gw -- set interface kuryr-gw type=internal")
    host.run("nft", "delete table ip kuryr_pool; table ip kuryr_pool { chain theirs { ip saddr 192.0.2.1 drop; }; }")
    rig.write(draining=True)

    rig.start()

    until(lambda: rig.status().cleaned)
    assert len(rig.status().left_alone) == 3
    assert (rig.bin_dir / "kuryr-cni").exists()
    assert (rig.conf_dir / "10-kuryr.conflist").exists()
    assert (rig.run_dir / "used/notes").exists()
    assert ovs.vsctl("list-ports br-int") == "kuryr-gw"
    assert "192.0.2.1" in host.run("nft", "list ruleset").stdout


def test_a_running_pod_keeps_its_link_when_the_tap_loses_its_mark_or_the_switch_its_rows(rig, ovs, host):
    peer, pod = rig.run_pod(), rig.run_pod()
    rig.stop()
    host.ip(f"link set {tap(pod.port)} alias theirs")
    ovs.vsctl("del-br br-int")
    rig.start()

    ovs.vsctl("add-br br-int -- set bridge br-int datapath_type=netdev")

    until(lambda: pod.namespace.reaches(ip(peer.port)))


def test_the_end_of_a_deleted_port_spares_the_connections_of_its_addresss_next_holder(rig, host):
    last = rig.run_pod()
    rig.unlist(last.port)
    holder = rig.run_pod(replace(new_port(), addresses=last.port.addresses))
    host.run("conntrack", *f"-I -p udp -t 600 -s {ip(holder.port)} -d 10.96.0.1 --sport 1 --dport 2".split())

    rig.end_pod(last)

    until(lambda: not list(rig.run_dir.glob(f"*/{last.port.id}")))
    assert ip(holder.port) in host.run("conntrack", "-L").stdout


def test_a_lost_records_link_goes_only_once_its_pod_has_ended(rig):
    pod = rig.run_pod()
    rig.stop()
    shutil.rmtree(rig.run_dir / "attachments")
    rig.list(pod.port, release="token")
    rig.start()
    rig.recycle(new_port())
    assert "eth0" in pod.namespace.links()

    rig.forget(pod.pod)

    until(lambda: pod.port.id in rig.status().free)
    assert pod.namespace.links() == {}
