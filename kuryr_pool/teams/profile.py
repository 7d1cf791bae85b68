"""A NetworkProfile as it is stored: what an operator wrote, and what the controller made of it."""

import contextlib
import difflib
import re
from dataclasses import dataclass, field
from typing import Annotated, Any

import msgspec

from kuryr_pool.model.addresses import IpRange, parse_range
from kuryr_pool.model.cluster import Labels
from kuryr_pool.model.families import MOST_SUBNETS
from kuryr_pool.model.reading import FormatError, Json
from kuryr_pool.model.stored import Stored, load
from kuryr_pool.policy.parsing import LabelSelector, selector_of
from kuryr_pool.policy.selectors import Selector, digest

READY, ROUTED, CONFLICT = "Ready", "Routed", "ProfileConflict"
MOST_GROUPS, MOST_ALLOWED = 32, 100

_Word = Annotated[str, msgspec.Meta(pattern=r"\S", max_length=255)]
_Count = Annotated[int, msgspec.Meta(ge=0, le=4094)]
_Allowed = Annotated[tuple[_Word, ...], msgspec.Meta(max_length=MOST_ALLOWED)]


class _Written(msgspec.Struct, rename="camel", frozen=True, forbid_unknown_fields=True):
    """A misspelt field must not leave a team with the default."""


class Allowed(_Written, frozen=True):
    """What the namespaces and pods may choose for themselves: by annotation, and subnets for extra interfaces."""

    projects: _Allowed = ()
    security_groups: _Allowed = ()
    subnets: _Allowed = ()
    external_networks: _Allowed = ()
    floating_ips: _Allowed = msgspec.field(default=(), name="floatingIPs")
    addresses: _Allowed = ()

    @property
    def ranges(self) -> tuple[IpRange, ...]:
        """In which a PortClaim may choose its addresses. Raises FormatError."""
        return tuple(parse_range(one.strip()) for one in self.addresses)


class PoolSpec(_Written, frozen=True):
    """The sizes of the team's pools, and whether and on which nodes they are filled before their first pod."""

    min: _Count | None = None
    batch: Annotated[int, msgspec.Meta(ge=1, le=4094)] | None = None
    max: _Count | None = None
    prefill: bool | None = None
    node_selector: dict[str, str] = {}

    def selects(self, labels: Labels) -> bool:
        return self.node_selector.items() <= labels


class ProfileSpec(_Written, frozen=True):
    """What the selected namespaces' pods get, by name or id. What is left out is as in kuryr.conf."""

    namespace_selector: LabelSelector
    project: _Word | None = None
    subnets: Annotated[tuple[_Word, ...], msgspec.Meta(max_length=MOST_SUBNETS)] = ()
    subnet_pool: _Word | None = None
    prefix_length: Annotated[int, msgspec.Meta(ge=1, le=128)] | None = None
    security_groups: Annotated[tuple[_Word, ...], msgspec.Meta(min_length=1, max_length=MOST_GROUPS)] | None = None
    allowed: Allowed = Allowed()
    pool: PoolSpec = msgspec.field(default_factory=PoolSpec)


class Resolved(Stored):
    """The ids behind the spec's names. A new leader serves by them while Neutron is down."""

    of: str  # a digest of the part of the spec that they were found for
    project: str | None = None
    subnets: tuple[str, ...] = ()
    subnet_pool: str | None = None
    security_groups: tuple[str, ...] = ()
    ranges: tuple[str, ...] = ()  # of the subnets, or of the subnet pool
    # Each id by the word that the spec has for it, in lower case. The team's own project and groups are among them.
    allowed_projects: dict[str, str] = {}  # noqa: RUF012
    allowed_security_groups: dict[str, str] = {}  # noqa: RUF012
    allowed_subnets: dict[str, str] = {}  # noqa: RUF012
    security_group_names: dict[str, str] = {}  # noqa: RUF012
    stateless_security_groups: tuple[str, ...] = ()
    deleted_security_groups: tuple[str, ...] = ()  # allowed ones that have gone since the spec was first served
    deleted_subnets: tuple[str, ...] = ()  # the spec's words for those of its own that have
    # By id and by name; and the spec's word for each floating IP, by its id and by its address.
    allowed_external_networks: dict[str, str] = {}  # noqa: RUF012
    allowed_floating_ips: dict[str, str] = msgspec.field(default_factory=dict, name="allowedFloatingIPs")

    @property
    def sources(self) -> list[tuple[IpRange, str]]:
        """Each range, with its subnet or subnet pool."""
        ids = [self.subnet_pool] * len(self.ranges) if self.subnet_pool else self.subnets
        return list(zip(map(parse_range, self.ranges), ids, strict=True))

    @property
    def ids(self) -> set[str]:
        allowed = (self.allowed_projects, self.allowed_security_groups, self.allowed_subnets)
        given = filter(None, (self.project, *self.subnets, *self.security_groups))
        return {*given, *(one for words in allowed for one in words.values())}


