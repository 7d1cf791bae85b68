"""Network namespaces and an Open vSwitch that belong to one test."""

import json
import os
import signal
import subprocess
import uuid
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from kuryr_pool.daemon.kernel import netns
from tests.support.waiting import eventually

until = partial(eventually, timeout=20, interval=0.02)


def run(*command, check=True, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, timeout=60, **options)
    assert not (check and done.returncode), f"{command}: {done.stdout}{done.stderr}"
    return done


class Namespace:
    def __init__(self, path=None):
        """With no path, the namespace of the calling thread."""
        self.path = path

    def run(self, *command, **options):
        return run(*(["nsenter", f"--net={self.path}"] if self.path else []), *command, **options)

    def ip(self, words):
        return json.loads(self.run("ip", "-json", "-details", *words.split()).stdout or "null")

    def links(self):
        return {link["ifname"]: link for link in self.ip("address") if link["ifname"] != "lo"}

    def addresses(self, name):
        return {f"{a['local']}/{a['prefixlen']}" for a in self.links()[name]["addr_info"] if a["scope"] == "global"}

    def routes(self, family=4):
        routes = self.ip(f"-{family} route")
        return {(r["dst"], r.get("gateway"), r["dev"]) for r in routes if r["protocol"] != "kernel"}

    def misremember(self, port, link="eth0"):
        """Give the port's addresses the MAC of a predecessor, as if that had just been heard from."""
        for address in port.addresses:
            self.ip(f"neighbour replace {address.ip} dev {link} lladdr fa:16:3e:de:ad:00 nud reachable")

    def remembers(self, port):
        known = {(entry["dst"], entry.get("lladdr")) for entry in self.ip("neighbour")}
        return all((str(address.ip), port.mac) in known for address in port.addresses)

    def reaches(self, address, wait=2):
        return self.run("ping", "-c1", "-i0.1", f"-w{wait}", address, check=False).returncode == 0

    def sysctl(self, name):
        return int(self.run("cat", f"/proc/sys/net/{name}").stdout)

    def delete(self):
        netns.remove(self.path)


class Namespaces:
    def __init__(self, folder):
        self._folder = folder

    def new(self):
        path = self._folder / "namespaces" / uuid.uuid4().hex[:8]
        netns.create(path)
        return Namespace(path)

    def delete_all(self):
        """Those that the daemon made in the folder too."""
        for line in Path("/proc/self/mounts").read_text().splitlines():
            if (path := Path(line.split()[1])).is_relative_to(self._folder):
                netns.remove(path)


class OpenVswitch:
    """A learning switch, br-int, in user space."""

    def __init__(self, folder):
        self._folder = folder
        self._environment = os.environ | {f"OVS_{kind}DIR": str(folder) for kind in ("RUN", "DB", "LOG")}
        self._processes = {}
        self.socket = folder / "db.sock"

    def create(self):
        self._folder.mkdir()
        run("ovsdb-tool", "create", self._folder / "conf.db", "/usr/share/openvswitch/vswitch.ovsschema")
        self.start("ovsdb-server")
        self.vsctl("--no-wait init")
        self.start("ovs-vswitchd")
        self.vsctl("add-br br-int -- set bridge br-int datapath_type=netdev")

    def start(self, program):
        arguments = [f"--remote=punix:{self.socket}"] if program == "ovsdb-server" else ["--disable-system"]
        self._processes[program] = subprocess.Popen(
            [program, *arguments, "--pidfile", "--log-file", "-vconsole:off"], env=self._environment
        )

    def kill(self, *programs):
        for program in programs or list(self._processes):
            process = self._processes.pop(program)
            process.send_signal(signal.SIGKILL)
            process.wait()

    @contextmanager
    def paused(self):
        self._processes["ovs-vswitchd"].send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._processes["ovs-vswitchd"].send_signal(signal.SIGCONT)

    def tool(self, *command):
        return run(*command, env=self._environment).stdout

    def vsctl(self, words):
        return self.tool("ovs-vsctl", "--retry", "--timeout=30", *words.split()).strip()

    def interfaces_of(self, port):
        return self.vsctl(f"--bare --columns=name find interface external_ids:iface-id={port.id}").split()

    def row_of(self, port):
        return self.vsctl(f"--bare --columns=_uuid find interface external_ids:iface-id={port.id}")

    def pose_as_ovn(self):
        self.vsctl("set open . external_ids:ovn-remote=unix:/nowhere")

    def report_installed(self, port):
        (name,) = until(lambda: self.interfaces_of(port))
        self.vsctl(f"set interface {name} external_ids:ovn-installed=true")
