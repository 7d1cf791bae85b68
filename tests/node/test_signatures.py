"""Whoever may edit a pod can write its annotation, so only one that the controller has signed counts."""

from dataclasses import replace

import pytest

from contrib.lab.kuryr_lab.cni import PluginError
from kuryr_pool.model.annotation import dump_vifs
from tests.node.machine import until
from tests.node.rig import ip, new_port, with_ports


def signed(pod, key):
    return replace(pod, vifs_text=dump_vifs(pod.uid, pod.vifs, key))


@pytest.mark.parametrize("key", [None, "another"])
def test_an_annotation_without_the_right_signature_gives_no_port_and_the_time_out_says_why(rig, key):
    rig.restart(vif_annotation_timeout=1)
    rig.write(signing_key="key")
    rig.park(port := new_port())
    sandbox = rig.sandbox(rig.show(signed(rig.new_pod(port), key)))

    with pytest.raises(PluginError, match=r"11: .*its annotation is not signed with the key"):
        sandbox.call("ADD")

    assert sandbox.namespace.links() == {}
    assert "signed-annotations" in rig.status().features


@pytest.mark.parametrize("change", ["annotation", "key", "no key"])
def test_a_waiting_add_wakes_when_annotation_and_key_come_to_match(rig, change):
    rig.write(signing_key="old")
    rig.park(port := new_port())
    pod = rig.show(signed(rig.new_pod(port), "new"))
    add = rig.sandbox(pod).add_in_background()

    if change == "annotation":
        rig.show(signed(pod, "old"))
    else:
        rig.write(signing_key="new" if change == "key" else None)

    assert add.result(timeout=15)["interfaces"][0]["mac"] == port.mac


def test_an_offer_needs_the_signature_too_and_a_signed_one_wins_over_a_forged_annotation(rig):
    rig.write(signing_key="key")
    rig.park(forged := new_port(), due := new_port())
    pod = rig.new_pod(forged)
    add = rig.sandbox(pod).add_in_background()
    offer = until(lambda: rig.offers.get(pod.name))

    offer(signed(pod, "another"))
    rig.recycle(due)
    offer(signed(with_ports(pod, due), "key"))

    assert add.result()["interfaces"][0]["mac"] == due.mac


def test_a_new_key_ends_unsigned_claims_and_leaves_running_pods_alone(rig):
    peer, holder = rig.run_pod(), rig.run_pod()
    rival = rig.new_pod(holder.port)
    assert rig.status().held == {holder.port.id: holder.pod.key}

    rig.write(signing_key="key")

    assert rig.status().held == {}
    rig.restart()
    assert holder.call("CHECK", {"prevResult": holder.result}) is None
    assert holder.namespace.reaches(ip(peer.port))
    rig.show(signed(rival, "key"))
    assert rig.status().held == {holder.port.id: holder.pod.key}
