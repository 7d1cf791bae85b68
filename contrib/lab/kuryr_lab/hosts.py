"""The lab's hosts, and how to run a command on one.

A host is a set of network, mount, UTS and PID namespaces held by one process. Ending that process
ends everything on the host, pods included, and takes its links and mounts with it.
"""

import os
import shlex
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import addresses, paths
from .tasks import LabError, Word, last_lines, run, wait_for

INSIDE_MARK = "KURYR_LAB_HOST"
_CLONE_NEWNET = 0x40000000


@dataclass(frozen=True)
class Host:
    name: str

    @property
    def home(self) -> Path:
        return paths.HOSTS / self.name

    @property
    def pid(self) -> int | None:
        """The process that holds the host, unless it is gone or another now has its number."""
        try:
            recorded = (self.home / "stat").read_text()
            pid = int(recorded.partition(" ")[0])
            current = Path(f"/proc/{pid}/stat").read_text()
        except (FileNotFoundError, ProcessLookupError, ValueError):
            return None
        return pid if _start_time(current) == _start_time(recorded) else None

    @property
    def netns(self) -> Path:
        return Path(f"/proc/{self._live_pid()}/ns/net")

    @property
    def environment(self) -> dict[str, str]:
        return {
            INSIDE_MARK: self.name,
            "PATH": f"{paths.BIN}:{paths.SYSTEM_PATH}",
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "KUBECONFIG": str(paths.KUBECONFIG),
            "OVN_NB_DB": addresses.OVN_NORTH,
            "OVN_SB_DB": addresses.OVN_SOUTH,
        }

    def boot(self) -> None:
        self.home.mkdir(parents=True)
        log = paths.LOGS / f"{self.name}-init.log"
        unshare = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork"]
        with log.open("w") as output:
            subprocess.run(
                ["setsid", "--fork", *unshare, paths.PACKAGE / "host-init.sh", self.name, self.home],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=self.environment,
                cwd="/",
                check=True,
            )
        try:
            wait_for(self.name, lambda: self.pid, timeout=20)
        except LabError:
            raise LabError(f"cannot make the host {self.name}:\n{last_lines(log.read_text())}") from None

    def halt(self) -> None:
        if pid := self.pid:
            os.kill(pid, signal.SIGKILL)
            wait_for(f"{self.name} to end", lambda: self.pid is None)

    def command(self, words: Sequence[Word], cwd: Word = "/") -> list[Word]:
        """A command line that runs `words` on this host, and ends them if it is killed."""
        enter = ["nsenter", f"--target={self._live_pid()}", "--net", "--mount", "--uts", "--pid"]
        return [*enter, f"--wdns={cwd}", "setpriv", "--pdeathsig=KILL", *words]

    def run(
        self,
        *words: Word,
        stdin: str = "",
        env: Mapping[str, str] | None = None,
        check: bool = True,
        timeout: float | None = None,
    ) -> subprocess.CompletedProcess[str]:
        if env:
            words = ("env", *(f"{name}={value}" for name, value in env.items()), *words)
        return run(self.command(words), stdin=stdin, env=self.environment, check=check, timeout=timeout)

    def ip(self, *lines: str) -> None:
        self.run("ip", "-batch", "-", stdin="\n".join(lines) + "\n")

    def cable(self, link: str, other: "Host", other_link: str, bridge: str | None = None) -> None:
        """Join this host to another by a veth, whose far end may be a port of a Linux bridge."""
        master = ["master", bridge] if bridge else []
        near_end = ["peer", link, "netns", str(self._live_pid())]
        add = ["ip", "link", "add", other_link, *master, "up", "type", "veth", *near_end]
        run(["nsenter", f"--net={other.netns}", *add], env=self.environment)
        self.ip(f"link set {link} up")

    def network(self) -> AbstractContextManager[None]:
        """Sockets, threads and processes that this thread makes meanwhile are on the host's network."""
        return network_namespace(self.netns)

    def _live_pid(self) -> int:
        if (pid := self.pid) is None:
            raise LabError(f"{self.name} is down")
        return pid


@dataclass(frozen=True)
class Guest(Host):
    """A VM. Its emulator is a process on a plain host of the same name; commands reach it by SSH."""

    @property
    def shell(self) -> Host:
        return Host(self.name)

    @property
    def ssh_config(self) -> Path:
        return self.home / ".ssh/config"

    def command(self, words: Sequence[Word], cwd: Word = "/") -> list[Word]:
        # Any other locale makes every small program open a dozen files.
        variables = self.environment | {"PATH": f"/run/bin:{self.environment['PATH']}", "LANG": "C"}
        remote = ["env", f"--chdir={cwd}", *(f"{name}={value}" for name, value in variables.items()), *words]
        return CONTROL.command(["ssh", "-F", self.ssh_config, self.name, f"exec {shlex.join(map(str, remote))}"])

    def network(self) -> AbstractContextManager[None]:
        raise LabError(f"{self.name} has a kernel of its own, so no thread can enter its network")


CONTROL = Host("control")


def host_named(name: str) -> Host:
    return Guest(name) if name.startswith("vm") else Host(name)


@contextmanager
def network_namespace(path: Word) -> Iterator[None]:
    """Move the calling thread into a network namespace, and back."""
    import ctypes  # slow to import, and `lab exec` has no use for it

    def enter(descriptor: int) -> None:
        if ctypes.CDLL(None, use_errno=True).setns(descriptor, _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))

    with open("/proc/thread-self/ns/net") as origin, open(path) as target:
        enter(target.fileno())
        try:
            yield
        finally:
            enter(origin.fileno())


def _start_time(stat: str) -> str:
    return stat.rpartition(")")[2].split()[19]
