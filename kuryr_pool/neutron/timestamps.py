"""Neutron's timestamps, which are cut to whole seconds."""

from datetime import UTC, datetime

from kuryr_pool.model.reading import Json

_COMMIT_TAKES = 5.0  # a change is stamped before others can see it


def updated_at(resource: Json) -> float:
    """Return seconds since the epoch, or 0 if the resource has no stamp."""
    stamp = resource.get("updated_at")
    return datetime.fromisoformat(stamp).replace(tzinfo=UTC).timestamp() if stamp else 0.0


def changed_since(newest_seen: float) -> dict[str, str]:
    """Return the filter for all that a list lacked whose newest stamp was this."""
    if not newest_seen:
        return {}
    return {"changed_since": datetime.fromtimestamp(newest_seen - _COMMIT_TAKES, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")}
