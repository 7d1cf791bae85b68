"""What a process has used, from /proc."""

import os
from pathlib import Path


def cpu_seconds(process: Path) -> float:
    user, system = (process / "stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def megabytes(process: Path, *, peak: bool = False) -> float:
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    return round(int(status["VmHWM" if peak else "VmRSS"].split()[0]) / 1024, 1)
