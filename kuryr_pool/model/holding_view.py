"""A holding as the log and the commands show it."""

from dataclasses import dataclass

from kuryr_pool.model.holding import Holding
from kuryr_pool.model.times import time_text


@dataclass(frozen=True)
class HoldingView:
    namespace: str
    pod: str
    uid: str
    node: str
    interface: str
    port: str
    mac: str
    addresses: tuple[str, ...]
    network: str
    began: str
    ended: str | None = None  # None while the pod has the port
    # Where no leader saw it begin or end, those two are the outer bounds, and these are the inner ones.
    began_by: str | None = None
    ended_after: str | None = None
    claim: str | None = None

    @classmethod
    def of(cls, holding: Holding) -> "HoldingView":
        return cls(
            namespace=holding.namespace,
            pod=holding.pod,
            uid=holding.uid,
            node=holding.node,
            interface=holding.interface,
            port=holding.port,
            mac=holding.mac,
            addresses=holding.addresses,
            network=holding.network,
            began=time_text(holding.began),
            ended=_text(holding.ended),
            began_by=_text(holding.began_by),
            ended_after=_text(holding.ended_after),
            claim=holding.claim,
        )


def _text(time: int | None) -> str | None:
    return None if time is None else time_text(time)
