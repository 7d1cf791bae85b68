"""Neutron's timestamps, which are cut to whole seconds."""

from datetime import UTC, datetime

from kuryr_pool.model.reading import Json


def updated_at(resource: Json) -> float:
    """Return seconds since the epoch, or 0 if the resource has no stamp."""
    stamp = resource.get("updated_at")
    return datetime.fromisoformat(stamp).replace(tzinfo=UTC).timestamp() if stamp else 0.0
