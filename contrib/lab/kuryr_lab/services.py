"""A long-running program on a host.

Each is a process group whose id is in a file on that host. All control goes through the host's
shell, so it works alike in a VM.
"""

import json
import shlex
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from . import paths
from .hosts import Guest, Host
from .tasks import LabError, Word, last_lines

_START_TIMEOUT = 180
_EXITED = 3
# For programs in Go: the machine has more memory than processor.
LESS_COLLECTING = {"GOGC": "400"}


def answers(url: str) -> list[Word]:
    """A readiness command: the URL gives a 2xx."""
    return ["busybox", "timeout", "5", "busybox", "wget", "-q", "-O", "/dev/null", url]


@dataclass(frozen=True)
class Service:
    name: str
    host: Host
    command: Sequence[Word]
    ready: Sequence[Word] = ("true",)
    env: Mapping[str, str] = field(default_factory=dict)
    # Seconds between SIGTERM and SIGKILL.
    grace: int = 3
    before_start: Callable[[], object] = lambda: None
    once_ready: Callable[[], object] = lambda: None

    def __str__(self) -> str:
        return f"{self.name}@{self.host.name}"

    @property
    def log(self) -> Path:
        return paths.LOGS / f"{self.host.name}-{self.name}.log"

    @property
    def fork_server(self) -> "Service | None":
        """In a VM, the daemon is forked from a process that has imported its libraries: one per environment."""
        if not isinstance(self.host, Guest) or self.name != "daemon":
            return None
        program = Path(self.command[0])
        name = f"fork-server-{zlib.crc32(bytes(program)):08x}"
        fifo = f"/run/lab/{name}.fifo"
        command: list[Word] = [program.with_name("python"), "-I", paths.PACKAGE / "fork_server.py", program]
        return Service(name, self.host, [*command, fifo], ready=["test", "-p", fifo])

    def start(self) -> None:
        self.launch()
        self.wait_until_ready()

    def launch(self) -> None:
        """Start the program unless it runs, without waiting for it."""
        if self.is_running():
            return
        self.before_start()
        if server := self.fork_server:
            self._fork_from(server)
            return
        variables = [f"{name}={value}" for name, value in self.env.items()]
        program = _quote(["setsid", "env", *variables, *self.command])
        # The file is written only once the group exists, so that no later signal can miss it.
        self._shell(
            f"env --default-signal {program} </dev/null >>{_quote([self.log])} 2>&1 &\n"
            "until kill -0 -$! || ! kill -0 $!; do sleep 0.01; done\n"
            f"echo $! >{self._pid_file}"
        )

    def wait_until_ready(self) -> None:
        status = self._shell(
            f"deadline=$(($(date +%s) + {_START_TIMEOUT}))\n"
            f"until {_quote(self.ready)}; do\n"
            f"    alive || exit {_EXITED}\n"
            "    [ $(date +%s) -lt $deadline ] || exit 1\n"
            f"    sleep {self._pause(0.2)}\n"
            "done\n"
            f"alive || exit {_EXITED}"
        )
        if status:
            problem = "exited" if status == _EXITED else f"is not ready after {_START_TIMEOUT} s"
            raise LabError(f"{self} {problem}. {self.log} ends:\n{last_lines(self.read_log())}")
        self.once_ready()

    def is_running(self) -> bool:
        return self._shell("alive") == 0

    def is_ready(self) -> bool:
        return self._shell(f"alive && {_quote(self.ready)}") == 0

    def stop(self) -> None:
        pause = self._pause(0.05)
        self._shell(
            "signal TERM; signal CONT\n"
            f"for _ in $(seq {round(self.grace / pause)}); do alive || break; sleep {pause}; done\n" + self._kill_script
        )

    def kill(self) -> None:
        self._shell(self._kill_script)

    def pause(self) -> None:
        self._signal("STOP")

    def resume(self) -> None:
        self._signal("CONT")

    def read_log(self) -> str:
        return self.log.read_text(errors="replace") if self.log.exists() else ""

    @property
    def _pid_file(self) -> str:
        return f"/run/lab/{self.name}.pid"

    @property
    def _kill_script(self) -> str:
        return f"signal KILL; while alive; do sleep 0.02; done; rm -f {self._pid_file}"

    def _pause(self, seconds: float) -> float:
        """In a VM, polling takes the one slow processor from what is waited for."""
        return seconds * 5 if isinstance(self.host, Guest) else seconds

    def _fork_from(self, server: "Service") -> None:
        server.start()
        request = {"command": self.command, "env": dict(self.env), "log": self.log, "pid_file": self._pid_file}
        if self._shell(
            f"rm -f {self._pid_file}\n"
            f"printf '%s\\n' {_quote([json.dumps(request, default=str)])} >{_quote(server.command[-1:])}\n"
            f"for _ in $(seq 600); do [ -s {self._pid_file} ] && exit; sleep 0.1; done; exit 1"
        ):
            raise LabError(f"{self} did not start. {server.log} ends:\n{last_lines(server.read_log())}")

    def _signal(self, name: str) -> None:
        if self._shell(f"signal {name}"):
            raise LabError(f"{self} is not running")

    def _shell(self, script: str) -> int:
        functions = (
            f'signal() {{ read -r group <{self._pid_file} && kill -"$1" -"$group"; }}\nalive() {{ signal 0; }}\n'
        )
        return self.host.run("sh", "-c", functions + script, check=False).returncode


def start_all(services: Sequence[Service]) -> None:
    """Start them side by side, and report the first in the list that fails."""
    for service in services:
        service.launch()
    for service in services:
        service.wait_until_ready()


def _quote(words: Sequence[Word]) -> str:
    return shlex.join(map(str, words))
