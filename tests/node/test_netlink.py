import errno
import subprocess

import pytest

from kuryr_pool.daemon.kernel import links
from kuryr_pool.daemon.kernel.netlink import Netlink


def test_a_dump_is_whole_while_links_are_being_made(host, folder):
    for name, count in (("old", 60), ("new", 60)):
        (folder / name).write_text("".join(f"link add {name}{number} type bridge\n" for number in range(count)))
    host.run("ip", "-batch", folder / "old")

    with subprocess.Popen(["xargs", "-L1", "-a", folder / "new", "ip"]) as churn, Netlink() as netlink:
        while churn.poll() is None:
            names = [link.name for link in links.dump(netlink, containing=b"old5")]
            assert names == ["old5", *(f"old5{digit}" for digit in range(10))]

    assert len(host.links()) == 120


def test_a_batch_runs_to_its_end_and_raises_its_first_real_error(host):
    requests = links.create_bridge("twice", 1500) * 2 + links.create_bridge("huge", 1 << 20)

    with Netlink() as netlink, pytest.raises(OSError, match="Invalid argument: mtu greater than device maximum"):
        netlink.change(requests + links.create_bridge("last", 1500), tolerate=(errno.EEXIST,))

    assert set(host.links()) == {"twice", "last"}
