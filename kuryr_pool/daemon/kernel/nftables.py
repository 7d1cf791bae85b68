"""The packet filter, through its programs. They are started only when the kernel says that something has changed."""

import logging
import shutil
import signal
import struct
import subprocess

from pyroute2.netlink import NETLINK_NETFILTER, NLM_F_REQUEST
from pyroute2.netlink.nfnetlink import NFNL_SUBSYS_NFTABLES
from pyroute2.netlink.nfnetlink.nftsocket import NFT_MSG_GETGEN

from kuryr_pool.daemon.errors import NodeError
from kuryr_pool.daemon.kernel.netlink import HEADER, Netlink

LOG = logging.getLogger(__name__)
FAMILY = {4: "ip", 6: "ip6"}
_TIMEOUT = 30
_GET_GENERATION = HEADER.pack(HEADER.size + 4, NFNL_SUBSYS_NFTABLES << 8 | NFT_MSG_GETGEN, NLM_F_REQUEST, 0, 0) + bytes(
    4
)
_GENERATION = struct.Struct(f"!{HEADER.size + 8}xI")


def generation() -> int:
    """It rises by one with each change to the ruleset, whoever makes it."""
    try:
        with Netlink(NETLINK_NETFILTER) as netlink:
            (reply,) = netlink.query(_GET_GENERATION)
    except OSError as error:
        raise NodeError(f"the kernel lacks nftables (CONFIG_NF_TABLES): {error}") from None
    return int(_GENERATION.unpack_from(reply)[0])


def is_usable() -> bool:
    try:
        generation()
    except NodeError:
        return False
    return shutil.which("nft") is not None


def nft(script: str, *options: str, check: bool = True) -> str:
    """Run the script as one transaction."""
    if not shutil.which("nft"):
        raise NodeError("the program nft is missing: install nftables where kuryr-daemon runs")
    return run("nft", *options, "--file", "-", script=script, check=check)


def run(*command: str, script: str = "", check: bool = True) -> str:
    try:
        done = subprocess.run(command, input=script, capture_output=True, text=True, timeout=_TIMEOUT)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NodeError(f"{command[0]}: {error}") from error
    if done.returncode < 0:
        crash = f"{command[0]} crashed ({signal.strsignal(-done.returncode)}), as one may on a newer one's rules"
        if check:
            raise NodeError(crash)
        LOG.warning("%s", crash)
    elif check and done.returncode:
        # nft's second line is the statement that it failed on.
        raise NodeError(f"{command[0]}: {' '.join(' '.join(done.stderr.splitlines()[:2]).split()):.300}")
    return done.stdout
