"""Nothing is deleted, detached or overwritten without proof. docs/failures.md lists each such call with its proof."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from kuryr_pool.model.trouble import NotYetError, TroubleError


class Proof(ABC):
    """Evidence that one write harms nothing that is in use or is somebody else's."""

    @abstractmethod
    def objection(self) -> str | None:
        """Say why the evidence falls short now, or return None. Makes no request."""


class UnprovenError(TroubleError):
    def __init__(self, objection: str) -> None:
        super().__init__("LeftAlone", objection)


class DeletesHaltedError(NotYetError):
    def __init__(self) -> None:
        super().__init__("[vif_pool] halt_deletes is on")


class Gate:
    """Every write to Neutron or Kubernetes passes one, at the last moment before it is sent."""

    def __init__(self, *checks: Callable[[], None], check_may_delete: Callable[[], None] = lambda: None) -> None:
        """The checks raise to stop a write, as when the controller no longer leads."""
        self._checks = checks
        self._check_may_delete = check_may_delete

    def admit_addition(self) -> None:
        for check in self._checks:
            check()

    def admit_change(self, proof: Proof) -> None:
        if objection := proof.objection():
            raise UnprovenError(objection)
        self.admit_addition()

    def admit_removal(self, proof: Proof) -> None:
        self._check_may_delete()
        self.admit_change(proof)
