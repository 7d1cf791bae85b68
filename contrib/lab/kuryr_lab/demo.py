"""`lab demo`: the product at work, from a fresh machine."""

import json
import shlex
import time
from typing import Any

from . import cloud, control_plane, image, shell, stack
from .hosts import CONTROL
from .pods import SERVER
from .state import State
from .tasks import wait_for

_LABELS = {"app": "web"}
_DEPLOYMENT = {
    "apiVersion": "apps/v1",
    "kind": "Deployment",
    "metadata": {"name": "web"},
    "spec": {
        "replicas": 0,
        "selector": {"matchLabels": _LABELS},
        "template": {
            "metadata": {"labels": _LABELS},
            "spec": {
                "containers": [{"name": "web", "image": image.NAME, "command": ["sh", "-c", SERVER]}],
                "topologySpreadConstraints": [
                    {
                        "maxSkew": 1,
                        "topologyKey": "kubernetes.io/hostname",
                        "whenUnsatisfiable": "DoNotSchedule",
                        "labelSelector": {"matchLabels": _LABELS},
                    }
                ],
            },
        },
    },
}
_POLICY = {
    "apiVersion": "networking.k8s.io/v1",
    "kind": "NetworkPolicy",
    "metadata": {"name": "web-only"},
    "spec": {
        "podSelector": {"matchLabels": _LABELS},
        "ingress": [{"from": [{"podSelector": {"matchLabels": _LABELS}}]}],
    },
}


def run_demo() -> None:
    with stack.running(State.of(nodes=2)):
        _heading("A Deployment and its Service")
        _show("kubectl", "apply", "--filename=-", stdin=json.dumps(_DEPLOYMENT))
        _show("kubectl", "expose", "deployment", "web", "--port=80", "--target-port=8080")

        _heading("A node's first pod waits for Neutron, while its pool fills")
        _scale(2)
        _show("kuryr-pool", "pools", "list")

        _heading("Later pods take ports that are already plugged and ACTIVE")
        pods = _scale(8)
        _show_ports(pods)

        _heading("Pods reach each other across nodes")
        first = pods[0]
        other = next(pod for pod in pods if pod["spec"]["nodeName"] != first["spec"]["nodeName"])
        _show("kubectl", "exec", first["metadata"]["name"], "--", "ping", "-c", "3", other["status"]["podIP"])

        _heading("The ports of deleted pods go back to their pools")
        client = _scale(2)[0]["metadata"]["name"]
        _show("kuryr-pool", "pools", "list")

        _heading("A pod calls the Service by name")
        _show("kubectl", "exec", client, "--", "wget", "-q", "-O", "-", "http://web")

        _heading("The backend names its client's own address")
        _show("kubectl", "run", "client", f"--image={image.NAME}")
        _show("kubectl", "wait", "--for=condition=Ready", "pod/client")
        _show("kubectl", "get", "pod", "client", "--output=wide")
        _show("kubectl", "exec", "client", "--", "wget", "-q", "-O", "-", "http://web/cgi-bin/client")

        _heading("A NetworkPolicy lets only the web pods call the web pods")
        _show("kubectl", "apply", "--filename=-", stdin=json.dumps(_POLICY))
        call = ("kubectl", "exec", "client", "--", "timeout", "2", "wget", "-q", "-O", "-", "http://web")
        wait_for("the policy to hold", lambda: CONTROL.run(*call, check=False).returncode)
        _show("kubectl", "exec", client, "--", "wget", "-q", "-O", "-", "http://web")
        _show(*call, check=False)

        _heading("reach says why the client is cut off, and what would let it in")
        _show("kuryr-pool", "reach", "default/client", "svc/default/web:80", check=False)


def _heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def _show(*words: str, stdin: str = "", check: bool = True) -> None:
    print(f"$ {shlex.join(words)}", flush=True)
    done = CONTROL.run(*words, stdin=stdin, env=shell.control_variables(State.load()), timeout=60, check=check)
    print(done.stdout, end=f"(exit status {done.returncode})\n" if done.returncode else "", flush=True)


def _pods() -> list[Any]:
    return list(control_plane.kubernetes_api().get("/api/v1/namespaces/default/pods")["items"])


def _scale(replicas: int) -> list[Any]:
    started = time.monotonic()
    _show("kubectl", "scale", "deployment", "web", f"--replicas={replicas}")
    wait_for(f"{replicas} pods", lambda: [pod["status"]["phase"] for pod in _pods()] == ["Running"] * replicas)
    print(f"{replicas} pods are running after {time.monotonic() - started:.1f} s", flush=True)
    return _pods()


def _show_ports(pods: list[Any]) -> None:
    ports = cloud.neutron_api().get("/ports")["ports"]
    by_address = {fixed["ip_address"]: port for port in ports for fixed in port["fixed_ips"]}
    print(f"{'POD':24}{'NODE':8}{'ADDRESS':15}{'NEUTRON PORT':38}STATUS")
    for pod in pods:
        name, node, address = pod["metadata"]["name"], pod["spec"]["nodeName"], pod["status"]["podIP"]
        port = by_address[address]
        print(f"{name:24}{node:8}{address:15}{port['id']:38}{port['status']}")
