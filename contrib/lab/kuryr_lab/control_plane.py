"""Kubernetes' control plane and the cluster's DNS, all on the control host."""

import secrets
from typing import Any

from . import addresses, paths
from .api import Api
from .files import write_json
from .hosts import CONTROL
from .services import LESS_COLLECTING, Service, answers
from .tasks import run, wait_for

_KEY = paths.ETC / "cluster.key"
_USERS = paths.ETC / "users.csv"
_AUDIT_POLICY = paths.ETC / "audit-policy.json"
_COREFILE = paths.ETC / "Corefile"
ETCD_DATA = "/var/lib/etcd"
_ETCD_URL = "http://127.0.0.1:2379"
_DNS_HEALTH = "127.0.0.1:8181"


def kubernetes_api() -> Api:
    return Api(addresses.KUBERNETES_URL, {"Authorization": f"Bearer {paths.ADMIN_TOKEN.read_text()}"})


def prepare() -> None:
    _make_certificate()
    token = secrets.token_hex(16)
    paths.ADMIN_TOKEN.write_text(token)
    _USERS.write_text(f"{token},admin,admin,system:masters\n")
    cluster = {"server": addresses.KUBERNETES_URL, "certificate-authority": paths.CERTIFICATE}
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
        "current-context": "lab",
    }
    write_json(paths.KUBECONFIG, kubeconfig)
    paths.KUBECONFIG.chmod(0o600)

    product = [f"system:serviceaccount:kube-system:{name}" for name in ("kuryr-controller", "kuryr-cni")]
    audit_policy = {
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [{"level": "Metadata", "users": product}],
    }
    write_json(_AUDIT_POLICY, audit_policy)
    _COREFILE.write_text(
        f""". {{
    bind {addresses.CONTROL} {addresses.CONTROL6}
    errors
    ready {_DNS_HEALTH}
    kubernetes cluster.local in-addr.arpa ip6.arpa {{
        kubeconfig {paths.KUBECONFIG} lab
        pods insecure
    }}
}}
"""
    )


def etcd() -> Service:
    command = ["etcd", f"--data-dir={ETCD_DATA}"]
    return Service("etcd", CONTROL, command, answers(f"{_ETCD_URL}/health"), LESS_COLLECTING)


def apiserver() -> Service:
    command = [
        "kube-apiserver",
        f"--etcd-servers={_ETCD_URL}",
        "--watch-cache=false",  # with etcd 3.4, cached watches end in errors
        f"--advertise-address={_own_address()}",
        f"--service-cluster-ip-range={','.join(addresses.of_cluster(addresses.SERVICE_CIDR, addresses.SERVICE_CIDR6))}",
        "--allow-privileged",
        f"--tls-cert-file={paths.CERTIFICATE}",
        f"--tls-private-key-file={_KEY}",
        f"--token-auth-file={_USERS}",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={paths.CERTIFICATE}",
        f"--service-account-signing-key-file={_KEY}",
        f"--kubelet-client-certificate={paths.CERTIFICATE}",
        f"--kubelet-client-key={_KEY}",
        "--kubelet-preferred-address-types=InternalIP",
        f"--audit-policy-file={_AUDIT_POLICY}",
        f"--audit-log-path={paths.AUDIT_LOG}",
    ]
    probe = ["curl", "--silent", "--fail", "--max-time", "5", "--cacert", str(paths.CERTIFICATE)]
    return Service("kube-apiserver", CONTROL, command, [*probe, f"{addresses.KUBERNETES_URL}/readyz"], LESS_COLLECTING)


def api_clients() -> list[Service]:
    """The services that need the API server."""
    common = [
        f"--kubeconfig={paths.KUBECONFIG}",
        "--leader-elect=false",
        "--secure-port=0",
        "--kube-api-qps=200",
        "--kube-api-burst=400",
    ]
    manager = [
        f"--root-ca-file={paths.CERTIFICATE}",
        f"--service-account-private-key-file={_KEY}",
        "--flex-volume-plugin-dir=/var/lib/flex",
    ]
    return [
        Service("kube-scheduler", CONTROL, ["kube-scheduler", *common]),
        Service(
            "kube-controller-manager", CONTROL, ["kube-controller-manager", *common, *manager], env=LESS_COLLECTING
        ),
        Service("coredns", CONTROL, ["coredns", "-conf", _COREFILE], answers(f"http://{_DNS_HEALTH}/ready")),
    ]


def dns_service() -> str:
    return addresses.of_cluster(addresses.DNS_SERVICE, addresses.DNS_SERVICE6)[0]


def publish_dns() -> None:
    """CoreDNS is no pod, so that it takes no port; pods still reach it through a Service."""
    api = kubernetes_api()
    ports = [{"name": protocol.lower(), "protocol": protocol, "port": 53} for protocol in ("UDP", "TCP")]
    api.post(
        "/api/v1/namespaces/kube-system/services",
        {"metadata": {"name": "kube-dns"}, "spec": {"clusterIP": dns_service(), "ports": ports}},
    )
    api.post(
        "/apis/discovery.k8s.io/v1/namespaces/kube-system/endpointslices",
        {
            "metadata": {"name": "kube-dns", "labels": {"kubernetes.io/service-name": "kube-dns"}},
            "addressType": addresses.of_cluster("IPv4", "IPv6")[0],
            "endpoints": [{"addresses": [_own_address()], "conditions": {"ready": True}}],
            "ports": ports,
        },
    )


def label_as_control_plane(node: str) -> None:
    """The chart's controller needs such a node, and control runs no kubelet."""
    labels = {"node-role.kubernetes.io/control-plane": ""}
    kubernetes_api().patch(f"/api/v1/nodes/{node}", {"metadata": {"labels": labels}})


def wait_for_nodes(names: list[str], *, schedulable: bool) -> None:
    api = kubernetes_api()

    def is_schedulable(node: Any) -> bool:
        ready = any(c["type"] == "Ready" and c["status"] == "True" for c in node["status"]["conditions"])
        taints = node["spec"].get("taints", [])
        return ready and not any(taint["key"].startswith("node.kubernetes.io/") for taint in taints)

    def all_are_there() -> bool:
        nodes = api.get("/api/v1/nodes")["items"]
        return set(names) <= {n["metadata"]["name"] for n in nodes if not schedulable or is_schedulable(n)}

    wait_for(f"{', '.join(names)} to {'be Ready' if schedulable else 'register'}", all_are_there)
    wait_for("a service account", lambda: api.get("/api/v1/namespaces/default/serviceaccounts")["items"])


def _own_address() -> str:
    return addresses.of_cluster(addresses.CONTROL, addresses.CONTROL6)[0]


def _make_certificate() -> None:
    """One self-signed certificate is the cluster's CA, its server's certificate and its token signer."""
    own = (addresses.CONTROL, addresses.CONTROL6, addresses.API_SERVICE, addresses.API_SERVICE6)
    names = [*(f"IP:{one}" for one in own), "DNS:kubernetes"]
    names += [f"DNS:kubernetes.default{suffix}" for suffix in ("", ".svc", ".svc.cluster.local")]
    run(
        [
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "365"),
            *("-subj", "/CN=kuryr-lab", "-keyout", _KEY, "-out", paths.CERTIFICATE),
            *("-addext", "keyUsage=digitalSignature,keyEncipherment,keyCertSign"),
            *("-addext", f"subjectAltName={','.join(names)}"),
        ]
    )
