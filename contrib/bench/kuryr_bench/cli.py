"""Measure kuryr-pool. Results go to a folder, as JSON, tables and plots; parts that are not run keep theirs."""

import argparse
import json
import os
import platform
import re
import shlex
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from kuryr_lab import backends, install, machine, product, stack
from kuryr_lab.releases import Release
from kuryr_lab.state import State, is_up
from kuryr_lab.tasks import LabError, say

from . import (
    churn,
    claims,
    connections,
    demand,
    density,
    failover,
    footprint,
    history,
    packets,
    plots,
    policies,
    starts,
    tables,
    throughput,
)
from .profiles import PROFILES, Profile
from .rig import rig_for
from .scale import run as scale

_USUAL = ("churn", "metal", "cold", "throughput")  # in this order, each finds the pools as it needs them
_ON_THE_LAB = ("nested", *_USUAL, "policy", "claims", "footprint", "density", "failover", "join", "kuryr", "ovs")
_PARTS = (*_ON_THE_LAB, "packets", "connections", "demand", "scale", "limit", "history", "report")
_MEASURES = {"first-packet": starts.FIRST_PACKET, "running": starts.RUNNING}


def main(words: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if words is None else words
    arguments = _parse(words)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the lab is put back as it was
    try:
        _run(arguments, shlex.join(["contrib/bench/bench", *words]))
    except (LabError, OSError) as error:
        print(f"bench: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _run(arguments: argparse.Namespace, command: str) -> None:
    parts = [part for part in _PARTS[:-1] if part in (arguments.parts or _USUAL)]
    variants = {name: product.parse_options(options) for name, *options in arguments.variant}
    measures = [measure for word, measure in _MEASURES.items() if arguments.measure in (None, word)]
    release = Release.named(arguments.release) if arguments.release else None
    field = starts.Field(arguments.contenders, measures, variants, arguments.api_load, release)
    if set(parts) - {"demand"}:
        machine.require_root()
    file = arguments.output / "results.json"
    results = _read(file)
    if not parts and not results:
        raise LabError(f"there are no results in {arguments.output} to report")
    arguments.output.mkdir(parents=True, exist_ok=True)

    if release:  # Later this thread is on the lab's network, which reaches no registry.
        install.install_release(release)
    if "kuryr" in parts:
        install.install_old_kuryr()
    needs_a_lab = set(parts) & set(_ON_THE_LAB) and not is_up()
    lab = State.of(nodes=1 + bool({"policy", "claims"} & set(parts)), vms=int("nested" in parts))
    with stack.running(lab, "ovs" if "ovs" in parts else None) if needs_a_lab else nullcontext():
        for part in parts:
            say(f"Measuring {part}")
            began, data = time.monotonic(), _measure(part, PROFILES[arguments.profile], field)
            took = round(time.monotonic() - began)
            results = _read(file)  # Another part may have ended meanwhile.
            results[part] = {"command": command, "machine": _describe_machine(), "seconds": took, "data": data}
            file.write_text(json.dumps(results, sort_keys=True) + "\n")
    data = {part: result["data"] for part, result in results.items()}
    if "cold" in data:
        data["metal"] = starts.combined(data.get("metal"), data.pop("cold"))
    text = tables.render(data)
    if arguments.page:
        arguments.page.write_text(tables.fill_in(arguments.page.read_text(), data))
    else:
        (arguments.output / "results.md").write_text(text)
    plots.draw(data, arguments.output)
    print(text, end="")


def _measure(part: str, profile: Profile, field: starts.Field) -> object:
    if part == "demand":
        return demand.measure(profile.demand_hours)
    if part == "packets":
        return packets.measure(profile.density_pods, profile.throughput_rounds)
    if part == "connections":
        return connections.measure(profile.throughput_rounds)
    if part == "history":
        return history.measure()
    if part == "scale":
        return scale.measure(scale.ON_REAL_API, profile.scale_nodes, profile.idle_seconds)
    if part == "limit":
        return scale.measure(scale.ON_STAND_IN, profile.standin_nodes, profile.idle_seconds)
    if part == "nested" and not State.load().vms:
        raise LabError("the lab has no VM: start it with `lab up --vms 1`, or leave out the part `nested`")
    if part == "ovs" and backends.in_use().name == "ovn":
        raise LabError("the lab runs OVN: end it with `lab down`, or leave out the part `ovs`")
    with rig_for("vm1" if part == "nested" else "node1") as rig:
        match part:
            case "churn":
                return churn.measure(rig, profile.churn_seconds)
            case "policy":
                return policies.measure(rig, profile.policy_rounds, profile.policy_changes)
            case "claims":
                return claims.measure(rig, profile.policy_rounds)
            case "throughput":
                return throughput.measure(rig, profile.throughput_rounds)
            case "failover":
                return failover.measure(rig, profile.failover_rounds)
            case "density":
                return density.measure(rig, profile.density_pods)
            case "footprint":
                return footprint.measure(rig, profile.footprint_pods, profile.idle_seconds)
            case "join":
                return starts.on_a_new_node(rig, profile.metal)
            case "kuryr":
                return starts.under_kuryr(rig, profile.metal)
            case "ovs":
                return starts.between_floor_and_noop(rig, profile.ovs)
            case "metal":
                return starts.with_ports_at_hand(rig, profile.metal, field)
            case "cold":
                return starts.waiting_for_neutron(rig, profile.metal, field)
        races = (starts.with_ports_at_hand, starts.waiting_for_neutron)
        return starts.combined(*(race(rig, profile.nested, field) for race in races))


def _read(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes())) if file.exists() else {}
    except (ValueError, TypeError):
        raise LabError(f"{file} does not hold results; move it, or choose another --output") from None


def _describe_machine() -> str:
    processor = "".join(re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[:1])
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    system = platform.freedesktop_os_release()["PRETTY_NAME"]
    kernel = platform.release().partition("-")[0]
    return f"{len(os.sched_getaffinity(0))} cores of {processor}, {memory:.0f} GB, {system}, Linux {kernel}"


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"of {', '.join(_PARTS)}; default: {' '.join(_USUAL)}")
    add("--profile", choices=PROFILES, default="default", help="how many sizes and repeats")
    add("--output", type=Path, default=Path("bench-results"), metavar="FOLDER", help="default: bench-results")
    add("--page", type=Path, metavar="FILE", help="refresh the tables in this Markdown page, and write no results.md")
    add("--contenders", nargs="+", choices=starts.CONTENDERS, default=starts.CONTENDERS, help="default: all")
    add("--measure", choices=_MEASURES, help="default: both")
    add(
        "--variant",
        nargs="+",
        action="append",
        default=[],
        metavar=("NAME", "section.option=value"),
        help="one more contender: a warm pool with these options",
    )
    add("--release", metavar="COMMIT", help="one more contender: a warm pool of that commit's product")
    add("--api-load", type=int, choices=range(65), default=0, metavar="N", help="clients that load the API server")
    arguments = parser.parse_args(words)
    if unknown := set(arguments.parts) - set(_PARTS):
        parser.error(f"there is no part {min(unknown)!r}; choose from {', '.join(_PARTS)}")
    if "ovs" in arguments.parts and len(set(arguments.parts) & set(_ON_THE_LAB)) > 1:
        parser.error("the part ovs needs a lab of its own: run it apart from the others")
    if any(name in starts.CONTENDERS or "=" in name for name, *_ in arguments.variant):
        parser.error("--variant needs a name of its own before its options")
    return arguments
