"""An API server, a Neutron stand-in and a controller of our own, on the loopback of a new network namespace."""

import secrets
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from socketserver import ThreadingMixIn
from typing import Any, NamedTuple
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from kuryr_lab import addresses, paths
from kuryr_lab.api import Api
from kuryr_lab.files import write_ini, write_json
from kuryr_lab.hosts import network_namespace
from kuryr_lab.tasks import LabError, Word, last_lines, run, wait_for

from kuryr_pool.config.daemon import CniHealthServer
from kuryr_pool.model.addresses import IpRange
from tests.support.neutron_standin import NeutronStandIn
from tests.support.neutron_standin.api import measured_latency

from .. import calls

_KUBERNETES_URL = "https://127.0.0.1:6443"
_NEUTRON_PORT = 9696
_ACCOUNT = "system:serviceaccount:kube-system:kuryr-controller"
_AUDIT_LOG = "audit.log"
OPTIONS = "options.conf"


class Kubernetes(NamedTuple):
    api: Any  # an Api, or as much of one as the fleet uses
    options: Mapping[str, object]  # that lead the controller to it
    follow_calls: Callable[[], Callable[[], Counter[str]]]  # what it returns counts the controller's calls since


@contextmanager
def private_network() -> Iterator[None]:
    """This thread, and all that it starts, can reach nothing else meanwhile."""
    holder = ["unshare", "--net", "sh", "-c", "ip link set lo up && echo && exec cat"]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        if not (process.stdout and process.stdout.readline()):
            raise LabError("cannot make a network namespace")
        with network_namespace(f"/proc/{process.pid}/ns/net"):
            yield


@contextmanager
def program(folder: Path, command: Sequence[Word]) -> Iterator[Path]:
    """Run it meanwhile, then kill it. Gives its folder in /proc."""
    log = folder / f"{Path(command[0]).name}.log"
    with log.open("a") as output:
        process = subprocess.Popen(["setpriv", "--pdeathsig=KILL", *command], stdout=output, stderr=output, cwd=folder)
    try:
        yield Path(f"/proc/{process.pid}")
    except Exception as error:
        error.add_note(f"{log.name} ends:\n{last_lines(log.read_text(), 8)}")
        raise
    finally:
        process.kill()
        process.wait()


@contextmanager
def kubernetes(folder: Path) -> Iterator[Kubernetes]:
    """With the product's CRDs, RBAC and policies, and an audit log of the controller's calls."""
    token, key, certificate = secrets.token_hex(16), folder / "key", folder / "certificate"
    subject = ("-subj", "/CN=bench", "-addext", "subjectAltName=IP:127.0.0.1")
    run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, "-keyout", key, "-out", certificate])
    (folder / "controller.token").write_text(controller_token := secrets.token_hex(16))
    (folder / "users").write_text(f"{token},admin,admin,system:masters\n{controller_token},{_ACCOUNT},controller\n")
    rules = [{"level": "Metadata", "users": [_ACCOUNT], "omitStages": ["RequestReceived"]}]
    write_json(folder / "audit-policy", {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules})
    apiserver = [
        str(paths.BIN / "kube-apiserver"),
        *("--etcd-servers=http://127.0.0.1:2379", "--watch-cache=false"),
        "--etcd-compaction-interval=0",  # it would end the fleet's watches whenever they lag
        *("--advertise-address=192.0.2.1", "--endpoint-reconciler-type=none"),
        f"--service-cluster-ip-range={addresses.SERVICE_CIDR}",
        *(f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}"),
        *("--token-auth-file=users", "--authorization-mode=RBAC"),
        "--disable-admission-plugins=ServiceAccount",  # nothing here makes the default account
        *("--service-account-issuer=bench", f"--service-account-key-file={key}"),
        f"--service-account-signing-key-file={key}",
        *("--audit-policy-file=audit-policy", f"--audit-log-path={_AUDIT_LOG}", "--audit-log-maxsize=10000"),
    ]
    kubectl = [str(paths.BIN / "kubectl"), "--kubeconfig=/dev/null", f"--cache-dir={folder}/cache"]
    kubectl += [f"--server={_KUBERNETES_URL}", f"--certificate-authority={certificate}", f"--token={token}"]
    manifests = [f"--filename={paths.CHECKOUT}/contrib/manifests/{name}.yaml" for name in ("crds", "rbac", "policies")]
    options = {
        "kubernetes.api_root": _KUBERNETES_URL,
        "kubernetes.ssl_ca_crt_file": certificate,
        "kubernetes.token_file": folder / "controller.token",
    }

    def follow_calls() -> Callable[[], Counter[str]]:
        audited = calls.follow(folder / _AUDIT_LOG)
        return lambda: calls.kubernetes_calls(audited())

    with program(folder, [paths.BIN / "etcd", "--unsafe-no-fsync"]), program(folder, apiserver):
        wait_for("the API server", lambda: not run([*kubectl, "get", "--raw=/readyz"], check=False).returncode, 60)
        run([*kubectl, "apply", *manifests])
        run([*kubectl, "wait", "--for=condition=Established", manifests[0]])
        api = Api(_KUBERNETES_URL, {"Authorization": f"Bearer {token}"}, certificate, network=nullcontext)
        yield Kubernetes(api, options, follow_calls)


class _ThreadingServer(ThreadingMixIn, WSGIServer):
    request_queue_size = 1024


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def neutron(takes_time: bool) -> Iterator[Any]:
    cloud = NeutronStandIn(latency=measured_latency if takes_time else None)
    with _served("127.0.0.1", _NEUTRON_PORT, cloud):
        yield cloud


@contextmanager
def ready_daemons(node_range: IpRange) -> Iterator[None]:
    """Answer /ready at every node's address. Only within `private_network`, whose loopback gets them."""

    def ready(_: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
        start_response("200 OK", [])
        return [b"ok"]

    run(["ip", "route", "add", "local", str(node_range), "dev", "lo"])
    with _served("", CniHealthServer().port, ready):
        yield


@contextmanager
def _served(host: str, port: int, application: WSGIApplication) -> Iterator[None]:
    with ExitStack() as cleanup:
        server = cleanup.enter_context(make_server(host, port, application, _ThreadingServer, _QuietHandler))
        thread = threading.Thread(target=server.serve_forever)
        thread.start()
        cleanup.callback(thread.join)
        cleanup.callback(server.shutdown)
        yield


def controller_command(folder: Path, cloud: Any, options: Mapping[str, object]) -> list[Word]:
    """Prepare the cloud as an operator would, and write a kuryr.conf, to which the file OPTIONS adds."""
    project, network = secrets.token_hex(16), cloud.create("network")["id"]
    place = {
        "neutron.auth_type": "none",
        "neutron.endpoint_override": f"http://127.0.0.1:{_NEUTRON_PORT}",
        "neutron_defaults.project": project,
        "neutron_defaults.pod_subnet": cloud.create("subnet", network_id=network, cidr="10.128.0.0/12")["id"],
        "neutron_defaults.pod_security_groups": cloud.create("security_group", project_id=project)["id"],
        **options,
        "pool_manager.sock_file": folder / "manage.sock",
    }
    write_ini(folder / "kuryr.conf", place)
    return [
        Path(sys.executable).with_name("kuryr-k8s-controller"),
        "--config-file=kuryr.conf",
        f"--config-file={OPTIONS}",
    ]
