"""Pods, Deployments and Services in one test's namespace."""

import uuid
from contextlib import suppress
from dataclasses import dataclass

from contrib.lab.kuryr_lab import pods
from contrib.lab.kuryr_lab.api import ApiError
from contrib.lab.kuryr_lab.pods import HTTP_PORT, SERVER
from kuryr_pool.model import cluster
from tests.support import probes
from tests.support.lab import Lab
from tests.support.waiting import eventually


def pod_spec(node=None, container=None, **spec):
    """By default a pod answers HTTP on HTTP_PORT with its name."""
    plain = pods.pod_spec(node)
    main = plain["containers"][0] | {"command": ["sh", "-c", SERVER], **(container or {})}
    return plain | {"containers": [main], **spec}


def with_capability(name):
    return {"securityContext": {"capabilities": {"add": [name]}}}


class Peer:
    """Something with a network of its own that can `run` busybox's commands."""

    def can_ping(self, address, *, wait=2):
        return self.run("ping", "-c", "1", "-W", str(wait), address, check=False).returncode == 0

    def fetch(self, host, port=HTTP_PORT, *, wait=5, path=""):
        """What an HTTP server answers, or None if it does not."""
        url = f"http://[{host}]:{port}/{path}" if ":" in host else f"http://{host}:{port}/{path}"
        result = self.run("timeout", str(wait), "wget", "-q", "-O", "-", url, check=False)
        return None if result.returncode else result.stdout.strip()

    def seen_by(self, host, port=HTTP_PORT):
        """The address from which a pod's server sees this one call."""
        return self.fetch(host, port, path="cgi-bin/client")


@dataclass(frozen=True)
class Pod(Peer):
    """A handle: every property reads the pod anew."""

    lab: Lab
    namespace: str
    name: str

    @property
    def path(self):
        return f"/api/v1/namespaces/{self.namespace}/pods/{self.name}"

    def read(self):
        return self.lab.kube.get(self.path)

    @property
    def node(self):
        return self.read()["spec"].get("nodeName")

    @property
    def ips(self):
        return tuple(map(str, cluster.Pod.from_json(self.read()).addresses))

    @property
    def ip(self):
        return self.ips[0]

    @property
    def netns(self):
        """On bare metal, the path of its sandbox."""
        return probes.namespace_of(self.ip, f"/proc/{self.lab.host(self.node).pid}/root/run/netns")

    @property
    def vifs(self):
        return cluster.Pod.from_json(self.read()).vifs

    @property
    def port(self):
        """The Neutron port of its main interface."""
        return self.lab.neutron.get(f"/ports/{self.vifs[0].port_id}")["port"]

    def events(self):
        return events(self.lab, "Pod", self.name, self.namespace)

    def wait_until_ready(self, timeout=240):
        def ready():
            assert _is_ready(self.read()), f"{self.name} is not ready: {[e['message'] for e in self.events()]}"
            return self

        return eventually(ready, timeout=timeout, interval=0.2)

    def run(self, *words, **options):
        return self.lab.control.run("kubectl", "exec", "-n", self.namespace, self.name, "--", *words, **options)

    def delete(self, *, force=False):
        """Return once the pod has left the API."""
        self.lab.kube.delete(self.path, {"gracePeriodSeconds": 0} if force else None)
        eventually(lambda: not exists(self.lab.kube, self.path))


@dataclass(frozen=True)
class Deployment:
    namespace: "Namespace"
    name: str

    @property
    def path(self):
        return f"/apis/apps/v1/namespaces/{self.namespace.name}/deployments/{self.name}"

    def scale(self, replicas, *, wait=True):
        self.namespace.lab.kube.patch(self.path, {"spec": {"replicas": replicas}})
        return self.wait_for(replicas) if wait else None

    def wait_for(self, replicas, timeout=240):
        """Return its pods once there are just so many, all ready."""

        def settled():
            ready = {pod["metadata"]["name"]: _is_ready(pod) for pod in self.namespace.read_pods(app=self.name)}
            assert list(ready.values()) == [True] * replicas, f"waiting for {replicas} ready pods: {ready}"
            return True

        eventually(settled, timeout=timeout, interval=0.5)
        return self.namespace.pods(app=self.name)


class Namespace(pods.Namespace):
    """The lab's, with handles on what it makes."""

    def __init__(self, lab, name):
        super().__init__(lab.kube, name)
        self.lab = lab

    @classmethod
    def create(cls, lab, name=None, **metadata):
        namespace = cls(lab, name or f"test-{uuid.uuid4().hex[:8]}")
        namespace.make(**metadata)
        return namespace

    def trust(self):
        """Let its pods have CAP_NET_ADMIN."""
        self.lab.kube.patch(self.path, {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "privileged"}}})
        probe = {"metadata": {"name": "probe"}, "spec": pod_spec(container=with_capability("NET_ADMIN"))}

        def admitted():
            with suppress(ApiError):
                return self.lab.kube.post(f"{self.path}/pods?dryRun=All", probe)

        eventually(admitted, interval=0.02)

    def pod(self, name, node=None, *, wait=True, labels=None, annotations=None, **spec):
        self.create_pod(name, pod_spec(node, **spec), labels={"app": name, **(labels or {})}, annotations=annotations)
        pod = Pod(self.lab, self.name, name)
        return pod.wait_until_ready() if wait else pod

    def deployment(self, name, node=None, *, annotations=None, **spec):
        """It starts with no replicas: `scale` it. Without a node, it spreads over the bare-metal ones."""
        selector = {"matchLabels": {"app": name}}
        template = {"metadata": {"labels": {"app": name}, "annotations": annotations}, "spec": pod_spec(node, **spec)}
        body = {"metadata": {"name": name}, "spec": {"replicas": 0, "selector": selector, "template": template}}
        self.lab.kube.post(f"/apis/apps/v1/namespaces/{self.name}/deployments", body)
        return Deployment(self, name)

    def service(self, app, name=None, **spec):
        """A Service, by default of the same name, on port 80, for the pod or Deployment `app`."""
        spec = {"selector": {"app": app}, "ports": [{"port": 80, "targetPort": HTTP_PORT}], **spec}
        return self.lab.kube.post(f"{self.path}/services", {"metadata": {"name": name or app}, "spec": spec})

    def pods(self, **labels):
        return [Pod(self.lab, self.name, pod["metadata"]["name"]) for pod in self.read_pods(**labels)]

    def delete(self):
        """Return once its pods are gone. The namespace itself follows some seconds later."""
        if not exists(self.lab.kube, self.path):
            return
        self.lab.kube.delete(self.path)  # from now on, no controller can replace a pod
        self.empty()


def exists(api, path):
    try:
        api.get(path)
    except ApiError as error:
        if error.status == 404:
            return False
        raise
    return True


def events(lab, kind, name, namespace=None):
    path = f"/api/v1/namespaces/{namespace}/events" if namespace else "/api/v1/events"
    return lab.kube.get(path, fieldSelector=f"involvedObject.kind={kind},involvedObject.name={name}")["items"]


def _is_ready(pod):
    conditions = {one["type"]: one["status"] for one in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]
