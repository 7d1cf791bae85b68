"""How far CAP_NET_ADMIN reaches from a pod. The admission policy kuryr-pool-net-admin rests on this."""

import json
import subprocess
import sys

import pytest

from tests.node.machine import run
from tests.node.rig import new_port

# Follows each link to the namespace of its other end, and prints the MAC addresses of the links that it can make.
_REACH = """
import json, subprocess
from pyroute2 import IPRoute, NetlinkError

def ip(words):
    return subprocess.run(["ip", "-json", *words.split()], capture_output=True).stdout

with IPRoute() as netlink:
    nsids = [link["link_netnsid"] for link in json.loads(ip("link show eth0"))]
    ip("link delete eth0")
    for nsid in nsids:
        for index in range(2, 12):
            ip(f"link add link if{index} name got{nsid}-{index} link-netnsid {nsid} type macvlan mode passthru")
            try:
                (link,) = netlink.link("get", index=index, if_netnsid=nsid)
            except NetlinkError:
                continue
            nsids += {link.get("IFLA_LINK_NETNSID")} - {None, *nsids}
print(json.dumps([link["address"] for link in json.loads(ip("link"))]))
"""


@pytest.mark.parametrize("user_namespace", [True, False])
def test_only_a_user_namespace_keeps_net_admin_from_other_ports(rig, user_namespace):
    own, parked = new_port(), new_port()
    rig.park(own)
    rig.park(parked, direct=True)
    kinds = ["--net", *(["--user"] if user_namespace else [])]
    command = ["unshare", *kinds, *(["--map-root-user"] if user_namespace else []), "sh", "-c", "echo; read end"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as pod:
        pod.stdout.readline()
        rig.sandbox(rig.new_pod(own)).call("ADD", CNI_NETNS=f"/proc/{pod.pid}/ns/net")
        inside = ["nsenter", f"--target={pod.pid}", *kinds]
        run(*inside, "ip", "link", "set", "eth0", "mtu", "1300")

        reached = json.loads(run(*inside, sys.executable, "-c", _REACH).stdout)

    assert (parked.mac in reached) != user_namespace
