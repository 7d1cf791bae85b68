"""kuryr-pool itself, run with the RBAC that it ships."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from . import addresses, control_plane, install, openstack, paths
from .files import write_ini, write_text
from .hosts import CONTROL, host_named
from .services import Service, answers, start_all
from .state import State
from .tasks import LabError, together

NAMES = ("controller", "standby", "daemon")
_PROGRAMS = ("kuryr-k8s-controller", "kuryr-daemon", "kuryr-pool")
_MANIFESTS = [paths.CHECKOUT / f"contrib/manifests/{name}.yaml" for name in ("crds", "rbac", "policies")]
_STANDBY_CONF = paths.ETC / "kuryr-standby.conf"
_STANDBY_OPTIONS = {
    "health_server.port": "8083",
    "prometheus_exporter.controller_exporter_port": "9656",
    "pool_manager.sock_file": "/run/kuryr/standby.sock",
}
_DIRECT_CERTIFICATE, _DIRECT_KEY = paths.ETC / "direct-call.crt", paths.ETC / "direct-call.key"
_DIRECT_CALL = {
    "address": addresses.CONTROL,
    "cert_file": _DIRECT_CERTIFICATE,
    "key_file": _DIRECT_KEY,
    "ca_file": _DIRECT_CERTIFICATE,
}
_TOKEN_SECONDS = 365 * 86400
_GRACE = 30


def parse_options(words: Sequence[str]) -> dict[str, str]:
    options = {}
    for word in words:
        if not (match := re.fullmatch(r"\s*([\w-]+\.[\w-]+)\s*=([^\r\n]*)", word)):
            raise LabError(f"{word!r} is not section.option=value on one line")
        options[match[1]] = match[2].strip()
    return options


def require_installed(venv: Path) -> None:
    for program in _PROGRAMS:
        if not (venv / "bin" / program).exists():
            raise LabError(f"{venv} has no bin/{program}; install kuryr-pool in that virtual environment")


def environment(state: State) -> Path:
    """The virtual environment that the product is to run from."""
    return Path(state.product) if state.product else install.install_checkout()


def config_files(state: State) -> dict[str, Path]:
    daemons = {f"daemon@{node}": _daemon_conf(node) for node in state.workers}
    return {"controller": paths.KURYR_CONF, "standby": _STANDBY_CONF, **daemons}


def services(state: State, probe: str = "ready") -> list[Service]:
    programs = Path(state.running_from or paths.CHECKOUT_VENV) / "bin"

    def controller(name: str, conf: Path, port: str) -> Service:
        return Service(
            name,
            CONTROL,
            [programs / "kuryr-k8s-controller", "--config-file", conf],
            ready=answers(f"http://127.0.0.1:{port}/{probe}"),
            env={"OS_CLIENT_CONFIG_FILE": str(paths.CLOUDS)},
            grace=_GRACE,
        )

    def daemon(node: str) -> Service:
        return Service(
            "daemon",
            host_named(node),
            [programs / "kuryr-daemon", "--config-file", _daemon_conf(node)],
            ready=answers(f"http://127.0.0.1:{state.options.get('cni_health_server.port', 8090)}/{probe}"),
            env={"KUBERNETES_NODE_NAME": node},
            grace=_GRACE,
        )

    return [
        controller("controller", paths.KURYR_CONF, state.options.get("health_server.port", "8082")),
        controller("standby", _STANDBY_CONF, _STANDBY_OPTIONS["health_server.port"]),
        *map(daemon, state.workers),
    ]


def restart(state: State, options: dict[str, str], keep_daemons: bool = False) -> None:
    """Run the controller and the daemons with the lab's kuryr.conf plus just these options."""
    venv = environment(state)
    stops = [service.stop for service in services(state) if not (keep_daemons and service.name == "daemon")]
    together(*stops, *([_apply_manifests] if control_plane.apiserver().is_ready() else []))
    state = replace(state, options=options, running_from=str(venv))
    _launch(state, [str(service) for service in services(state) if service.name != "standby"])


def start(state: State, chosen: Sequence[Service]) -> None:
    if state.running_from is None:
        _apply_manifests()
    _launch(replace(state, running_from=str(environment(state))), [str(service) for service in chosen])


