"""A load balancer before the Kubernetes API, Keystone and Neutron, with an idle limit, a rate limit and its own CA."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from . import addresses, paths
from .files import write_json
from .hosts import CONTROL
from .services import Service, answers
from .tasks import run

KUBERNETES, KEYSTONE, NEUTRON = "kubernetes", "keystone", "neutron"
AUTHORITY = paths.ETC / "haproxy-ca.crt"
KUBECONFIG = paths.ETC / "haproxy.kubeconfig"
_CONFIG, _PEM = paths.ETC / "haproxy.cfg", paths.ETC / "haproxy.pem"
_HEALTH = "127.0.0.1:8404"
_PORTS = {KUBERNETES: 16443, KEYSTONE: 15000, NEUTRON: 19696}
_SERVERS = {
    KUBERNETES: f"{addresses.CONTROL}:6443 ssl ca-file {paths.CERTIFICATE}",
    KEYSTONE: f"{addresses.CONTROL}:5000",
    NEUTRON: f"{addresses.CONTROL}:9696",
}
_REQUESTS_A_SECOND = {KUBERNETES: 20, KEYSTONE: 2, NEUTRON: 8}  # from one address
_SERVICE = Service("haproxy", CONTROL, ["haproxy", "-db", "-f", _CONFIG], answers(f"http://{_HEALTH}/ready"))


@dataclass(frozen=True)
class Exchange:
    api: str
    client: str
    status: int
    ending: str  # haproxy's termination state, which is -- if all went well
    method: str
    url: str
    agent: str


def url(api: str) -> str:
    return f"https://{addresses.CONTROL}:{_PORTS[api]}"


def options() -> dict[str, str]:
    """For `lab set`."""
    return {
        "kubernetes.api_root": url(KUBERNETES),
        "kubernetes.ssl_ca_crt_file": str(AUTHORITY),
        "neutron.auth_url": f"{url(KEYSTONE)}/v3",
        "neutron.endpoint_override": url(NEUTRON),
        "neutron.cafile": str(AUTHORITY),
    }


@contextmanager
def running(idle_seconds: int = 20, cloud_idle_seconds: int = 20) -> Iterator[None]:
    _make_certificates()
    idle = {KUBERNETES: idle_seconds, KEYSTONE: cloud_idle_seconds, NEUTRON: cloud_idle_seconds}
    _CONFIG.write_text(_COMMON + "".join(_section(api, seconds) for api, seconds in idle.items()))
    kubeconfig = {
        "clusters": [{"name": "lab", "cluster": {"server": url(KUBERNETES), "certificate-authority": AUTHORITY}}],
        "users": [{"name": "admin", "user": {"tokenFile": paths.ADMIN_TOKEN}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
        "current-context": "lab",
    }
    write_json(KUBECONFIG, kubeconfig)
    _SERVICE.log.unlink(missing_ok=True)
    _SERVICE.start()
    try:
        yield
    finally:
        _SERVICE.stop()


def exchanges() -> list[Exchange]:
    """Those that have ended, in that order."""
    rows = (line.split(" ", 6) for line in _SERVICE.read_log().split("\n")[:-1])
    whole = (row for row in rows if len(row) == 7 and row[0] in _PORTS)
    return [Exchange(api, client, int(status), *rest) for api, client, status, *rest in whole]


_COMMON = f"""
global
    log stdout format raw daemon
    maxconn 500
    nbthread 1

defaults
    mode http
    timeout connect 5s

frontend health
    bind {_HEALTH}
    timeout client 5s
    monitor-uri /ready
"""


def _section(api: str, idle_seconds: int) -> str:
    """Each address's first request is turned away too, so that every client meets the limit, however slow it is."""
    wait = "http-request return status 429 hdr Retry-After 1"
    return f"""
listen {api}
    bind {addresses.CONTROL}:{_PORTS[api]} ssl crt {_PEM}
    timeout client {idle_seconds}s
    timeout server {idle_seconds}s
    log global
    log-format "%f %ci %ST %ts %HM %HU %[capture.req.hdr(0)]"
    http-request capture req.fhdr(User-Agent) len 40
    stick-table type ip size 100 expire 1h store http_req_cnt,gpc0,gpc0_rate(1s)
    http-request track-sc0 src
    {wait} if {{ sc_http_req_cnt(0) eq 1 }}
    {wait} if {{ sc_gpc0_rate(0) ge {_REQUESTS_A_SECOND[api]} }}
    http-request sc-inc-gpc0(0)
    http-request set-header X-Forwarded-Proto https
    server {api} {_SERVERS[api]}
"""


def _make_certificates() -> None:
    ca_key, key, certificate = (paths.ETC / f"haproxy{end}" for end in ("-ca.key", ".key", ".crt"))
    request = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    signer = ["-subj", "/CN=kuryr-lab private CA", "-addext", "keyUsage=keyCertSign"]
    run([*request, *signer, "-keyout", ca_key, "-out", AUTHORITY])
    server = ["-subj", "/CN=haproxy", "-addext", f"subjectAltName=IP:{addresses.CONTROL}"]
    signed = ["-CA", str(AUTHORITY), "-CAkey", str(ca_key), "-addext", "basicConstraints=CA:FALSE"]
    run([*request, *server, *signed, "-keyout", key, "-out", certificate])
    _PEM.write_text(certificate.read_text() + key.read_text())
