"""Bringing the whole lab up and down."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from . import (
    addresses,
    backends,
    cloud,
    control_plane,
    install,
    machine,
    openstack,
    paths,
    product,
    releases,
    vms,
    workers,
)
from .hosts import CONTROL, Guest, Host
from .releases import Release
from .services import start_all
from .state import State
from .tasks import LabError, say, together


def up(
    state: State,
    *,
    with_product: bool = True,
    release: Release | None = None,
    backend: str | None = None,
    ipv6_only: bool = False,
) -> None:
    """Return when pods can run. A start that fails leaves only its logs."""
    machine.require_support()
    chosen = backends.named(backend)
    if state.vms and not chosen.has_trunks:
        raise LabError(f"the back end {chosen.name} has no trunks, and so no VMs")
    with _only_starter():
        if CONTROL.pid:
            raise LabError("the lab is already up; end it with `lab down` first")
        install.install_stack()
        install.install_packages(chosen.packages)
        if state.systemd:
            install.install_guest_systemd()
        if with_product:
            product.require_environment(state, release)
        down()
        shutil.rmtree(paths.RUN, ignore_errors=True)
        paths.RUN.mkdir(mode=0o700)
        for folder in (paths.ETC, paths.LOGS):
            folder.mkdir()
        backends.use(chosen)
        if ipv6_only:
            paths.IPV6_ONLY.touch()
        releases.use(dict.fromkeys(product.PARTS, release))
        try:
            _start(state, with_product)
        except BaseException:
            down()
            say(f"The start failed; the logs are in {paths.LOGS}")
            raise


def down() -> None:
    paths.STATE.unlink(missing_ok=True)
    hosts = [Host(folder.name) for folder in paths.HOSTS.glob("*")]
    together(*(host.halt for host in hosts))
    for host in hosts:
        workers.remove_cgroups(host)


@contextmanager
def running(state: State, backend: str | None = None) -> Iterator[None]:
    up(state, backend=backend)
    try:
        yield
    finally:
        down()
        say("The lab is down")


@contextmanager
def _only_starter() -> Iterator[None]:
    paths.HOME.mkdir(parents=True, exist_ok=True)
    with (paths.HOME / f"{paths.RUN.name}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise LabError("another `lab` command is starting the lab") from None
        yield


def _start(state: State, with_product: bool) -> None:
    say(f"Starting control, {', '.join(state.workers)}")
    _boot_hosts(state)
    together(partial(_start_openstack, state), partial(_start_kubernetes, state))
    for vm in state.vms:
        bridge = backends.in_use().trunk_bridge(state.ids[f"{vm}_trunk_id"])
        vms.plug(Guest(vm), Host(state.nodes[0]), state.ids[f"{vm}_port_id"], bridge)
    product.write_configuration(state)
    state.save()
    if with_product:
        say("Starting kuryr-pool")
        product.restart(state, {})
        control_plane.wait_for_nodes(state.workers, schedulable=True)
    say("The lab is up")


def _boot_hosts(state: State) -> None:
    """Wire every node to two bridges on control: one for management, one for the tunnels."""
    nodes = [Host(name) for name in state.nodes]
    together(*(host.boot for host in [CONTROL, *nodes]))
    to_vms = [f"route add {addresses.trunk_parent(vm)} via {addresses.management(vm)}" for vm in state.vms]
    CONTROL.ip(
        "link add management address 02:00:00:00:30:01 up type bridge mcast_snooping 0",
        "link add tunnels up type bridge",
        f"address add {addresses.CONTROL}/24 dev management",
        f"address add {addresses.CONTROL6}/64 dev management nodad",
        # The API server calls webhooks through their Services.
        f"route add {addresses.SERVICE_CIDR} via {addresses.management(state.nodes[0])}",
        f"route add {addresses.SERVICE_CIDR6} via {addresses.management6(state.nodes[0])}",
        *to_vms,
    )
    for node in nodes:
        node.cable("eth0", CONTROL, f"{node.name}-eth0", "management")
        node.cable("eth1", CONTROL, f"{node.name}-eth1", "tunnels")
        node.ip(
            f"address add {addresses.management(node.name)}/24 dev eth0",
            f"address add {addresses.management6(node.name)}/64 dev eth0 nodad",
            f"route add default via {addresses.CONTROL}",
            f"route add default via {addresses.CONTROL6}",
            "link set eth1 arp off",  # it is Open vSwitch's, but the kernel sees its frames too
            *to_vms,
        )
    _wire_external_network(backends.in_use().external_nodes(state.nodes))


def _wire_external_network(nodes: list[str]) -> None:
    """The Neutron router's way out is a bridge on control."""
    CONTROL.ip(
        "link add external address 02:00:00:00:71:01 up type bridge",
        f"address add {addresses.CONTROL_EXTERNAL}/24 dev external",
    )
    for node in map(Host, nodes):
        node.cable("eth2", CONTROL, far_end := f"{node.name}-eth2", "external")
        node.ip("link set eth2 arp off")
        CONTROL.run("ethtool", "--offload", far_end, "tx", "off")  # the user-space switch fills in no checksum


def _start_openstack(state: State) -> None:
    backend = backends.in_use()
    openstack.prepare(backend)
    start_all([openstack.mariadb(), *backend.central_services()])
    neutron = openstack.neutron()
    neutron.launch()
    for node in state.nodes:
        for service in backend.switch_services(Host(node), state.nodes):
            service.start()
    openstack.keystone().start()
    state.ids |= cloud.create_project()
    neutron.wait_until_ready()
    backend.start_agents(state.nodes)
    say(f"Keystone and Neutron are up, with the back end {backend.name}")
    state.ids |= cloud.create_networks()
    for vm in state.vms:
        state.ids |= cloud.create_trunk(vm, state.nodes[0], state.ids)
    say("The pod network is made")
    backend.require_flows(state.nodes, state.ids["network_id"])


def _start_kubernetes(state: State) -> None:
    control_plane.prepare()
    workers.prepare()

    def start_control_plane() -> None:
        control_plane.etcd().start()
        control_plane.apiserver().start()
        start_all(control_plane.api_clients())
        control_plane.publish_dns()

    def start_worker(host: Host) -> None:
        for service in workers.services(host, state.proxy_mode):
            service.start()

    guests = [Guest(name) for name in state.vms]
    together(start_control_plane, *(partial(vms.boot, guest, Host(state.nodes[0]), state.systemd) for guest in guests))
    together(*(partial(start_worker, host) for host in [*map(Host, state.nodes), *guests]))
    control_plane.wait_for_nodes(state.workers, schedulable=False)
    control_plane.label_as_control_plane(state.nodes[0])
    say("Kubernetes is up")
