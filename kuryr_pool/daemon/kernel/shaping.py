"""The token buckets that limit a link's rate."""

import struct
from dataclasses import dataclass

from pyroute2.netlink import NLM_F_DUMP
from pyroute2.netlink.rtnl import RTM_GETQDISC, RTM_NEWQDISC
from pyroute2.netlink.rtnl.tcmsg import tcmsg

from kuryr_pool.daemon.kernel.netlink import Netlink, attribute, decode, encode, extended

_ROOT, _ETHERNET = 0xFFFFFFFF, 1
_TCA_KIND, _TCA_OPTIONS, _PARAMETERS, _RATE64, _BURST = 1, 2, 1, 4, 6
_TBF = attribute(_TCA_KIND, b"tbf\0")
_QOPT = struct.Struct("=xB6xI12xI8x")  # the link layer, the rate and the limit


@dataclass(frozen=True, slots=True)
class Bucket:
    index: int  # of its link
    handle: int
    rate: int  # bytes a second
    limit: int  # bytes that may wait


def buckets(netlink: Netlink) -> list[Bucket]:
    found = []
    for data in netlink.query(encode(tcmsg, RTM_GETQDISC, NLM_F_DUMP, []), containing=_TBF):
        message = decode(tcmsg, data)
        if (message.get_attr("TCA_KIND"), message["parent"]) == ("tbf", _ROOT):
            options = data[data.index(_TBF) + len(_TBF) + 8 :]
            _, rate, limit = _QOPT.unpack_from(options)
            if rate == 0xFFFFFFFF:
                (rate,) = struct.unpack_from("=4xQ", options, _QOPT.size)
            found.append(Bucket(message["index"], message["handle"], rate, limit))
    return found


def resize(bucket: Bucket, burst: int, limit: int) -> bytes:
    options = [attribute(_PARAMETERS, _QOPT.pack(_ETHERNET, min(bucket.rate, 0xFFFFFFFF), limit))]
    options += [attribute(_RATE64, struct.pack("=Q", bucket.rate)), attribute(_BURST, struct.pack("=I", burst))]
    request = encode(tcmsg, RTM_NEWQDISC, 0, [], index=bucket.index, handle=bucket.handle, parent=_ROOT)
    return extended(request, _TBF, attribute(_TCA_OPTIONS, *options))
