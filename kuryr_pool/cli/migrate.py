"""kuryr-pool migrate: take over from Kuryr-Kubernetes."""

import argparse
import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kuryr_pool.cli import consent
from kuryr_pool.cli.errors import FAILED, OK, CommandError, UnreachableError
from kuryr_pool.cli.output import Progress, show, table
from kuryr_pool.cli.parsing import add_command
from kuryr_pool.cli.session import Session
from kuryr_pool.management.protocol import counted, some_of
from kuryr_pool.management.results import LeftToKuryr, Migration, MigrationStep

if TYPE_CHECKING:
    from kuryr_pool.kube.client import KubeClient

_REPORT_EVERY = 100  # objects


@dataclass(frozen=True)
class CleanUp:
    """What is done to one of Kuryr's objects, or to one with its finalizer."""

    action: str
    kind: str
    name: str


@dataclass(frozen=True)
class MigrationReport:
    dry_run: bool
    kuryr_pods: list[str]
    steps: tuple[MigrationStep, ...]
    left: tuple[LeftToKuryr, ...]
    clean_up: list[CleanUp]


def add_parser(subparsers: Any) -> None:
    meaning = "take over the ports and networks of a stopped Kuryr"
    consent.add_safeguards(add_command(subparsers, "migrate", meaning, _run, "migrate --dry-run", "migrate --yes"))


def take_over(kube: "KubeClient", adopt: Callable[[], Migration], dry_run: bool) -> MigrationReport:
    """`adopt` does Neutron's part, or plans it. Kuryr's records go only afterwards, since a repeat needs them."""
    from kuryr_pool.cli.kuryr_remnants import find_remnants, remove, running_kuryr_pods

    running = running_kuryr_pods(kube)
    if running and not dry_run:
        raise CommandError(f"Kuryr still runs, as {some_of(running)}: stop it first, as docs/migration.md says")
    report = adopt()
    remnants = list(find_remnants(kube, {(one.kind, one.name) for one in report.left}))
    with contextlib.closing(Progress()) as progress:
        for done, remnant in enumerate(() if dry_run else remnants):
            if done and done % _REPORT_EVERY == 0:
                progress.show(f"Removing Kuryr's finalizers and objects: {done} of {len(remnants)}")
            remove(kube, remnant)
    cleaned = [CleanUp("delete" if one.kind.obsolete else "release", one.kind.name, str(one)) for one in remnants]
    return MigrationReport(dry_run, running, report.steps, report.left, cleaned)


def _run(arguments: argparse.Namespace, session: Session) -> int:
    report = take_over(session.kube, lambda: _adopt(arguments, session), arguments.dry_run)
    show(report, arguments.output, _render)
    return FAILED if _unfinished(report) else OK


def _adopt(arguments: argparse.Namespace, session: Session) -> Migration:
    dry_run = arguments.dry_run
    try:
        session.name_cluster(changes_objects=not dry_run)
        if consent.should_ask(arguments):
            consent.ask("Take over from Kuryr in this whole cluster, and delete its objects?")
        return session.call("migrate", Migration, {"dry_run": dry_run})
    except UnreachableError as error:
        if not dry_run:
            raise
        if session.config_file is None:
            raise UnreachableError(f"{error}. To plan without one, give Kuryr's kuryr.conf as --config-file") from None
    from kuryr_pool.kube import paths
    from kuryr_pool.management.migrate import describe
    from kuryr_pool.startup.checks import check_options, resolve_names
    from kuryr_pool.startup.identity import cluster_id
    from kuryr_pool.takeover.planning import make_plan

    check_options(session.settings)
    installed = session.kube.find(paths.INVENTORIES) is not None
    cloud = session.cloud(cluster_id(session.settings, session.kube, installed))
    plan = make_plan(resolve_names(session.settings, cloud), session.kube, cloud)
    return describe(plan, plan)


def _unfinished(report: MigrationReport) -> list[LeftToKuryr]:
    """A port that is left holds up nothing."""
    return [one for one in report.left if one.kind != "port"]


def _render(report: MigrationReport) -> Iterator[str]:
    steps, clean_up = report.steps, report.clean_up
    rows: list[tuple[object, ...]] = [(step.action, step.kind, step.name, step.node, step.ids) for step in steps]
    tally = Counter((one.action, one.kind) for one in clean_up)
    rows += [(action, kind, counted(count, "object"), None, None) for (action, kind), count in tally.items()]
    if rows:
        yield from table(("ACTION", "KIND", "NAME", "NODE", "IN NEUTRON"), rows)
    for one in report.left:
        yield f"! Left alone: {one.kind} {one.name}: {one.reason}"
    if report.kuryr_pods:
        yield f"! Kuryr still runs, and must be stopped first: {some_of(report.kuryr_pods)}"
    if report.dry_run:
        yield consent.DRY_RUN
    elif unfinished := _unfinished(report):
        yield f"Not finished: see to {some_of([one.name for one in unfinished])}, then run this again."
    else:
        yield (
            "Done. Octavia's load balancers are untouched; see docs/migration.md." if rows else "Nothing to take over."
        )
