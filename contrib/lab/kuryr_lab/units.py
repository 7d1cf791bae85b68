"""The lab's services in a VM that systemd runs. They are enabled, and so come back after a reboot."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from . import guest_systemd, paths
from .services import Service

_UNITS = "/etc/systemd/system"


def supervised(service: Service) -> Service:
    return Unit(**vars(service)) if guest_systemd.runs(service.host) else service


@dataclass(frozen=True)
class Unit(Service):
    @property
    def unit(self) -> str:
        return "kuryr-daemon.service" if self.name == "daemon" else f"{self.name}.service"

    def launch(self) -> None:
        if self.is_running():
            return
        self.before_start()
        steps = self._shipped_unit() if self.name == "daemon" else self._own_unit()
        steps += [
            f"mkdir -p {_UNITS}/{self.unit}.d",
            _write(f"{_UNITS}/{self.unit}.d/log.conf", f"[Service]\nStandardOutput=append:{self.log}\n"),
            f"systemctl enable --now {self.unit}",
        ]
        self.host.run("sh", "-ec", "\n".join(steps))

    def stop(self) -> None:
        self._shell(f"! alive || systemctl stop {self.unit}")

    def kill(self) -> None:
        self._shell(f"signal KILL; systemctl stop {self.unit}")

    def _shipped_unit(self) -> list[str]:
        """As the install guide has it, but that the lab's environment and kuryr.conf are linked into place."""
        program, _, conf = self.command
        return [
            shlex.join(["ln", "-sfn", str(Path(program).parents[1]), "/opt/kuryr-pool"]),
            shlex.join(["install", "-m", "644", str(paths.CHECKOUT / "etc" / self.unit), _UNITS]),
            "mkdir -p /etc/kuryr/daemon.conf.d",
            shlex.join(["ln", "-sf", str(conf), "/etc/kuryr/kuryr.conf"]),
        ]

    def _own_unit(self) -> list[str]:
        variables = [f"{name}={value}" for name, value in {"PATH": self.host.environment["PATH"], **self.env}.items()]
        script = f"/etc/lab-{self.name}.sh"
        unit = f"""[Unit]
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
ExecStart=/bin/sh {script}
Restart=always
RestartSec=5
KillMode=process
LimitNOFILE=65536

[Install]
WantedBy=multi-user.target
"""
        command = shlex.join(["exec", "env", *variables, *map(str, self.command)])
        return [_write(script, command), _write(f"{_UNITS}/{self.unit}", unit)]

    def _shell(self, script: str) -> int:
        functions = (
            f'signal() {{ systemctl kill --kill-whom=main --signal="$1" {self.unit}; }}\n'
            f"alive() {{ [ -L /run/systemd/units/invocation:{self.unit} ]; }}\n"
        )
        return self.host.run("sh", "-c", functions + script, check=False).returncode


def _write(path: str, content: str) -> str:
    return f"printf %s {shlex.quote(content)} >{path}"
