"""What goes into a bug report. A part that cannot be had is named, and holds up no other."""

import argparse
import contextlib
import io
import json
import platform
import re
import tarfile
import time
from collections.abc import Iterator, Sequence
from types import TracebackType
from typing import BinaryIO

import msgspec

from kuryr_pool import __version__
from kuryr_pool.cli import doctor
from kuryr_pool.cli.errors import CommandError, UnreachableError, UsageError
from kuryr_pool.cli.output import Progress
from kuryr_pool.cli.session import Session
from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeError
from kuryr_pool.management.protocol import some_of
from kuryr_pool.management.results import AuditReport, ClusterStatus, DoctorReport, Files
from kuryr_pool.model.reading import Json

_OUR_PODS = {"labelSelector": "app.kubernetes.io/name=kuryr-pool"}
_EVENTS = ("source=kuryr-controller", "reason=FailedCreatePodSandBox", "reason=FailedKillPod", "reason=NetworkNotReady")
_LOG_END = {"tailLines": "5000", "limitBytes": str(4 << 20)}
_LEADER_ANSWERS_WITHIN = 10.0


class Archive:
    def __init__(self, file: BinaryIO, folder: str) -> None:
        self._tar = tarfile.open(fileobj=file, mode="w:gz")  # noqa: SIM115
        self._folder = folder
        self.parts: list[str] = []
        self.missing: list[str] = []

    def __enter__(self) -> "Archive":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.add(["missing.txt"], "".join(f"{what}\n" for what in self.missing))
        self._tar.close()

    def add(self, path: Sequence[str], content: object) -> None:
        """A node chooses its files' names, so none can lead out of the folder."""
        name = "/".join(re.sub(r"^\.|[^\w.-]", "_", step) for step in path)
        text = content if isinstance(content, str) else json.dumps(msgspec.to_builtins(content), indent=1)
        data = text.encode(errors="replace")
        entry = tarfile.TarInfo(f"{self._folder}/{name}")
        entry.size, entry.mtime = len(data), int(time.time())
        self._tar.addfile(entry, io.BytesIO(data))
        self.parts.append(name)

    @contextlib.contextmanager
    def trying(self, what: str) -> Iterator[None]:
        try:
            yield
        except (CommandError, ConfigError, KubeError) as error:
            self.missing.append(f"{what}: {error}")


def collect(session: Session, archive: Archive, nodes: Sequence[str]) -> None:
    archive.add(["command.txt"], f"kuryr-pool {__version__}\npython {platform.python_version()}\n")
    status = None
    with archive.trying("all that the controller knows, and each node's links and rules"):
        status = session.call("status", ClusterStatus, patience=_LEADER_ANSWERS_WITHIN)
        archive.add(["status.json"], status)
    if status and (unknown := sorted(set(nodes) - {node.node for node in status.nodes})):
        raise UsageError(f"There is no node {some_of(unknown)}")
    with archive.trying("doctor"):
        report = (
            session.call("doctor", DoctorReport) if status else _doctor_without_leader(session, archive.missing[-1])
        )
        archive.add(["doctor.txt"], "".join(f"{line}\n" for line in doctor.render(report)))
    if status:
        _of_controller(session, archive)
        _of_nodes(session, archive, nodes or [node.node for node in status.nodes if node.daemon_answered])
    _of_kubernetes(session, archive)
    with archive.trying("the logs of kuryr-pool's pods"):
        _pods_logs(session, archive, nodes)


def _doctor_without_leader(session: Session, cause: str) -> DoctorReport:
    from kuryr_pool.cli.preflight import examine

    no_flags = argparse.Namespace(**dict.fromkeys(doctor.PREFLIGHT_OPTIONS))
    return examine(no_flags, session, UnreachableError(cause.partition(": ")[2]))


def _of_controller(session: Session, archive: Archive) -> None:
    with archive.trying("the controller's options and log"):
        for name, content in session.call("report.controller", Files).files.items():
            archive.add(["controller", name], content)
    with archive.trying("audit"):
        archive.add(["audit.json"], session.call("audit", AuditReport))


def _of_nodes(session: Session, archive: Archive, nodes: Sequence[str]) -> None:
    with contextlib.closing(Progress()) as progress:
        for done, node in enumerate(nodes):
            progress.show(f"Asking node {done + 1} of {len(nodes)}")
            with archive.trying(f"node {node}"):
                for name, content in session.call("report.node", Files, {"node": node}).files.items():
                    archive.add(["nodes", node, name], content)


def _of_kubernetes(session: Session, archive: Archive) -> None:
    with archive.trying("Kubernetes' version"):
        archive.add(["kubernetes", "version.json"], session.kube.request("GET", "/version"))
    for path in (paths.INVENTORIES, paths.ADDRESS_SETS, paths.PORT_CLAIMS, paths.NODES, paths.NETWORK_POLICIES):
        with archive.trying(name := path.rpartition("/")[2]):
            archive.add(["kubernetes", f"{name}.json"], list(map(_without_secrets, session.kube.items(path))))
    with archive.trying("Events"):
        events = (one for selector in _EVENTS for one in session.kube.items(paths.EVENTS, {"fieldSelector": selector}))
        archive.add(["kubernetes", "events.json"], list(map(_without_secrets, events)))


def _pods_logs(session: Session, archive: Archive, nodes: Sequence[str]) -> None:
    """Only these tell why a part keeps exiting."""
    for pod in session.kube.items(paths.PODS, _OUR_PODS):
        namespace, name, labels = (pod["metadata"][key] for key in ("namespace", "name", "labels"))
        if nodes and labels.get("app.kubernetes.io/component") == "daemon" and pod["spec"].get("nodeName") not in nodes:
            continue
        restarted = any(one["restartCount"] for one in pod["status"].get("containerStatuses", ()))
        for suffix, query in {"": {}, **({".previous": {"previous": "true"}} if restarted else {})}.items():
            with archive.trying(f"the log of {name}{suffix}"):
                log = session.kube.text(f"{paths.pod(namespace, name)}/log", _LOG_END | query)
                archive.add(["pods", f"{name}{suffix}.log"], log)


def _without_secrets(document: Json) -> Json:
    """Annotations may hold a copy of the whole object, or anything of their owner's."""
    metadata = {
        key: value for key, value in document["metadata"].items() if key not in ("annotations", "managedFields")
    }
    spec = {key: value for key, value in document.get("spec", {}).items() if key != "signingKey"}
    return document | {"metadata": metadata} | ({"spec": spec} if "spec" in document else {})
