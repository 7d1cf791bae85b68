"""The doctor's checks without a controller: before one is installed, or when none leads."""

import argparse
import contextlib
import dataclasses
from collections.abc import Iterator

from kuryr_pool.cli.errors import UnreachableError, UsageError
from kuryr_pool.cli.session import Session
from kuryr_pool.config.controller import NeutronDefaults
from kuryr_pool.config.declaring import ConfigError, is_id, resource
from kuryr_pool.config.settings import Settings
from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeError
from kuryr_pool.management.doctor import needs
from kuryr_pool.management.doctor.cloud import CloudChecks, without_cloud
from kuryr_pool.management.doctor.cluster import check_without_leader
from kuryr_pool.management.doctor.failures import failure
from kuryr_pool.management.doctor.nodes import check_nodes
from kuryr_pool.management.results import ERROR, NOTE, OK, UNCHECKED, WARNING, Diagnosis, DoctorReport
from kuryr_pool.model.cluster import Node
from kuryr_pool.model.port import NESTED
from kuryr_pool.model.trouble import NotYetError, TroubleError
from kuryr_pool.neutron.cloud import Cloud
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.startup import changes, checks

_WHAT_TO_GIVE = "give --config-file, or --os-cloud alone or with both --subnet and --security-group"


def examine(arguments: argparse.Namespace, session: Session, unreachable: UnreachableError | None) -> DoctorReport:
    """`unreachable` is why no controller answered, if one was asked."""
    return DoctorReport(tuple(_findings(arguments, session, unreachable)))


def _findings(
    arguments: argparse.Namespace, session: Session, unreachable: UnreachableError | None
) -> Iterator[Diagnosis]:
    described = session.config_file or (arguments.subnets and arguments.groups)
    only_login = (arguments.os_cloud or arguments.clouds_file) and not (arguments.subnets or arguments.groups)
    if not (described or only_login or unreachable):
        raise UsageError(f"To check a cloud before installing, {_WHAT_TO_GIVE}")
    nodes, installed = None, False
    try:
        nodes = sorted(map(Node.from_json, session.kube.items(paths.NODES)), key=lambda node: node.name)
        installed = _is_installed(session)
    except (UnreachableError, KubeError) as error:
        fix = "give a working --kubeconfig, to check each node"
        yield Diagnosis("cluster", WARNING if isinstance(error, KubeError) else UNCHECKED, f"Not reached: {error}", fix)
    if unreachable and installed:
        fix = "see its log (kubectl -n kube-system logs deploy/kuryr-controller); it names a wrong option and stops"
        yield Diagnosis("controller", ERROR, str(unreachable), fix)
        yield from check_without_leader(session.settings, session.kube, nodes or ())
    elif unreachable and not described:
        yield Diagnosis("controller", ERROR, str(unreachable), f"to check a cloud before installing, {_WHAT_TO_GIVE}")
    elif unreachable:
        yield Diagnosis("controller", NOTE, f"The checks are made from here. {unreachable}")
    if described or only_login:
        if nodes:
            yield from check_nodes(session.kube)
        try:
            yield from (_cloud_findings if described else _unprepared_findings)(arguments, session, nodes)
        except ConfigError as error:
            yield Diagnosis("configuration", ERROR, str(error), "correct that; the controller would not start")
        except TroubleError as error:
            yield failure("credentials" if isinstance(error, NeutronError) else "subnets", error)


def _is_installed(session: Session) -> bool:
    """Helm removes this kind when it uninstalls, and keeps the inventories."""
    return session.kube.find(paths.CONTROLLER_REQUESTS) is not None


def _cloud_findings(arguments: argparse.Namespace, session: Session, nodes: list[Node] | None) -> Iterator[Diagnosis]:
    cloud = session.cloud("", arguments.os_cloud, arguments.clouds_file)
    settings = _with_flags(session.settings, arguments, cloud)
    checks.check_options(settings)
    settings = checks.resolve_names(settings, cloud)
    for warning in session.config_warnings:
        yield Diagnosis("configuration", WARNING, warning, "see docs/configuration.md")
    try:
        if nodes is None:
            with contextlib.suppress(NeutronError):  # the cloud's checks report it
                checks.check_cloud(settings, cloud)
        else:
            checks.check_surroundings(settings, session.kube, cloud)
            if session.config_file:
                changes.refuse_what_cuts_pods(settings, session.kube, cloud)
        yield Diagnosis("configuration", OK, "The options are valid")
    except NotYetError as error:
        yield Diagnosis("configuration", UNCHECKED, f"Whether it would cut pods off: {error}")
    except ConfigError as error:
        yield Diagnosis("configuration", ERROR, str(error), "correct that; the controller would not start")
    count = arguments.nodes or len(nodes or ()) or 1
    try:
        aliases = cloud.catalogue.extensions()
    except NeutronError as error:
        yield from without_cloud(error)
        return
    yield from CloudChecks(settings, cloud, nodes or (), needs.of_new_nodes(settings, count)).run(aliases)


def _unprepared_findings(
    arguments: argparse.Namespace, session: Session, nodes: list[Node] | None
) -> Iterator[Diagnosis]:
    cloud, settings = session.cloud("", arguments.os_cloud, arguments.clouds_file), Settings()
    aliases = cloud.catalogue.extensions()
    if arguments.node_subnets or any(node.server or node.pod_vif == NESTED for node in nodes or ()):
        nested = dataclasses.replace(settings.pod_vif_nested, worker_nodes_subnets=("not looked at",))
        names = dataclasses.replace(settings.kubernetes, pod_vif_driver=NESTED, vif_pool_driver="")
        settings = dataclasses.replace(settings, kubernetes=names, pod_vif_nested=nested)
    yield from CloudChecks(settings, cloud, (), needs.of_new_nodes(settings, 0)).run_without_network(aliases)


def _resources(words: list[str] | None) -> tuple[str, ...]:
    """Spaces divide ids, but not a name."""
    found: list[str] = []
    for word in map(resource, words or ()):
        found += word.split() if all(map(is_id, word.split())) else [word]
    return tuple(found)


def _with_flags(settings: Settings, arguments: argparse.Namespace, cloud: Cloud) -> Settings:
    defaults = settings.neutron_defaults
    subnets = _resources(arguments.subnets) or defaults.subnets
    project = resource(arguments.project or defaults.project)
    if arguments.subnets and not project:
        alone = checks.resolve_names(Settings(neutron_defaults=NeutronDefaults(pod_subnets=subnets)), cloud)
        subnet = cloud.subnets.get(alone.neutron_defaults.subnets)[0]
        project = cloud.subnets.project_of(subnet.id)
    groups = _resources(arguments.groups) or defaults.pod_security_groups
    changes = {"neutron_defaults": {"project": project, "pod_security_groups": groups}}
    if arguments.subnets:
        changes["neutron_defaults"]["pod_subnets"] = subnets
    if arguments.node_subnets:
        changes["kubernetes"] = {"pod_vif_driver": NESTED, "vif_pool_driver": ""}
        changes["pod_vif_nested"] = {"worker_nodes_subnets": _resources(arguments.node_subnets)}
    sections = {name: dataclasses.replace(getattr(settings, name), **options) for name, options in changes.items()}
    return dataclasses.replace(settings, **sections)
