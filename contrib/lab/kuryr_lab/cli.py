"""Run kuryr-pool on a real OpenStack and Kubernetes stack, on this one machine."""

import argparse
import os
import signal
import sys
from contextlib import suppress

from . import addresses, machine, shell
from .hosts import INSIDE_MARK
from .parts import PARTS
from .state import State
from .tasks import LabError

_MOST_MINUTES = 600
_SERVICE_VERBS = {
    "start": "start a service and wait until it is ready",
    "stop": "end a service with SIGTERM",
    "kill": "end a service with SIGKILL",
    "pause": "freeze a service with SIGSTOP",
    "resume": "let a paused service go on",
    "logs": "print a service's log",
}


def main() -> int:
    arguments = _parse(sys.argv[1:])
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a lab being started is taken down
    try:
        machine.require_root()
        if INSIDE_MARK in os.environ:
            raise LabError(f"run `lab` on the machine itself, not on {os.environ[INSIDE_MARK]}")
        if arguments.verb == "exec":
            shell.execute(State.load(), arguments.host, arguments.words)
        from .verbs import perform  # imports the whole lab, which `lab exec` is spared

        perform(arguments)
    except (LabError, OSError) as error:
        print(f"lab: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="lab", description=__doc__)
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="COMMAND")
    verbs.add_parser("demo", help="start the lab, show the product at work, and stop")
    usage = "lab test [--all | --part PART...] [-- PYTEST_ARGUMENT...]"
    test = verbs.add_parser("test", help="run the linters and the tests", usage=usage)
    chosen = test.add_mutually_exclusive_group()
    chosen.add_argument("--all", action="store_true", help="the long tests and every back end too; takes hours")
    chosen.add_argument(
        "--part", action="extend", nargs="+", choices=PARTS, default=[], metavar="PART", help="only these: %(choices)s"
    )
    verbs.add_parser("install", help="install the stack's programs without starting them")

    up = verbs.add_parser("up", help="install what is missing, start the lab, and return when it is ready")
    counts = range(addresses.MOST_HOSTS_OF_A_KIND + 1)
    up.add_argument("--nodes", type=int, choices=counts[1:], default=2, metavar="N", help="default: 2")
    up.add_argument("--vms", type=int, choices=counts, default=0, metavar="N", help="nested nodes; default: 0")
    up.add_argument("--backend", metavar="NAME", help="Neutron's: ovn (default), ovs, ovs-hybrid or ovs-dvr")
    up.add_argument("--proxy-mode", choices=("nftables", "iptables", "ipvs"), default="nftables", help="of kube-proxy")
    up.add_argument("--systemd", choices=("networkd", "NetworkManager"), help="run the VMs under systemd, with this")
    up.add_argument("--ipv6-only", action="store_true", help="give the Nodes, Services and pods no IPv4 address")
    source = up.add_mutually_exclusive_group()
    source.add_argument("--product", metavar="VENV", help="run this installed copy, not the checkout")
    source.add_argument("--release", metavar="COMMIT", help="run that commit, with its manifests and kuryr.conf")
    source.add_argument("--no-product", action="store_true", help="leave the cluster without a network plugin")

    execute = verbs.add_parser("exec", help="run a command on a host", usage="lab exec HOST -- CMD...")
    execute.add_argument("host", metavar="HOST", help="control, node1, vm1...")
    options = verbs.add_parser("set", help="restart the product with the lab's kuryr.conf plus these options")
    options.add_argument("--keep-daemons", action="store_true", help="restart only the controller, which is quicker")
    options.add_argument("options", nargs="*", metavar="section.option=value")
    upgrade = verbs.add_parser("upgrade", help="move a part, or both, from a release to the checkout")
    upgrade.add_argument("part", nargs="?", choices=("controller", "daemon"), help="default: both, in this order")
    rollback = verbs.add_parser("rollback", help="move the daemons and then the controller to a release")
    rollback.add_argument("commit", metavar="COMMIT")
    for verb, summary in _SERVICE_VERBS.items():
        verbs.add_parser(verb, help=summary).add_argument("service", metavar="SERVICE[@NODE]")
    chaos = verbs.add_parser("chaos", help="churn pods while services are killed, and check that nothing is lost")
    chaos.add_argument("--minutes", type=_minutes, default=5, metavar="N", help="default: 5")
    chaos.add_argument("--seed", type=int, default=1, metavar="S", help="chooses the faults and pods; default: 1")
    verbs.add_parser("reboot", help="reboot a VM that systemd runs").add_argument("host", metavar="VM")
    verbs.add_parser("snapshot", help="save etcd")
    verbs.add_parser("restore", help="put etcd back to the snapshot, and restart Kubernetes but not the product")
    verbs.add_parser("info", help="print the lab's ids, addresses and files as JSON")
    verbs.add_parser("down", help="end the lab; its logs stay until the next start")

    # What follows `--` is another program's, further `--` included.
    split = words.index("--") if "--" in words and words[0] in ("exec", "test") else len(words)
    arguments = parser.parse_args(words[:split])
    arguments.words = words[split + 1 :]
    if arguments.verb == "exec" and not arguments.words:
        execute.error("give a command after --")
    if arguments.verb == "test" and arguments.all and arguments.words:
        test.error("--all takes no arguments for pytest; give them to a --part")
    if arguments.verb == "up" and arguments.ipv6_only and (arguments.vms or arguments.release):
        up.error("--ipv6-only goes with neither --vms nor --release")
    if arguments.verb == "up" and arguments.systemd and not arguments.vms:
        up.error("--systemd is for VMs: give --vms too")
    if arguments.verb == "up" and arguments.proxy_mode == "ipvs" and not arguments.systemd:
        up.error("--proxy-mode ipvs needs VMs with --systemd")
    return arguments


def _minutes(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) <= _MOST_MINUTES:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0 and at most {_MOST_MINUTES}")
