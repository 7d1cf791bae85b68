"""Look, make what is missing, print the options, and check the result as the doctor would."""

import argparse
import dataclasses
from collections.abc import Iterable, Iterator, Sequence

from kuryr_pool.cli.consent import DRY_RUN
from kuryr_pool.cli.errors import FAILED, OK, CommandError, UnreachableError, UsageError
from kuryr_pool.cli.output import JSON, YAML, complain, say, show
from kuryr_pool.cli.prepare.cluster import Cluster, read_cluster
from kuryr_pool.cli.prepare.machines import find_machines
from kuryr_pool.cli.prepare.naming import find, find_project
from kuryr_pool.cli.prepare.plan import Plan, Wish
from kuryr_pool.cli.session import Session
from kuryr_pool.config.settings import Settings
from kuryr_pool.management.doctor import needs
from kuryr_pool.management.doctor.cloud import CloudChecks
from kuryr_pool.management.results import ERROR, WARNING, Diagnosis
from kuryr_pool.model.addresses import IpRange, listed
from kuryr_pool.model.reading import Json
from kuryr_pool.neutron.cloud import Cloud

Config = dict[str, Json]  # the sections of kuryr.conf


def prepare(arguments: argparse.Namespace, session: Session) -> int:
    cluster = _cluster(arguments, session)
    ranges = _ranges(arguments.cidr, cluster)
    cloud = session.cloud("", arguments.os_cloud, arguments.clouds_file)
    project, aliases = find_project(cloud, arguments.project), cloud.catalogue.extensions()
    given = cloud.ports.by_id([find(cloud, project, "port", word) for word in arguments.trunk])
    machines = find_machines(cloud, project, cluster.nodes, list(given.values()))
    config = machines.options
    if "router" not in aliases:
        raise CommandError("Neutron lacks the extension router, needed for the pods' way out: ask the cloud's operator")
    if _has_errors(_checks(config, cloud, cluster).run_without_network(aliases)):
        raise CommandError("Nothing was made")

    router = arguments.router and find(cloud, project, "router", arguments.router)
    external = arguments.external_network and find(cloud, project, "network", arguments.external_network)
    plan = Plan(cloud, Wish(project, arguments.name, ranges, router, external), cluster, machines)
    config = {"neutron_defaults": plan.carry_out(arguments.dry_run), **config}
    if cluster.api_root:
        config["kubernetes"] = config.get("kubernetes", {}) | {"api_root": cluster.api_root}
    if arguments.format == "conf":
        say(*_as_conf(config))
    else:
        values = ({"cloud": {"name": arguments.os_cloud}} if arguments.os_cloud else {}) | {"config": config}
        show(values, JSON if arguments.output == JSON else YAML, lambda _: ())
    if arguments.dry_run:
        complain(DRY_RUN)
        return OK
    return FAILED if _has_errors(_checks(config, cloud, cluster).run(aliases)) else OK


def _cluster(arguments: argparse.Namespace, session: Session) -> Cluster:
    if arguments.no_cluster:
        return Cluster()
    try:
        cluster = read_cluster(session.kube, arguments.selector)
    except UnreachableError as error:
        raise UsageError(f"Cannot look for the nodes, as {error}. If there is none yet, give --no-cluster") from None
    if not cluster.nodes:
        raise CommandError(
            f"No node has the labels {arguments.selector!r:.80}"
            if arguments.selector
            else "The cluster has no node to tell VMs from bare metal: wait for one, or give --no-cluster"
        )
    return cluster


def _ranges(given: Sequence[IpRange], cluster: Cluster) -> Sequence[IpRange]:
    if not (given or cluster.pod_ranges):
        raise UsageError("Give the pods' range with --cidr: no kubeadm has stored one")
    for cidr in given if cluster.pod_ranges else ():
        if not any(cidr.overlaps(one) and cidr.prefixlen >= one.prefixlen for one in cluster.pod_ranges):
            complain(
                f"Warning: kube-proxy takes only {listed(cluster.pod_ranges)} for pods, and not {cidr}. Change its "
                "clusterCIDR, or leave --cidr out"
            )
    return given or cluster.pod_ranges


def _checks(config: Config, cloud: Cloud, cluster: Cluster) -> CloudChecks:
    """For the controller that would run with just these options."""
    settings = Settings()
    for section, options in config.items():
        frozen = {name: tuple(value) if isinstance(value, list) else value for name, value in options.items()}
        changed = {section: dataclasses.replace(getattr(settings, section), **frozen)}
        settings = dataclasses.replace(settings, **changed)
    to_fill = 0 if cluster.installed else len(cluster.nodes) or 1
    return CloudChecks(settings, cloud, cluster.nodes, needs.of_new_nodes(settings, to_fill))


def _has_errors(findings: Iterable[Diagnosis]) -> bool:
    """Say what is wrong."""
    wrong = [one for one in findings if one.level in (ERROR, WARNING)]
    for one in wrong:
        complain(f"{one.level.capitalize()}: {one.message}. Fix: {one.fix}")
    return any(one.level == ERROR for one in wrong)


def _as_conf(config: Config) -> Iterator[str]:
    for section, options in config.items():
        yield f"[{section}]"
        for name, value in options.items():
            words = [f"{key}:{one}" for key, one in value.items()] if isinstance(value, dict) else value
            yield f"{name} = {words if isinstance(words, str) else ','.join(words)}"
