"""A User-Mode Linux guest, standing in for a Nova VM: eth0 is a trunk's parent, eth1 is for management."""

import os

from . import addresses, paths
from .hosts import CONTROL, Guest, Host
from .services import Service
from .tasks import run, wait_for

_MEMORY = "1536M"


def boot(vm: Guest, hypervisor: Host) -> None:
    vm.shell.boot()
    _wire(vm, hypervisor)
    _write_key(vm)
    address = addresses.management(vm.name)
    network = [
        "link set lo up",
        f"link set eth0 mtu {addresses.TENANT_MTU} up",
        f"address add {addresses.trunk_parent(vm.name)}/24 dev eth0",
        f"route add default via {addresses.VM_GATEWAY}",
        "link set eth1 up",
        f"address add {address}/24 dev eth1",
        f"address add {addresses.management6(vm.name)}/64 dev eth1 nodad",
        f"route add default via {addresses.CONTROL6}",
    ]
    (vm.home / "network").write_text("\n".join(network) + "\n")
    # Every system call passes between two processes, which is far cheaper on one core.
    cores = sorted(os.sched_getaffinity(0))
    core = cores[int(vm.name[-1]) % len(cores)]
    kernel = [
        *("taskset", "--cpu-list", str(core)),
        "linux.uml",
        f"mem={_MEMORY}",
        "rootfstype=hostfs",
        "rw",
        f'init="{paths.PACKAGE / "guest-init.sh"}"',
        "uml_dir=/run",
        "con=null",
        "con0=null,fd:1",
        f"eth0=tuntap,tap0,{addresses.trunk_parent_mac(vm.name)}",
        "eth1=tuntap,tap1",
        f"lab_name={vm.name}",
        f"lab_address={address}",
        f'lab_home="{vm.home}"',
    ]
    # The guest's memory is a file in TMPDIR.
    vm.shell.run("mount", "-t", "tmpfs", "-o", f"size={_MEMORY}", "tmpfs", "/dev/shm")
    service = Service("kernel", vm.shell, kernel, env={"TMPDIR": "/dev/shm"})
    service.launch()

    def takes_commands() -> bool:
        service.wait_until_ready()
        return vm.run("true", check=False).returncode == 0

    wait_for(f"{vm.name} to boot; see {service.log}", takes_commands)


def plug(vm: Guest, hypervisor: Host, port_id: str) -> None:
    link = _trunk_link(vm)
    hypervisor.run(
        *("ovs-vsctl", "--timeout=60", "add-port", "br-int", link),
        *("--", "set", "interface", link, f"external_ids:iface-id={port_id}"),
    )


def _trunk_link(vm: Guest) -> str:
    return f"{vm.name}-trunk"


def _wire(vm: Guest, hypervisor: Host) -> None:
    """Bridge each of the guest's taps to a cable."""
    shell, trunk = vm.shell, _trunk_link(vm)
    shell.run("sysctl", "-w", "net.ipv6.conf.default.disable_ipv6=1")
    shell.cable("eth0", hypervisor, trunk)
    shell.cable("eth1", CONTROL, f"{vm.name}-eth1", "management")
    for index in (0, 1):
        shell.ip(
            # A bridge that learnt addresses would drop frames between two subports of one trunk.
            f"link add br{index} up type bridge mcast_snooping 0 ageing_time 0",
            f"tuntap add tap{index} mode tap",
            f"link set tap{index} master br{index} up",
            f"link set eth{index} master br{index}",
        )
    # The hypervisor's own kernel also sees the guest's frames, and must ignore them.
    hypervisor.run("sysctl", "-w", f"net.ipv4.conf.{trunk}.rp_filter=1", f"net.ipv6.conf.{trunk}.disable_ipv6=1")


def _write_key(vm: Guest) -> None:
    """One key identifies both the guest and whoever may log in to it."""
    report = run(["dropbearkey", "-t", "ed25519", "-f", vm.key]).stdout
    public = next(" ".join(line.split()[:2]) for line in report.splitlines() if line.startswith("ssh-"))
    ssh = vm.home / ".ssh"
    ssh.mkdir(mode=0o700)
    (ssh / "authorized_keys").write_text(f"{public}\n")
    (ssh / "known_hosts").write_text(f"{addresses.management(vm.name)} {public}\n")
