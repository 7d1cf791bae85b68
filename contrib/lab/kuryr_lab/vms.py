"""An emulated guest, standing in for a Nova VM: eth0 is a trunk's parent, eth1 is for management."""

import time
from pathlib import Path

from . import addresses, guest_software, guest_systemd, paths, switch
from .hosts import CONTROL, Guest, Host
from .services import Service, start_all
from .tasks import LabError, Word, run, wait_for

_MEMORY = "1536M"
# On a busy machine, a fair share of a core does not even pay for the guest's kubelet at rest.
# A kernel with autogroups weighs a session as a whole.
_URGENT = ("nice", "-n", "-10", "sh", "-c", 'echo -10 >/proc/self/autogroup; exec "$@"', "sh")
# Each share is all of the machine's files, by how long the guest may cache them: a second, for ever, or not at all.
_SHARES = {"root": "auto", "programs": "always", "live": "never"}
_KERNEL_OPTIONS = (
    *("console=ttyS0", "quiet", "panic=-1"),
    # The machine's load makes the emulated timers look broken, and every other clock is slow to read.
    *("no_timer_check", "tsc=reliable", "nowatchdog"),
    # Hardening and self-tests, all dear under emulation.
    *("mitigations=off", "nokaslr", "norandmaps", "randomize_kstack_offset=off"),
    *("audit=0", "apparmor=0", "lsm=capability", "cryptomgr.notests", "preempt=none"),
    "transparent_hugepage=never",
    # The emulator does not see the file servers write to memory. Only clearing a page makes it forget the old code.
    "init_on_alloc=1",
)


def boot(vm: Guest, hypervisor: Host, network_manager: str | None = None) -> None:
    """With a network manager, systemd runs the VM."""
    vm.shell.boot()
    if network_manager:
        guest_systemd.prepare(vm)
    _wire(vm, hypervisor)
    _write_keys(vm)
    _write_network(vm)
    _write_shares(vm)
    _power_on(vm)
    if network_manager:
        guest_systemd.start_network(vm, network_manager)


def reboot(vm: Host) -> None:
    """Return once it takes commands again. The emulator and its file servers end with the guest."""
    if not (isinstance(vm, Guest) and guest_systemd.runs(vm)):
        raise LabError(f"{vm.name} cannot reboot: only a VM of `lab up --systemd` has a disk")
    vm.run("systemctl", "reboot", "--no-block", check=False, timeout=120)
    CONTROL.run("ssh", "-F", vm.ssh_config, "-O", "exit", vm.name, check=False)
    wait_for(f"{vm.name} to shut down", lambda: not _kernel(vm).is_running(), pause=1)
    for share in _SHARES:
        _file_server(vm, share).kill()
    vm.shell.run("rm", "-f", vm.home / "booted", *map(_socket, _SHARES))
    _power_on(vm)


def _kernel(vm: Guest) -> Service:
    return Service("kernel", vm.shell, [*_URGENT, *_emulator(vm)])


def _power_on(vm: Guest) -> None:
    start_all([_file_server(vm, share) for share in _SHARES])
    service = _kernel(vm)
    service.launch()

    def takes_commands() -> bool:
        service.wait_until_ready()
        return (vm.home / "booted").exists() and vm.run("true", check=False).returncode == 0

    wait_for(f"{vm.name} to boot; see {service.log}", takes_commands)
    vm.run("date", f"--set=@{time.time()}")  # the emulated clock gave it only whole seconds


def plug(vm: Guest, hypervisor: Host, port_id: str, bridge: str) -> None:
    switch.plug(hypervisor, _trunk_link(vm), port_id, addresses.trunk_parent_mac(vm.name), bridge)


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


