"""The table of operations, which both transports serve."""

import logging
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field

from kuryr_pool.kube.client import KubeError
from kuryr_pool.management import audit, explain, history, pools, purge, report
from kuryr_pool.management.doctor.examination import doctor
from kuryr_pool.management.errands import named
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.migrate import migrate
from kuryr_pool.management.ports import list_ports
from kuryr_pool.management.protocol import (
    MAX_ORDER,
    Failed,
    OperationError,
    Reply,
    Running,
    Steps,
    Succeeded,
    only_looks,
)
from kuryr_pool.management.reach.ways import reach
from kuryr_pool.management.results import DIRECT, ROUTED, Named
from kuryr_pool.management.status import status
from kuryr_pool.management.usage.operation import usage
from kuryr_pool.management.versions import versions
from kuryr_pool.model.reading import FormatError, Json, text, typed
from kuryr_pool.model.stored import load
from kuryr_pool.model.stored_request import RequestSpec
from kuryr_pool.model.trouble import NotYetError, TroubleError

LOG = logging.getLogger(__name__)

PAUSE = 0.2  # between the steps of an operation
_MAX_WORD = 512

Converter = Callable[[object], object]


def _word(value: object) -> str:
    word = text(value).strip().lower()
    if not (0 < len(word) <= _MAX_WORD and word.isprintable()):
        raise FormatError(f"{value!r:.60} is not a name, an id or an address")
    return word


def _words(value: object) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(_word, typed(value, list, "it"))))


def _count(value: object) -> int:
    count = typed(value, int, "it")
    if not 1 <= count <= MAX_ORDER:
        raise FormatError(f"it must be from 1 to {MAX_ORDER}")
    return count


def _link(value: object) -> str:
    if (word := _word(value)) not in (ROUTED, DIRECT):
        raise FormatError(f"it must be {ROUTED} or {DIRECT}")
    return word


def _flag(value: object) -> bool:
    return typed(value, bool, "it")


@dataclass(frozen=True)
class Operation:
    function: Callable[..., object]  # takes the Leader and the arguments by name; returns a result, or Steps to one
    arguments: Mapping[str, Converter] = field(default_factory=dict)
    repeatable: bool = True  # a new leader may start it over


_POOLS = {
    "nodes": _words,
    "namespace": _word,
    "project": _word,
    "security_groups": _words,
    "subnets": _words,
    "link": _link,
}
OPERATIONS = {
    "pools.list": Operation(pools.list_pools, _POOLS),
    "pools.show": Operation(pools.show, _POOLS),
    "pools.create": Operation(pools.create, {**_POOLS, "count": _count}, repeatable=False),
    "pools.free": Operation(pools.free, {**_POOLS, "dry_run": _flag}),
    "ports.list": Operation(list_ports, {**_POOLS, "states": _words, "pod": _word, "addresses": _words}),
    "version": Operation(versions),
    "migrate": Operation(migrate, {"dry_run": _flag}),
    "status": Operation(status),
    "usage": Operation(usage, {"by": _word, "pools_on": _words}),
    "explain": Operation(explain.explain, {"subject": _word}),
    "history": Operation(history.holdings, {"subject": _word, "since": _word, "until": _word, "limit": history.limit}),
    "history.at": Operation(history.held_at, {"subject": _word, "at": _word}),
    "reach": Operation(reach, {"source": _word, "destination": _word}),
    "audit": Operation(audit.audit, {"fix": _flag, "dry_run": _flag, "dead_hosts": _words}),
    "doctor": Operation(doctor),
    "report.controller": Operation(report.of_controller),
    "report.node": Operation(report.of_node, {"node": _word}),
    "purge.plan": Operation(purge.plan),
    "purge.begin": Operation(purge.begin, {"cluster_id": _word, "evict": _flag}),
    "purge.finish": Operation(purge.finish),
    "purge.cancel": Operation(purge.cancel),
}


@dataclass(frozen=True)
class OperationRequest:
    name: str
    operation: Operation
    arguments: Mapping[str, object]

    @classmethod
    def from_json(cls, document: Json) -> "OperationRequest":
        """Raises FormatError. A misspelt argument is refused: to ignore it would widen what is acted on."""
        spec = load({key: value for key, value in document.items() if value is not None}, RequestSpec, "it")
        name = spec.operation
        if name not in OPERATIONS:
            raise FormatError(f"there is no operation {name!r:.60}; this release has {', '.join(OPERATIONS)}")
        if unknown := document.keys() - set(RequestSpec.__struct_fields__):
            raise FormatError(f"it has the unknown field {min(unknown)!r:.60}")
        operation, arguments = OPERATIONS[name], {}
        for key, value in spec.arguments.items():
            if key not in operation.arguments:
                raise FormatError(f"{name} has no argument {key!r:.60}")
            try:
                if value is not None:
                    arguments[key] = operation.arguments[key](value)
            except FormatError as error:
                raise FormatError(f"{key}: {error}") from None
        return cls(name, operation, arguments)

    @property
    def changes(self) -> bool:
        return not only_looks(self.name, self.arguments)


def refusal(error: FormatError) -> Failed:
    return Failed(f"The request is not valid: {error}")


class Run:
    """One request under way."""

    def __init__(self, leader: Leader, request: OperationRequest) -> None:
        self._leader = leader
        self._request = request
        self._steps = self._begin()

    def step(self) -> Reply:
        """Do what can be done now, and return the progress, the result or the error."""
        try:
            if not self._leader.serving:
                raise OperationError("The controller stopped leading before it had finished")
            return Running(next(self._steps))
        except StopIteration as end:
            return Succeeded(end.value)
        except (OperationError, TroubleError, NotYetError, KubeError) as error:
            return Failed(str(error))
        except Exception as error:
            LOG.exception("%s failed", self._request.name)
            return Failed(f"The controller has a fault ({error!r}); its log has the details")

    def close(self) -> None:
        """End it, whether or not it has finished."""
        self._steps.close()

    def _begin(self) -> Steps[object]:
        request = self._request
        if request.changes:
            LOG.info("An operator asks for %s %s", request.name, request.arguments)
        outcome = request.operation.function(self._leader, **request.arguments)
        result = (yield from outcome) if isinstance(outcome, Generator) else outcome
        return (yield from named(self._leader, result)) if isinstance(result, Named) else result
