"""kuryr-pool purge: remove all that the product made, after showing it and asking."""

import argparse
import contextlib
from collections import Counter
from dataclasses import replace
from typing import Any

from kuryr_pool.cli import consent
from kuryr_pool.cli.audit import add_dead_hosts
from kuryr_pool.cli.errors import OK, CommandError, UsageError
from kuryr_pool.cli.output import DOCUMENTS, Progress, complain, say, show, table
from kuryr_pool.cli.parsing import add_command
from kuryr_pool.cli.session import Session, add_cloud_options
from kuryr_pool.management.protocol import counted, some_of
from kuryr_pool.management.results import HoldingPod, PurgeBegun, PurgeCancelled, PurgeFinished, PurgePlan

_LEADER_ANSWERS_WITHIN = 5.0


def add_parser(subparsers: Any) -> None:
    meaning = "remove all that kuryr-pool made, in Neutron and on the nodes"
    parser = add_command(subparsers, "purge", meaning, _run, "purge --dry-run", "purge --evict", "purge --cancel")
    consent.add_safeguards(parser)
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--evict", action="store_true", help="delete the pods that hold ports")
    how.add_argument("--cancel", action="store_true", help="give pods ports again, after a purge or a part of one")
    how.add_argument("--cluster-id", metavar="ID", type=str.strip, help="of a cluster that is gone: ask only Neutron")
    add_cloud_options(parser)
    add_dead_hosts(parser)


def _run(arguments: argparse.Namespace, session: Session) -> int:
    if arguments.cluster_id is not None:
        _purge_neutron(arguments, session)
    elif arguments.os_cloud or arguments.clouds_file:
        raise UsageError("--os-cloud and --clouds-file go with --cluster-id; a controller uses its own credentials")
    elif arguments.dead_hosts:
        raise UsageError("--dead-host goes with --cluster-id; with a controller, give it to kuryr-pool audit --fix")
    elif not arguments.cancel:
        _purge_cluster(arguments, session)
    elif arguments.dry_run:
        raise UsageError("--cancel has no dry run: kuryr-pool status tells whether a purge has begun")
    else:
        session.name_cluster()
        result = session.call("purge.cancel", PurgeCancelled)
        _report(arguments, result, "Pods get ports again." if result.cancelled else "No purge had begun.")
    return OK


def _purge_cluster(arguments: argparse.Namespace, session: Session) -> None:
    session.name_cluster(changes_objects=arguments.evict)
    plan = session.call("purge.plan", PurgePlan)
    if not _show(arguments, plan):
        return
    names = [str(pod) for pod in plan.pods]
    if static := [str(pod) for pod in plan.pods if pod.static]:
        raise CommandError(f"Static pods hold ports and cannot be evicted; remove their manifests: {some_of(static)}")
    if names and not arguments.evict:
        raise CommandError(f"Nothing was removed, since pods hold ports: {some_of(names)}. Delete them, or use --evict")
    if names:
        _evict(session, plan.pods, dry_run=True)
    _ask(arguments, plan)
    holders = session.call("purge.begin", PurgeBegun, {"cluster_id": plan.cluster_id, "evict": arguments.evict}).pods
    try:
        if arguments.evict:
            _evict(session, holders, dry_run=False)
        left = session.call("purge.finish", PurgeFinished).left
    except BaseException:
        complain("The purge has begun, and pods get no ports: run it again, or run kuryr-pool purge --cancel")
        raise
    on_nodes = ["Nothing is left in Neutron. On the nodes only this is:", *(f"- {what}" for what in left)]
    lines = on_nodes if left else ["Nothing is left in Neutron or on the nodes."]
    lines.append("The history of who had which port stays in Kubernetes until you uninstall.")
    _report(arguments, replace(plan, purged=True, left=left), *lines, "Now uninstall kuryr-pool.")


