"""Services, DNS and probes, with stock kube-proxy."""

import base64

import pytest

from contrib.lab.kuryr_lab.api import ApiError
from tests.support.other_labs import replaced
from tests.support.pools import BRISK
from tests.support.waiting import eventually
from tests.support.workloads import HTTP_PORT

PROBE = {"httpGet": {"port": HTTP_PORT}, "periodSeconds": 1}
PROBED = {"readinessProbe": PROBE, "livenessProbe": PROBE | {"failureThreshold": 10}}
GRACEFUL = {**PROBED, "lifecycle": {"preStop": {"sleep": {"seconds": 3}}}}  # kube-proxy needs a moment to let go
WEBHOOK = """
import http.server, json, os, ssl
class Refuse(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        review["response"] = {"uid": review["request"]["uid"], "allowed": False, "status": {"message": "from a pod"}}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())
open("/tmp/pem", "w").write(os.environ["PEM"])
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("/tmp/pem")
server = http.server.HTTPServer(("", 8080), Refuse)
server.socket = tls.wrap_socket(server.socket, server_side=True)
server.serve_forever()
"""


def node_address(lab, node):
    return lab.kube.get(f"/api/v1/nodes/{node}")["status"]["addresses"][0]["address"]


def assert_services_work(lab, namespace):
    here, there = (namespace.pod(name, node, container=PROBED) for name, node in (("a", "node1"), ("b", "node2")))
    for name in "ab":
        namespace.service(name)
    assert eventually(lambda: here.fetch("b", 80)) == "b"
    assert eventually(lambda: here.fetch(f"a.{namespace.name}", 80)) == "a"  # plain "a" is its own host name
    beside = namespace.pod("c", "node2")
    assert eventually(lambda: beside.seen_by("b", 80)) == beside.ip
    assert here.seen_by("b", 80) == here.ip
    # busybox speaks too little TLS, but the API server's complaint shows that it was reached.
    answer = there.run("timeout", "5", "wget", "-O-", "http://kubernetes.default:443/", check=False)
    assert "400 Bad Request" in answer.stderr


@pytest.mark.every_backend
def test_a_pod_reaches_a_service_on_its_node_on_another_and_in_itself(lab, namespace):
    lab.configure(BRISK)
    assert_services_work(lab, namespace)


@pytest.mark.long
def test_services_work_with_kube_proxy_in_iptables_mode(lab, make_namespace):
    with replaced(lab, "--proxy-mode=iptables"):
        assert_services_work(lab, make_namespace())


def test_a_two_tier_application_fails_no_request_through_a_rolling_update(lab, namespace):
    lab.configure(BRISK)
    proxy = (
        "mkdir /tmp/cgi-bin; echo up >/tmp/index.html; "
        "printf '#!/bin/sh\\nb=$(wget -qO- http://back/ 2>&1); echo; echo $b\\n' >/tmp/cgi-bin/b; "
        f"chmod +x /tmp/cgi-bin/b; trap exit TERM; httpd -p {HTTP_PORT} -h /tmp; sleep 2147483647 & wait"
    )
    back = namespace.deployment("back", container=GRACEFUL, terminationGracePeriodSeconds=5)
    front_container = {**GRACEFUL, "command": ["sh", "-c", proxy]}
    front = namespace.deployment("front", container=front_container, terminationGracePeriodSeconds=5)
    namespace.service("back")
    node_port = namespace.service("front", type="NodePort")["spec"]["ports"][0]["nodePort"]
    front.scale(2, wait=False)
    old = {pod.name for pod in back.scale(2) + front.wait_for(2)}
    urls = [f"http://{node_address(lab, node)}:{node_port}/cgi-bin/b" for node in ("node1", "node2")]

    def answers():
        results = [lab.control.run("curl", "-sS", "-m", "15", url, check=False) for url in urls]
        return [(result.stdout + result.stderr).strip() for result in results]

    # Each node's kube-proxy learns of each Service in its own time.
    for pod in namespace.pods(app="front"):
        eventually(lambda pod=pod: pod.fetch("back", 80))
    eventually(lambda: all(answer.startswith("back-") for answer in answers()))
    for tier in (back, front):
        lab.kube.patch(tier.path, {"spec": {"template": {"metadata": {"annotations": {"release": "2"}}}}})
    seen = []

    def replaced():
        seen.extend(answers())
        return old.isdisjoint(pod.name for pod in namespace.pods())

    eventually(replaced, interval=0.02)
    assert [answer for answer in seen if not answer.startswith("back-")] == []
    assert set(seen) & old
    assert set(seen) - old


def test_the_api_server_reaches_a_webhook_in_a_pod(lab, namespace, tmp_path):
    lab.configure(BRISK)
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    subject = ["-subj", "/CN=hook", "-addext", f"subjectAltName=DNS:hook.{namespace.name}.svc"]
    files = ["-keyout", key, "-out", certificate]
    lab.control.run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files)
    # busybox serves no TLS, so the pod borrows its node's Python.
    folders = {name: f"/{name}" for name in ("usr", "lib", "lib64")}
    container = {
        "command": ["/usr/bin/python3", "-c", WEBHOOK],
        "env": [{"name": "PEM", "value": key.read_text() + certificate.read_text()}],
        "volumeMounts": [{"name": name, "mountPath": path, "readOnly": True} for name, path in folders.items()],
    }
    volumes = [{"name": name, "hostPath": {"path": path}} for name, path in folders.items()]
    namespace.pod("hook", "node2", container=container, volumes=volumes)
    namespace.service("hook")
    hook = {
        "name": "hook.example.org",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "objectSelector": {"matchLabels": {"judged": namespace.name}},
        "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]}],
        "clientConfig": {
            "service": {"namespace": namespace.name, "name": "hook", "port": 80},
            "caBundle": base64.b64encode(certificate.read_bytes()).decode(),
        },
    }
    hooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
    lab.kube.post(hooks, {"metadata": {"name": namespace.name}, "webhooks": [hook]})

    def refusal():
        metadata = {"generateName": "judged-", "labels": {"judged": namespace.name}}
        try:
            lab.kube.post(f"{namespace.path}/configmaps", {"metadata": metadata})
        except ApiError as error:
            return str(error)
        return ""

    try:
        eventually(lambda: "from a pod" in refusal(), interval=0.3)
    finally:
        lab.kube.delete(f"{hooks}/{namespace.name}")
