"""Save etcd, and put it back as an operator would after a disaster."""

from . import catalogue, control_plane
from .hosts import CONTROL
from .services import start_all
from .state import State
from .tasks import LabError, together

_SNAPSHOT = "/var/lib/etcd-snapshot.db"
# Their watches would wait at a version from the future. The product must do without a restart.
_WATCHERS = ("kube-scheduler", "kube-controller-manager", "coredns", "kubelet", "kube-proxy")


def save() -> None:
    CONTROL.run("etcdctl", "snapshot", "save", _SNAPSHOT)


def restore(state: State) -> None:
    if CONTROL.run("test", "-f", _SNAPSHOT, check=False).returncode:
        raise LabError("there is no snapshot; take one with `lab snapshot`")
    etcd, apiserver = control_plane.etcd(), control_plane.apiserver()
    watchers = [service for service in catalogue.all_services(state) if service.name in _WATCHERS]
    together(*(service.kill for service in (*watchers, apiserver, etcd)))
    CONTROL.run("rm", "-rf", control_plane.ETCD_DATA)
    CONTROL.run("etcdctl", "snapshot", "restore", _SNAPSHOT, f"--data-dir={control_plane.ETCD_DATA}")
    etcd.start()
    apiserver.start()
    start_all(watchers)
