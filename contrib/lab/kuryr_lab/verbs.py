"""What each command does."""

import argparse
import json
from pathlib import Path

from . import catalogue, checks, demo, install, machine, product, snapshots, stack, vms
from .chaos.run import run_chaos
from .hosts import host_named
from .releases import Release
from .state import State
from .tasks import together


def perform(arguments: argparse.Namespace) -> None:
    match arguments.verb:
        case "demo":
            demo.run_demo()
        case "test":
            checks.run_checks(arguments.words, arguments.part, arguments.all)
        case "install":
            machine.require_support()
            install.install_stack(for_tests=True)
        case "up":
            _up(arguments)
        case "set":
            product.restart(State.load(), product.parse_options(arguments.options), arguments.keep_daemons)
        case "upgrade":
            product.upgrade(State.load(), [arguments.part] if arguments.part else product.PARTS)
        case "rollback":
            product.roll_back(State.load(), Release.named(arguments.commit))
        case "start":
            catalogue.start(State.load(), arguments.service)
        case "stop" | "kill" | "pause" | "resume" as action:
            services = catalogue.find(State.load(), arguments.service)
            together(*(getattr(service, action) for service in services))
        case "logs":
            _print_logs(arguments.service)
        case "chaos":
            run_chaos(State.load(), arguments.minutes, arguments.seed)
        case "reboot":
            vms.reboot(host_named(arguments.host))
        case "snapshot":
            snapshots.save()
        case "restore":
            snapshots.restore(State.load())
        case "info":
            print(json.dumps(catalogue.describe(State.load()), indent=2, default=str))
        case "down":
            stack.down()


def _up(arguments: argparse.Namespace) -> None:
    state = State.of(arguments.nodes, arguments.vms, arguments.proxy_mode)
    state.systemd = arguments.systemd
    if arguments.product:
        venv = Path(arguments.product).resolve()
        product.require_installed(venv)
        state.product = str(venv)
    release = None if arguments.release is None else Release.named(arguments.release)
    stack.up(
        state,
        with_product=not arguments.no_product,
        release=release,
        backend=arguments.backend,
        ipv6_only=arguments.ipv6_only,
    )


def _print_logs(name: str) -> None:
    services = catalogue.find(State.load(), name)
    for service in services:
        if len(services) > 1:
            print(f"==> {service} <==")
        print(service.read_log(), end="")
