"""A sandbox's record describes its link well enough to make it whole again."""

from kuryr_pool.daemon.kernel import netns
from kuryr_pool.daemon.kernel.netlink import Netlink
from kuryr_pool.daemon.state.records import Records
from tests.node.rig import SUBNET, SUBNET6, new_port


def test_repair_by_the_recorded_layout_gives_back_what_add_made(rig):
    pod = rig.run_pod(new_port(SUBNET, SUBNET6))
    inside = pod.namespace
    made = inside.addresses("eth0"), inside.routes(), inside.routes(6)
    inside.ip("link set eth0 down")
    inside.ip("address flush eth0")
    ((link,),) = (attachment.links for attachment in Records(rig.run_dir).attachments())

    with netns.entered(inside.path), Netlink() as netlink:
        assert len(link.layout.gaps(netlink)) == 5
        link.layout.repair(netlink)

    assert (inside.addresses("eth0"), inside.routes(), inside.routes(6)) == made
    assert pod.call("CHECK", {"prevResult": pod.result}) is None