class Condition(Stored):
    type: str
    status: str
    reason: str
    message: str
    last_transition_time: str
    observed_generation: int = 0


class ProfileStatus(msgspec.Struct, rename="camel", frozen=True):
    """Written by the controller."""

    conditions: tuple[Condition, ...] = ()
    namespaces: int = 0
    pods_with_old_settings: int = 0
    resolved: Resolved | None = None
    namespace_selector: dict[str, Any] | None = None  # the last that could be read

    @property
    def was_refused(self) -> bool:
        """A conflict is no fault of what it names, and it is served without a group or a subnet that it can spare."""
        served = {CONFLICT}
        if self.resolved and self.resolved.deleted_security_groups:
            served.add("SecurityGroupNotFound")
        if self.resolved and self.resolved.deleted_subnets:
            served.add("SubnetNotFound")
        return any((one.type, one.status) == (READY, "False") and one.reason not in served for one in self.conditions)


@dataclass(frozen=True)
class NetworkProfile:
    name: str
    uid: str
    version: str
    generation: int
    created: str  # as RFC 3339, which sorts
    selector: Selector | None  # the last that could be read; with none, it selects nothing
    written_selector: Json | None
    spec: ProfileSpec | None
    fault: str = ""  # why there is no spec
    wish: str = ""  # a digest of what it asks of the cloud
    status: ProfileStatus = field(default_factory=ProfileStatus)

    @property
    def key(self) -> str:
        return self.name


def parse_network_profile(document: Json) -> NetworkProfile:
    """Never raises: the namespaces of a profile that is wrong must wait, and so must be known."""
    metadata, written = document["metadata"], document.get("spec") or {}
    selector, spec, fault, status = None, None, "", ProfileStatus()
    stored_selector = None
    with contextlib.suppress(FormatError):  # It is written anew.
        status = load(document.get("status") or {}, ProfileStatus, "The status")
        selector, stored_selector = _selector(status.namespace_selector), status.namespace_selector
    try:
        selector, stored_selector = _selector(written.get("namespaceSelector")), written["namespaceSelector"]
        spec = _checked(load(written, ProfileSpec, "The spec"))
    except FormatError as error:
        fault = _with_suggestion(str(error))
    wish = _wish(spec) if spec else ""
    identity = (metadata["name"], metadata["uid"], metadata["resourceVersion"], metadata.get("generation", 0))
    return NetworkProfile(
        *identity, metadata["creationTimestamp"], selector, stored_selector, spec, fault, wish, status
    )


def _selector(written: object) -> Selector:
    return selector_of(load(written, LabelSelector, "spec.namespaceSelector"))


def _checked(spec: ProfileSpec) -> ProfileSpec:
    if spec.subnets and spec.subnet_pool:
        raise FormatError("The spec has both subnets and subnetPool: give one")
    if spec.prefix_length and not spec.subnet_pool:
        raise FormatError("The spec has a prefixLength but no subnetPool")
    try:
        _ = spec.allowed.ranges
    except FormatError as error:
        raise FormatError(f"allowed.addresses takes addresses and ranges, but {error}") from None
    for name, size in (("min", spec.pool.min), ("batch", spec.pool.batch)):
        if size and spec.pool.max and size > spec.pool.max:
            raise FormatError(f"pool.{name} = {size} is above pool.max = {spec.pool.max}")
    return spec


def _wish(spec: ProfileSpec) -> str:
    allowed = msgspec.structs.astuple(spec.allowed)
    return digest(spec.project, spec.subnets, spec.subnet_pool, spec.prefix_length, spec.security_groups, allowed)


def _with_suggestion(message: str) -> str:
    kinds: list[Any] = [ProfileSpec, Allowed, PoolSpec, LabelSelector]
    known = {one.encode_name for kind in kinds for one in msgspec.structs.fields(kind)}
    unknown = re.search(r"unknown field `([^`]{1,64})`", message)
    close = difflib.get_close_matches(unknown[1], sorted(known - {unknown[1]}), n=1) if unknown else []
    return f"{message:.300}: did you mean {close[0]}?" if close else f"{message:.300}"
