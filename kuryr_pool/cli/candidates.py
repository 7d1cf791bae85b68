"""What the shell is offered for an argument, from the kubeconfig and the cluster that the words so far name."""

import argparse
from collections.abc import Callable, Iterable

from kuryr_pool.cli.errors import CommandError
from kuryr_pool.cli.session import Session

# Takes the session, the arguments so far, and the start of the word.
Source = Callable[[Session, argparse.Namespace, str], Iterable[str]]

_PATIENCE = 2.0


def offer(source: Source, action: argparse.Action) -> None:
    def complete(prefix: str, parsed_args: argparse.Namespace, **_: object) -> list[str]:
        from kuryr_pool.config.declaring import ConfigError
        from kuryr_pool.kube.client import KubeError

        given = vars(parsed_args)
        session = Session(given.get("config_file"), given.get("kubeconfig"), _PATIENCE, given.get("context"))
        try:
            return list(source(session, parsed_args, prefix))
        except (CommandError, ConfigError, KubeError):
            return []  # A complaint would spoil the line that is being typed.

    vars(action)["completer"] = complete  # where argcomplete looks


def contexts(session: Session, arguments: argparse.Namespace, prefix: str) -> list[str]:
    return session.own_kubeconfig.contexts if session.own_kubeconfig else []


def namespaces(session: Session, arguments: argparse.Namespace, prefix: str) -> list[str]:
    from kuryr_pool.kube import paths

    return _names(session, paths.NAMESPACES)


def nodes(session: Session, arguments: argparse.Namespace, prefix: str) -> list[str]:
    from kuryr_pool.kube import paths

    return _names(session, paths.NODES)


def pods(session: Session, arguments: argparse.Namespace, prefix: str) -> list[str]:
    from kuryr_pool.kube import paths

    typed, slash, _ = prefix.rpartition("/")
    given = vars(arguments)
    namespace = typed or given.get("namespace") or given.get("leading_namespace") or session.namespace
    return [typed + slash + name for name in _names(session, f"{paths.named(paths.NAMESPACES, namespace)}/pods")]


def _names(session: Session, collection: str) -> list[str]:
    # Version 0 is answered from the API server's cache.
    found = session.kube.request("GET", collection, query={"resourceVersion": "0"}, timeout=session.timeout)
    return [one["metadata"]["name"] for one in found["items"] or ()]
