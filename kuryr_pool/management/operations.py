"""The table of operations, which both transports serve."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from kuryr_pool.controller.term import Term
from kuryr_pool.kube.client import KubeError
from kuryr_pool.management import audit, explain, pools, purge
from kuryr_pool.management.doctor.leader import doctor
from kuryr_pool.management.migrate import migrate
from kuryr_pool.management.protocol import MAX_ORDER, OperationError, Steps, only_looks
from kuryr_pool.model.reading import FormatError, Json, read, text, typed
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


def _flag(value: object) -> bool:
    return typed(value, bool, "it")


@dataclass(frozen=True)
class Operation:
    function: Callable[..., Json | Steps]  # takes the Term, and the arguments by name
    arguments: Mapping[str, Converter] = field(default_factory=dict)
    repeatable: bool = True  # a new leader may start it over


_POOLS = {"nodes": _words, "namespace": _word, "project": _word, "security_groups": _words, "subnets": _words}
OPERATIONS = {
    "pools.list": Operation(pools.list_pools, _POOLS),
    "pools.show": Operation(pools.show, _POOLS),
    "pools.create": Operation(pools.create, {**_POOLS, "count": _count}, repeatable=False),
    "pools.free": Operation(pools.free, _POOLS),
    "migrate": Operation(migrate, {"dry_run": _flag}),
    "status": Operation(pools.status),
    "explain": Operation(explain.explain, {"subject": _word}),
    "audit": Operation(audit.audit, {"fix": _flag, "dead_hosts": _words}),
    "doctor": Operation(doctor),
    "purge.plan": Operation(purge.plan),
    "purge.begin": Operation(purge.begin, {"cluster_id": _word, "evict": _flag}),
    "purge.finish": Operation(purge.finish),
    "purge.cancel": Operation(purge.cancel),
}


@dataclass(frozen=True)
class Request:
    name: str
    operation: Operation
    arguments: Mapping[str, object]

    @classmethod
    def from_json(cls, document: Json) -> "Request":
        """Raises FormatError. A misspelt argument is refused: to ignore it would widen what is acted on."""
        name = read(document, "operation", str)
        if name not in OPERATIONS:
            raise FormatError(f"there is no operation {name!r:.60}; this release has {', '.join(OPERATIONS)}")
        if unknown := document.keys() - {"operation", "arguments"}:
            raise FormatError(f"it has the unknown field {min(unknown)!r:.60}")
        operation, arguments = OPERATIONS[name], {}
        for key, value in read(document, "arguments", dict, {}).items():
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


def refusal(error: FormatError) -> Json:
    return {"error": f"The request is not valid: {error}"}


class Run:
    """One request under way."""

    def __init__(self, term: Term, request: Request) -> None:
        self._term = term
        self._request = request
        self._steps = self._begin()

    def step(self) -> Json:
        """Do what can be done now, and return the progress, the result or the error."""
        try:
            if not self._term.serving:
                raise OperationError("The controller stopped leading before it had finished")
            return {"progress": next(self._steps)}
        except StopIteration as end:
            return {"result": end.value}
        except (OperationError, TroubleError, NotYetError, KubeError) as error:
            return {"error": str(error)}
        except Exception as error:
            LOG.exception("%s failed", self._request.name)
            return {"error": f"The controller has a fault ({error!r}); its log has the details"}

    def close(self) -> None:
        """End it, whether or not it has finished."""
        self._steps.close()

    def _begin(self) -> Steps:
        request = self._request
        if request.changes:
            LOG.info("An operator asks for %s %s", request.name, request.arguments)
        outcome = request.operation.function(self._term, **request.arguments)
        return outcome if isinstance(outcome, dict) else (yield from outcome)