def _emulator(vm: Guest) -> list[Word]:
    variables = {
        "init": paths.PACKAGE / ("guest-systemd.sh" if guest_systemd.runs(vm) else "guest-init.sh"),
        "systemd": paths.GUEST_SYSTEMD,
        "kernel": paths.GUEST_KERNEL,
        "name": vm.name,
        "address": addresses.management(vm.name),
        "home": vm.home,
    }
    options = [*_KERNEL_OPTIONS, *(f'lab_{name}="{value}"' for name, value in variables.items())]
    trunk_mac = addresses.trunk_parent_mac(vm.name)
    command: list[Word] = [
        *guest_software.emulator(),
        *("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio"),
        *("-accel", "tcg,thread=single", "-cpu", "qemu64,+rdrand", "-machine", "pc,memory-backend=memory"),
        *("-m", _MEMORY, "-object", f"memory-backend-memfd,id=memory,size={_MEMORY},share=on"),
        *("-kernel", guest_software.IMAGE, "-initrd", guest_software.INITRAMFS, "-append", " ".join(options)),
        # No header means no offloads: the user-space switch needs whole frames with their checksums.
        *("-netdev", "tap,id=trunk,ifname=tap0,script=no,downscript=no,vnet_hdr=off"),
        *("-device", f"virtio-net-pci,netdev=trunk,romfile=,ctrl_vlan=off,mac={trunk_mac}"),
        *("-netdev", "tap,id=management,ifname=tap1,script=no,downscript=no,vnet_hdr=off"),
        *("-device", f"virtio-net-pci,netdev=management,romfile=,mac=02:00:00:00:30:2{vm.name[-1]}"),
    ]
    if guest_systemd.runs(vm):
        command += ["-drive", f"file={guest_systemd.disk(vm)},format=raw,if=virtio,cache=unsafe"]
    for share in _SHARES:
        command += ["-chardev", f"socket,id={share},path={_socket(share)}"]
        command += ["-device", f"vhost-user-fs-pci,chardev={share},tag={share}"]
    return command


def _file_server(vm: Guest, share: str) -> Service:
    cache = _SHARES[share]
    if Path("/usr/libexec/virtiofsd").exists():
        command = ["/usr/libexec/virtiofsd", "--shared-dir=/", "--sandbox=none", f"--cache={cache}"]
        command += ["--no-announce-submounts"] if guest_systemd.runs(vm) else []  # an overlay cannot enter those
    else:  # Debian 12 has an older program of that name
        command = ["/usr/lib/qemu/virtiofsd", "-o", f"source=/,sandbox=chroot,cache={cache.replace('never', 'none')}"]
    command += ["--thread-pool-size=0", f"--socket-path={_socket(share)}"]
    return Service(f"files-{share}", vm.shell, [*_URGENT, *command], ready=["test", "-S", _socket(share)])


def _socket(share: str) -> str:
    return f"/run/lab/{share}.sock"


def _write_shares(vm: Guest) -> None:
    """The folders that the guest mounts over its root."""
    lines = [f"root {paths.CHECKOUT}", f"root {vm.home}"] if guest_systemd.runs(vm) else ["programs /usr"]
    lines += [f"programs {folder}" for folder in (paths.SOFTWARE, paths.CHECKOUT_VENV) if folder.exists()]
    lines += [f"live {paths.ETC}", f"live {paths.LOGS}"]
    (vm.home / "shares").write_text("\n".join(lines) + "\n")


def _write_network(vm: Guest) -> None:
    address = addresses.management(vm.name)
    trunk = [
        f"link set eth0 mtu {addresses.TENANT_MTU} up",
        f"address add {addresses.trunk_parent(vm.name)}/24 dev eth0",
        f"route add default via {addresses.VM_GATEWAY}",
    ]
    network = [
        "link set lo up",
        *([] if guest_systemd.runs(vm) else trunk),
        "link set eth1 up",
        f"address add {address}/24 dev eth1",
        f"address add {addresses.management6(vm.name)}/64 dev eth1 nodad",
        f"route add default via {addresses.CONTROL6}",
    ]
    (vm.home / "network").write_text("\n".join(network) + "\n")


def _write_keys(vm: Guest) -> None:
    ssh, address = vm.ssh_config.parent, addresses.management(vm.name)
    ssh.mkdir(mode=0o700)
    report = run(["dropbearkey", "-t", "ed25519", "-f", vm.home / "key"]).stdout
    public = next(" ".join(line.split()[:2]) for line in report.splitlines() if line.startswith("ssh-"))
    (ssh / "known_hosts").write_text(f"{address} {public}\n")
    run(["ssh-keygen", "-t", "ed25519", "-N", "", "-f", ssh / "id"])
    (ssh / "id.pub").rename(ssh / "authorized_keys")
    # A handshake is slow under emulation, so all commands share one connection.
    vm.ssh_config.write_text(
        f"""HostName {address}
User root
IdentityFile "{ssh}/id"
IdentityAgent none
UserKnownHostsFile "{ssh}/known_hosts"
BatchMode yes
LogLevel ERROR
ControlMaster auto
ControlPath /run/lab/{vm.name}.ssh
ControlPersist yes
"""
    )
