"""How a command ends."""

OK, FAILED, BAD_USAGE, UNREACHABLE = 0, 1, 2, 3


class CommandError(Exception):
    """The message says what went wrong and what to do, and is all that the user sees."""

    exit_status = FAILED


class UsageError(CommandError):
    exit_status = BAD_USAGE


class UnreachableError(CommandError):
    """No leading controller took the request, so nothing was done."""

    exit_status = UNREACHABLE


class NoRoleError(UnreachableError):
    """The user has neither ClusterRole, or not the one that it takes."""


class UnusableOptionsError(UnreachableError):
    """The [kubernetes] options cannot work from here. They may be meant for a pod, so `doctor` goes on without."""

    exit_status = BAD_USAGE
