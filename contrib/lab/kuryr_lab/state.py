"""What one `lab` command leaves for the next."""

import json
from dataclasses import asdict, dataclass, field

from . import paths
from .files import write_json
from .hosts import CONTROL
from .tasks import LabError


@dataclass
class State:
    nodes: list[str]
    vms: list[str]
    proxy_mode: str
    # The VMs' network manager, if systemd runs them.
    systemd: str | None = None
    # An installed copy of the product; None means the checkout whose `lab` is run.
    product: str | None = None
    # What `lab set` laid over the lab's kuryr.conf.
    options: dict[str, str] = field(default_factory=dict)
    # The environment that the controller was last started from.
    running_from: str | None = None
    # Keystone and Neutron resources, under the names that `lab info` gives them.
    ids: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, nodes: int, vms: int = 0, proxy_mode: str = "nftables") -> "State":
        return cls([f"node{n + 1}" for n in range(nodes)], [f"vm{n + 1}" for n in range(vms)], proxy_mode)

    @classmethod
    def load(cls) -> "State":
        if not is_up():
            raise LabError("the lab is down; start it with `lab up`")
        return cls(**json.loads(paths.STATE.read_text()))

    def save(self) -> None:
        write_json(paths.STATE, asdict(self))

    @property
    def workers(self) -> list[str]:
        return self.nodes + self.vms


def is_up() -> bool:
    return CONTROL.pid is not None and paths.STATE.exists()
