"""A ControllerRequest or a ControllerQuery as it is stored. The docstrings and descriptions go into their CRDs."""

from typing import Annotated, Any

from msgspec import Meta, field

from kuryr_pool.model.stored import Stored


class RequestSpec(Stored):
    operation: Annotated[str, Meta(description="What the controller is to do.")]
    arguments: Annotated[dict[str, Any], Meta(description="The operation's arguments.")] = field(default_factory=dict)


class RequestStatus(Stored):
    """The controller's progress and answer."""

    phase: Annotated[str, Meta(description="Running, Succeeded or Failed.")] | None = None
    runner: Annotated[str, Meta(description="The leader that has claimed it.")] | None = None
    progress: str | None = None
    result: Annotated[str, Meta(description="JSON, compressed with zlib, in base64.")] | None = None
    error: str | None = None
