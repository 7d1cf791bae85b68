"""The gateway's netfilter rules, in tables and chains of their own.

Traffic through the gateway is masqueraded, as its port may send only from its own address. That would
let a pod borrow the gateway's rights, so from a pod only Service traffic and traffic to nodes is forwarded.
"""

import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.daemon.guard import gateway as guard
from kuryr_pool.model.addresses import IpRange

_TABLE = "kuryr_pool"
_NAT_CHAIN, _GUARD_CHAIN = "KURYR-POOL-POSTROUTING", "KURYR-POOL-GUARD"
_MARK = "0x1000/0x1000"  # Kubernetes has 0x4000 and 0x8000, and portmap 0x2000
_TIMEOUT = 30


@dataclass(frozen=True, slots=True)
class Rules:
    link: str
    node_ranges: tuple[IpRange, ...]  # of one IP version


class _Backend(guard.RuleSet, Protocol):
    def install(self, rules: Rules) -> None: ...

    def listing(self) -> str:
        """Our rules as they are now, to compare with how they were."""


def _run(*command: str, script: str | None = None, check: bool = True) -> str:
    try:
        done = subprocess.run(command, input=script, capture_output=True, text=True, timeout=_TIMEOUT)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NodeError(f"{command[0]}: {error}") from error
    if check and done.returncode:
        raise NodeError(f"{command[0]}: {done.stderr.strip().partition(chr(10))[0]}")
    return done.stdout


class _Nftables:
    def __init__(self, version: int) -> None:
        self.program = "nft"
        self._family = "ip" if version == 4 else "ip6"
        self._table = f"table {self._family} {_TABLE}"

    def install(self, rules: Rules) -> None:
        link = f'"{rules.link}"'
        to_nodes = "; ".join(f"oifname != {link} {self._family} daddr {cidr} accept" for cidr in rules.node_ranges)
        # After kube-proxy's, whose own masquerading then comes first.
        script = f"""
            {self._table}
            delete {self._table}
            {self._table} {{
                chain postrouting {{
                    type nat hook postrouting priority 101
                    iifname {link} masquerade
                    oifname {link} masquerade
                }}
                chain guard {{
                    type filter hook forward priority 0
                    iifname != {link} accept
                    ct status dnat accept
                    ct direction reply accept
                    {to_nodes}
                    drop
                }}
            }}
        """
        _run(self.program, "-f", "-", script=script)

    def listing(self) -> str:
        return _run(self.program, "list", "table", self._family, _TABLE, check=False)

    def rules(self) -> list[str]:
        return [line for line in self.listing().splitlines() if line.startswith("\t\t") and " hook " not in line]

    def erase(self) -> None:
        _run(self.program, "delete", "table", self._family, _TABLE, check=False)


class _Iptables:
    _HOOKS = (("nat", "POSTROUTING", _NAT_CHAIN), ("filter", "FORWARD", _GUARD_CHAIN))

    def __init__(self, version: int, flavour: str) -> None:
        self.program = ("iptables" if version == 4 else "ip6tables") + flavour

    def install(self, rules: Rules) -> None:
        link = rules.link
        lines = [
            "*nat",
            f":{_NAT_CHAIN} - [0:0]",
            # POSTROUTING cannot match the link that a packet came in on, so the guard marks it.
            f"-A {_NAT_CHAIN} -m mark --mark {_MARK} -j MASQUERADE",
            f"-A {_NAT_CHAIN} -o {link} -j MASQUERADE",
            "COMMIT",
            "*filter",
            f":{_GUARD_CHAIN} - [0:0]",
            f"-A {_GUARD_CHAIN} ! -i {link} -j RETURN",
            f"-A {_GUARD_CHAIN} -j MARK --set-xmark {_MARK}",
            f"-A {_GUARD_CHAIN} -m conntrack --ctstate DNAT -j RETURN",
            f"-A {_GUARD_CHAIN} -m conntrack --ctdir REPLY --ctstate ESTABLISHED,RELATED -j RETURN",
            *(f"-A {_GUARD_CHAIN} ! -o {link} -d {cidr} -j RETURN" for cidr in rules.node_ranges),
            f"-A {_GUARD_CHAIN} -j DROP",
            "COMMIT\n",
        ]
        _run(f"{self.program}-restore", "--wait", "--noflush", script="\n".join(lines))
        for table, hook, chain in self._HOOKS:
            if f"-j {chain}" not in self._call(table, "-S", hook):
                self._call(table, "-A" if table == "nat" else "-I", hook, "-j", chain, check=True)

    def listing(self) -> str:
        lines = (line for table, _, _ in self._HOOKS for line in self._call(table, "-S").splitlines())
        return "\n".join(line for line in lines if "KURYR-POOL-" in line)

    def rules(self) -> list[str]:
        return [line for line in self.listing().splitlines() if line.startswith("-A KURYR-POOL-")]

    def erase(self) -> None:
        for table, hook, chain in self._HOOKS:
            self._call(table, "-D", hook, "-j", chain)
            self._call(table, "-F", chain)
            self._call(table, "-X", chain)

    def _call(self, table: str, *arguments: str, check: bool = False) -> str:
        return _run(self.program, "--wait", "-t", table, *arguments, check=check)


class Firewall:
    """The rules of one IP version, through nft or, where the kernel or the node lacks that, iptables."""

    def __init__(self, version: int) -> None:
        self._version = version
        self._installed: tuple[_Backend, Rules, str] | None = None

    def ensure(self, rules: Rules) -> None:
        if self._installed:
            backend, installed_rules, listing = self._installed
            if installed_rules == rules and backend.listing() == listing:
                return
        failures = []
        for backend in self._backends():
            guard.require_own_rules(backend)
            try:
                backend.install(rules)
            except NodeError as error:
                failures.append(str(error))
                continue
            self._installed = backend, rules, backend.listing()
            return
        raise NodeError(f"cannot set the IPv{self._version} rules: {'; '.join(failures) or 'install nft or iptables'}")

    def remove(self) -> None:
        for backend in self._backends():
            guard.remove_rules(backend)
        self._installed = None

    def _backends(self) -> Iterator[_Backend]:
        for backend in (_Nftables(self._version), _Iptables(self._version, "-legacy"), _Iptables(self._version, "")):
            if shutil.which(backend.program):
                yield backend