def write_configuration(state: State) -> None:
    options = {
        "neutron_defaults.project": state.ids["project_id"],
        "neutron_defaults.pod_subnet": state.ids["subnet_id"],
        "neutron_defaults.pod_security_groups": state.ids["security_group_id"],
        "neutron_defaults.ovs_bridge": "br-int",
        "kubernetes.api_root": addresses.KUBERNETES_URL,
        "kubernetes.ssl_ca_crt_file": str(paths.CERTIFICATE),
        "vif_pool.ports_pool_idle_timeout": "3600",
        "namespace_subnet.pod_router": state.ids["router_id"],
        "namespace_subnet.pod_subnet_pool": state.ids["subnet_pool_id"],
    }
    if state.vms:
        options["vif_pool.vif_pool_mapping"] = "nested-vlan:nested"
        options["pod_vif_nested.worker_nodes_subnets"] = state.ids["vm_subnet_id"]
    if _calls_directly(state):
        options |= {f"direct_call.{name}": str(value) for name, value in _DIRECT_CALL.items()}
    options |= state.options

    login = {"auth_type": "password", **openstack.credentials("admin", "admin")}
    controller = {f"neutron.{key}": value for key, value in login.items()}
    controller |= {"kubernetes.token_file": str(_token_file("controller"))} | options
    write_ini(paths.KURYR_CONF, controller)
    write_ini(_STANDBY_CONF, controller | _STANDBY_OPTIONS)
    without_cloud = {key: value for key, value in options.items() if not key.startswith("neutron.")}
    for node in state.workers:
        tokens = {"kubernetes.token_file": _token_file(node), "direct_call.token_file": _token_file(f"{node}-direct")}
        write_ini(_daemon_conf(node), tokens | without_cloud)


def _launch(state: State, names: list[str]) -> None:
    state.save()
    write_configuration(state)
    if _calls_directly(state) and not _DIRECT_CERTIFICATE.exists():
        _make_direct_certificate()
    kubernetes_answers = control_plane.apiserver().is_ready()
    if kubernetes_answers:
        _issue_tokens(state)
    # Without the services that it needs, a part may be unable to become ready, yet must start.
    probe = "ready" if kubernetes_answers and openstack.neutron().is_ready() else "alive"
    start_all([service for service in services(state, probe) if str(service) in names])


def _apply_manifests() -> None:
    CONTROL.run("kubectl", "apply", *(f"--filename={manifest}" for manifest in _MANIFESTS))
    CONTROL.run("kubectl", "wait", "--for=condition=Established", f"--filename={_MANIFESTS[0]}")


def _issue_tokens(state: State) -> None:
    api = control_plane.kubernetes_api()

    def issue(holder: str, account: str, **spec: object) -> None:
        path = f"/api/v1/namespaces/kube-system/serviceaccounts/{account}/token"
        reply = api.post(path, {"spec": {"expirationSeconds": _TOKEN_SECONDS, **spec}})
        write_text(_token_file(holder), reply["status"]["token"])

    issue("controller", "kuryr-controller")
    registered = {node["metadata"]["name"] for node in api.get("/api/v1/nodes")["items"]}
    for node in registered.intersection(state.workers):
        # Like a DaemonSet pod's, the token names its node.
        bound = {"apiVersion": "v1", "kind": "Node", "name": node}
        issue(node, "kuryr-cni", boundObjectRef=bound)
        if _calls_directly(state):
            issue(f"{node}-direct", "kuryr-cni", boundObjectRef=bound, audiences=["pool.kuryr.openstack.org"])


def _calls_directly(state: State) -> bool:
    return "direct_call.enabled" in state.options


def _make_direct_certificate() -> None:
    CONTROL.run(
        *("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-days", "365", "-subj", "/CN=kuryr-controller"),
        *("-addext", "subjectAltName=DNS:kuryr-controller", "-keyout", _DIRECT_KEY, "-out", _DIRECT_CERTIFICATE),
    )


def _daemon_conf(node: str) -> Path:
    return paths.ETC / f"kuryr-{node}.conf"


def _token_file(holder: str) -> Path:
    return paths.ETC / f"kuryr-{holder}.token"
