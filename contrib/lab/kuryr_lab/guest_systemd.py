"""A VM that is set up like a cloud image: systemd and udev run it, and a network manager has the trunk's link."""

import uuid
from pathlib import Path

from . import addresses, paths
from .hosts import Guest, Host

MANAGERS = {"networkd": "systemd-networkd", "NetworkManager": "NetworkManager"}
_DISK_BYTES = 8 << 30
# Of all that a boot starts by default. The rest costs time, or would tidy folders that are the machine's.
_WANTED = ("dbus.", "systemd-journald", "systemd-modules-load.", "systemd-sysctl.", "systemd-sysusers.", "systemd-udev")


def disk(vm: Host) -> Path:
    return vm.home / "disk"


def runs(host: Host) -> bool:
    return isinstance(host, Guest) and disk(host).exists()


def prepare(vm: Guest) -> None:
    """Make the disk, and the files that the first boot copies to it."""
    with disk(vm).open("wb") as image:
        image.truncate(_DISK_BYTES)
    etc = vm.home / "seed/etc"
    for name, content in (_system(vm) | _networks(vm)).items():
        (etc / name).parent.mkdir(parents=True, exist_ok=True)
        (etc / name).write_text(content)
    (etc / "NetworkManager/system-connections/trunk.nmconnection").chmod(0o600)
    links = dict.fromkeys(_unwanted(), "/dev/null")
    links["system/multi-user.target.wants/lab-ssh.service"] = "../lab-ssh.service"
    links["system/default.target"] = "/usr/lib/systemd/system/multi-user.target"
    for name, target in links.items():
        (etc / "systemd" / name).parent.mkdir(exist_ok=True)
        (etc / "systemd" / name).symlink_to(target)


def choose(vm: Guest, manager: str) -> None:
    """Have this one manage the trunk's link from the next boot on."""
    vm.run("systemctl", "--no-reload", "disable", *MANAGERS.values())
    vm.run("systemctl", "enable", MANAGERS[manager])


def start_network(vm: Guest, manager: str) -> None:
    choose(vm, manager)
    vm.run("systemctl", "start", MANAGERS[manager], "network-online.target")


def _unwanted() -> list[str]:
    folders = [root / "usr/lib/systemd" for root in (Path("/"), paths.GUEST_SYSTEMD)]
    units = {unit.name for folder in folders for unit in folder.glob("system/*.target.wants/*")}
    generators = {program.name for folder in folders for program in folder.glob("system-generators/*")}
    masked = [f"system/{name}" for name in units if not name.startswith(_WANTED)]
    return masked + [f"system-generators/{name}" for name in generators]


def _system(vm: Guest) -> dict[str, str]:
    return {
        "hostname": f"{vm.name}\n",
        "machine-id": f"{uuid.uuid4().hex}\n",
        "modules-load.d/kube-proxy.conf": "nf_conntrack\n",
        "sysctl.d/50-strict.conf": "# As RHEL has it.\nnet.ipv4.conf.*.rp_filter = 1\n-net.ipv4.conf.all.rp_filter\n",
        "systemd/system.conf": "[Manager]\nDefaultTimeoutStartSec=600\nDefaultTimeoutStopSec=20\n",
        "systemd/system/systemd-udev-trigger.service.d/links-only.conf": """[Service]
ExecStart=
ExecStart=udevadm trigger --action=add --subsystem-match=net
""",
        "systemd/system/lab-ssh.service": f"""[Service]
ExecStart=dropbear -F -E -s -r "{vm.home}/key" -p {addresses.management(vm.name)}:22
ExecStartPost=touch "{vm.home}/booted"
""",
    }


def _networks(vm: Guest) -> dict[str, str]:
    """As cloud-init writes them, by MAC address, since udev renames the link. eth1 stays the lab's."""
    mac, address = addresses.trunk_parent_mac(vm.name), f"{addresses.trunk_parent(vm.name)}/24"
    return {
        "systemd/network/10-management.link": "[Match]\nOriginalName=eth1\n\n[Link]\nName=eth1\n",
        "systemd/network/10-trunk.network": f"""[Match]
MACAddress={mac}

[Link]
MTUBytes={addresses.TENANT_MTU}

[Network]
Address={address}
Gateway={addresses.VM_GATEWAY}
LinkLocalAddressing=no
""",
        # Some images have such a file, for whichever link a cloud may give them.
        "systemd/network/zz-default.network": "[Match]\nName=!lo eth1\n\n[Network]\nDHCP=yes\n",
        "NetworkManager/NetworkManager.conf": """[main]
plugins=keyfile
dns=none
auth-polkit=false
hostname-mode=none

[keyfile]
unmanaged-devices=interface-name:eth1
""",
        "NetworkManager/system-connections/trunk.nmconnection": f"""[connection]
id=trunk
type=ethernet

[ethernet]
mac-address={mac}
mtu={addresses.TENANT_MTU}

[ipv4]
method=manual
address1={address},{addresses.VM_GATEWAY}

[ipv6]
method=disabled
""",
    }
