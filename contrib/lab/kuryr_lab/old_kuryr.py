"""The real Kuryr-Kubernetes on the lab's bare-metal nodes, to be measured or taken over."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from . import addresses, cloud, control_plane, openstack, paths
from .files import write_ini, write_json
from .hosts import CONTROL, Host
from .services import Service, answers, start_all
from .state import State
from .tasks import run, together

REQUIREMENT = "kuryr-kubernetes==10.0.0"
KINDS = {
    "KuryrPort": "kuryrports",
    "KuryrNetwork": "kuryrnetworks",
    "KuryrLoadBalancer": "kuryrloadbalancers",
    "KuryrNetworkPolicy": "kuryrnetworkpolicies",
}
_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_PORTS = "/apis/openstack.org/v1/kuryrports"
_VENV = paths.OLD_KURYR / "venv"
_CONF = paths.ETC / "old-kuryr.conf"
_OCTAVIA = "127.0.0.1:9876"
# os-vif's plug would move the lab's bridge to the kernel's datapath. Kuryr adds the pod's port by itself afterwards.
_DAEMON = (
    "import os_vif, kuryr_kubernetes.cmd.daemon as daemon; "
    "os_vif.plug = os_vif.unplug = lambda *_: None; "
    "daemon.start()"
)


def build(python: str) -> None:
    """It runs only with the libraries of its own time, and pip cannot choose by date."""
    tools = paths.OLD_KURYR / "uv"
    for venv in (tools, _VENV):
        run([python, "-m", "venv", venv])
    run([tools / "bin/pip", "install", "uv"])
    run([tools / "bin/uv", "pip", "install", f"--python={_VENV}", "--exclude-newer=2024-06-01", REQUIREMENT])


@contextmanager
def running(state: State, options: Mapping[str, object]) -> Iterator[None]:
    """The product must be stopped and have no idle ports. Kuryr's pods, ports and objects stay afterwards."""
    _configure(state, options)
    _define_kinds()
    services = [_octavia(), _controller(), *(_daemon(Host(node)) for node in state.nodes)]
    try:
        start_all(services[:1])
        start_all(services[1:])
        yield
    finally:
        together(*(service.kill for service in services))


def has_served_a_pod() -> bool:
    return any(one.get("status", {}).get("vifs") for one in control_plane.kubernetes_api().get(_PORTS)["items"])


def remove_its_objects() -> None:
    """Once it has stopped. Its finalizers go too."""
    api = control_plane.kubernetes_api()
    for path in ("/api/v1/pods", _PORTS):
        prefix, _, plural = path.rpartition("/")
        for metadata in (one["metadata"] for one in api.get(path)["items"]):
            if any("kuryr" in finalizer for finalizer in metadata.get("finalizers", ())):
                own = f"{prefix}/namespaces/{metadata['namespace']}/{plural}/{metadata['name']}"
                api.patch(own, {"metadata": {"finalizers": None}})
    for plural in KINDS.values():
        api.delete(f"{_CRDS}/{plural}.openstack.org")


def _configure(state: State, options: Mapping[str, object]) -> None:
    login = {"auth_type": "password", **openstack.credentials("admin", "admin")}
    own = {
        "DEFAULT.use_stderr": "true",
        "oslo_concurrency.lock_path": "/run/kuryr-locks",
        "kubernetes.api_root": addresses.KUBERNETES_URL,
        "kubernetes.ssl_ca_crt_file": paths.CERTIFICATE,
        "kubernetes.token_file": paths.ADMIN_TOKEN,
        "kubernetes.enabled_handlers": "vif,kuryrport",
        "kubernetes.vif_pool_driver": "neutron",
        "neutron_defaults.project": state.ids["project_id"],
        "neutron_defaults.pod_subnet": state.ids["subnet_id"],
        "neutron_defaults.pod_security_groups": state.ids["security_group_id"],
        "neutron_defaults.ovs_bridge": "br-int",
    }
    write_ini(_CONF, {f"neutron.{key}": value for key, value in login.items()} | own | dict(options))


def _define_kinds() -> None:
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    for kind, plural in KINDS.items():
        spec = {"group": "openstack.org", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
        versions = [{"name": "v1", "served": True, "storage": True, "schema": anything}]
        definition = {"metadata": {"name": f"{plural}.openstack.org"}, "spec": {**spec, "versions": versions}}
        control_plane.kubernetes_api().post(_CRDS, definition)
    CONTROL.run("kubectl", "wait", "--for=condition=Established", "crd", "--all")


def _octavia() -> Service:
    """Kuryr does not start until it has read Octavia's version, even with no handler for Services."""
    keystone, folder = cloud.keystone_api(project="admin"), paths.ETC / "octavia"
    if not keystone.get("/services", type="load-balancer")["services"]:
        service = cloud.create(keystone, "service", type="load-balancer", name="octavia")
        endpoint = {"interface": "public", "region_id": openstack.REGION, "url": f"http://{_OCTAVIA}"}
        cloud.create(keystone, "endpoint", service_id=service, **endpoint)
    folder.mkdir(exist_ok=True)
    links = [{"rel": "self", "href": f"http://{_OCTAVIA}/v2"}]
    write_json(folder / "index.html", {"versions": [{"id": "v2.0", "status": "CURRENT", "links": links}]})
    command = ["busybox", "httpd", "-f", "-p", _OCTAVIA, "-h", str(folder)]
    return Service("octavia", CONTROL, command, ready=answers(f"http://{_OCTAVIA}/"))


def _controller() -> Service:
    command = [f"{_VENV}/bin/kuryr-k8s-controller", f"--config-file={_CONF}"]
    return Service("old-kuryr", CONTROL, command, ready=answers("http://127.0.0.1:8082/alive"))


def _daemon(node: Host) -> Service:
    def install_plugin() -> None:
        plugin = (paths.PACKAGE / "old_kuryr_plugin.py").read_text()
        node.run("install", "/dev/stdin", "/opt/cni/bin/kuryr-cni", stdin=plugin)
        conflist = {"cniVersion": "0.3.1", "name": "kuryr", "plugins": [{"type": "kuryr-cni"}]}
        node.run("tee", paths.CONFLIST, stdin=json.dumps(conflist))

    return Service(
        "old-kuryr",
        node,
        [_VENV / "bin/python", "-c", _DAEMON, f"--config-file={_CONF}"],
        ready=["busybox", "nc", "127.0.0.1", "5036", "-e", "true"],
        env={"KUBERNETES_NODE_NAME": node.name},
        once_ready=install_plugin,
    )