def _evict(session: Session, pods: tuple[HoldingPod, ...], dry_run: bool) -> None:
    """Not through the Eviction API: no replacement can start, so a disruption budget would never give way."""
    from kuryr_pool.kube import paths
    from kuryr_pool.kube.client import KubeError
    from kuryr_pool.kube.writer import Unchanged, Writer
    from kuryr_pool.model.proof import Gate

    for pod in pods:
        path = paths.pod(pod.namespace, pod.name)
        try:
            Writer(session.kube, Gate()).delete(path, Unchanged(pod.uid), dry_run)
        except KubeError as error:
            if not error.outdated:
                raise CommandError(f"Cannot evict {pod}: {error}") from None


def _purge_neutron(arguments: argparse.Namespace, session: Session) -> None:
    from kuryr_pool.management.leftovers import find_leftovers, remove
    from kuryr_pool.neutron.mark import Mark
    from kuryr_pool.neutron.proofs import Unused

    # The whole description, as it is copied from a port, will do too.
    cluster_id = arguments.cluster_id.removeprefix(Mark("").description)
    if not cluster_id:
        raise UsageError("--cluster-id is empty")
    cloud = session.cloud(cluster_id, arguments.os_cloud, arguments.clouds_file)
    leftovers = find_leftovers(cloud)
    plan = PurgePlan(cluster_id, leftovers.items())
    if not plan.resources:
        _report(
            arguments, replace(plan, purged=False), f"Nothing that this user sees is marked {cloud.mark.description}."
        )
        return
    if not _show(arguments, plan):
        return
    if cluster_id in session.leading_clusters(_LEADER_ANSWERS_WITHIN):
        raise CommandError("That cluster's controller is running, and would make it all again: leave out --cluster-id")
    if objection := Unused(cloud.mark, leftovers.ports.values(), arguments.dead_hosts).objection():
        raise CommandError(
            f"Nothing was removed, since that cluster may be running. {objection}. Purge through its controller; or "
            "stop its VMs, and name each bare-metal machine that is off for good with --dead-host"
        )
    _ask(arguments, plan)
    with contextlib.closing(Progress()) as progress:
        for message in remove(cloud, leftovers, arguments.dead_hosts):
            progress.show(message)
    if left := find_leftovers(cloud).items():
        raise CommandError(f"{counted(len(left), 'resource')} appeared meanwhile: a controller is still running")
    _report(arguments, replace(plan, purged=True), "Nothing is left in Neutron.")


def _show(arguments: argparse.Namespace, plan: PurgePlan) -> bool:
    """Return whether to go on."""
    if arguments.output not in DOCUMENTS:
        rows = [(one.kind, one.id, one.detail) for one in plan.resources]
        rows += [("node", node, "our links, rules and files on it") for node in plan.nodes]
        rows += [("pod", str(pod), f"holds a port on {pod.node}") for pod in plan.pods]
        rows += [("claim", one.name, f"loses {', '.join(one.addresses)}") for one in plan.claims]
        say(*(table(("KIND", "ID", "DETAIL"), rows) if rows else ()), _total(plan))
    elif arguments.dry_run:
        _report(arguments, replace(plan, purged=False))
    return not arguments.dry_run


def _total(plan: PurgePlan) -> str:
    counts = Counter(one.kind for one in plan.resources)
    counts += Counter(node=len(plan.nodes), pod=len(plan.pods), claim=len(plan.claims))
    return f"Cluster {plan.cluster_id}: {', '.join(counted(n, kind) for kind, n in counts.items()) or 'nothing'}."


def _ask(arguments: argparse.Namespace, plan: PurgePlan) -> None:
    """Even with no terminal, so that a script purges only if it says --yes."""
    if not arguments.yes:
        total = f"{_total(plan)} " if arguments.output in DOCUMENTS else ""
        consent.ask(f"{total}Remove all of this?", "Nothing was removed. To purge without being asked, use --yes")


def _report(arguments: argparse.Namespace, result: PurgePlan | PurgeCancelled, *lines: str) -> None:
    show(result, arguments.output, lambda _: lines)
