"""Why a pod or a node cannot have what it needs, in words for its owner."""


class TroubleError(Exception):
    """Becomes a Kubernetes Event: `reason` is its CamelCase code, and the message says what to do."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class NotYetError(Exception):
    """What is needed is being made. Nothing is wrong, so nobody is told."""
