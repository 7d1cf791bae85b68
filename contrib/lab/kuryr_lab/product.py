"""kuryr-pool itself, run with the RBAC that it ships."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from . import addresses, control_plane, install, manifests, openstack, paths, releases
from .files import write_ini, write_text
from .hosts import CONTROL, host_named
from .releases import Release
from .services import Service, answers, start_all
from .state import State
from .tasks import LabError, together
from .units import supervised

PARTS = ("controller", "daemon")  # in the order of an upgrade
NAMES = ("controller", "standby", "daemon")
_PROGRAMS = ("kuryr-k8s-controller", "kuryr-daemon", "kuryr-pool")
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
# The changelog's step for going back.
_REMOVE_ROUTED_LINKS = """
ls /sys/class/net | grep ^kprt | xargs -rn1 ip link delete
for family in -4 -6; do
  while ip $family rule delete suppress_ifgroup 107 2>/dev/null; do :; done
  ip $family route flush table all protocol 107
done
"""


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


def require_environment(state: State, release: Release | None) -> None:
    """Install the release, or else the lab's own product, if that is yet to be done."""
    if release:
        install.install_release(release)
    elif not state.product:
        install.install_checkout()


def config_files(state: State) -> dict[str, Path]:
    daemons = {f"daemon@{node}": _daemon_conf(node) for node in state.workers}
    return {"controller": paths.KURYR_CONF, "standby": _STANDBY_CONF, **daemons}


def services(state: State, probe: str = "ready") -> list[Service]:
    def controller(name: str, conf: Path, port: str) -> Service:
        return Service(
            name,
            CONTROL,
            [_environment(state, "controller") / "bin/kuryr-k8s-controller", "--config-file", conf],
            ready=answers(f"http://127.0.0.1:{port}/{probe}"),
            env={"OS_CLIENT_CONFIG_FILE": str(paths.CLOUDS)},
            grace=_GRACE,
        )

    def daemon(node: str) -> Service:
        return Service(
            "daemon",
            host_named(node),
            [_environment(state, "daemon") / "bin/kuryr-daemon", "--config-file", _daemon_conf(node)],
            ready=answers(f"http://127.0.0.1:{state.options.get('cni_health_server.port', 8090)}/{probe}"),
            env={"KUBERNETES_NODE_NAME": node},
            grace=_GRACE,
        )

    return [
        controller("controller", paths.KURYR_CONF, state.options.get("health_server.port", "8082")),
        controller("standby", _STANDBY_CONF, _STANDBY_OPTIONS["health_server.port"]),
        *(supervised(daemon(node)) for node in state.workers),
    ]


def restart(state: State, options: dict[str, str], keep_daemons: bool = False) -> None:
    """Run the controller and the daemons with the lab's kuryr.conf plus just these options."""
    _require_environments(state)
    stops = [service.stop for service in services(state) if not (keep_daemons and service.name == "daemon")]
    together(*stops, *([manifests.apply] if control_plane.apiserver().is_ready() else []))
    state = replace(state, options=options)
    _configure(state)
    _launch(state, [service for service in services(state) if service.name != "standby"])


def start(state: State, chosen: Sequence[Service]) -> None:
    _require_environments(state)
    if state.running_from is None:
        manifests.apply()
    _configure(state)
    _launch(state, chosen)


def upgrade(state: State, parts: Sequence[str]) -> None:
    """Move these parts to the lab's own product, keeping kuryr.conf."""
    _require_movable(state)
    require_environment(state, None)
    for part in parts:
        _move(state, part, None)


def roll_back(state: State, release: Release) -> None:
    """The daemons go first: they may rely on what only a controller of their own age does."""
    _require_movable(state)
    require_environment(state, release)
    release.write_configuration(state)
    for part in reversed(PARTS):
        _move(state, part, release)


def write_configuration(state: State) -> None:
    options = {
        "neutron_defaults.project": state.ids["project_id"],
        "neutron_defaults.pod_subnet": state.ids[addresses.of_cluster("subnet_id", "subnet6_id")[0]],
        "neutron_defaults.pod_security_groups": state.ids["security_group_id"],
        "neutron_defaults.ovs_bridge": "br-int",
        "kubernetes.api_root": addresses.of_cluster(addresses.KUBERNETES_URL, addresses.KUBERNETES_URL6)[0],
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


def _environment(state: State, part: str) -> Path:
    release = releases.in_use().get(part)
    return release.venv if release else Path(state.product or paths.CHECKOUT_VENV)


def _require_environments(state: State) -> None:
    for release in {releases.in_use().get(part) for part in PARTS}:
        require_environment(state, release)


def _require_movable(state: State) -> None:
    if state.running_from is None:
        raise LabError("the lab runs no product; start it with `lab set`")
    if not control_plane.apiserver().is_ready():
        raise LabError("the manifests cannot be applied; run `lab start kube-apiserver` first")


def _move(state: State, part: str, release: Release | None) -> None:
    releases.use({part: release})
    manifests.apply()
    moving = [one for one in services(state) if one.name == part]
    if part == "controller":
        moving += [one for one in services(state) if one.name == "standby" and one.is_running()]
    together(*(service.stop for service in moving))
    if part == "daemon" and release and not release.routes_pods:
        together(*(partial(service.host.run, "sh", "-ec", _REMOVE_ROUTED_LINKS) for service in moving))
    _launch(state, moving)


def _configure(state: State) -> None:
    """Until both parts are upgraded, kuryr.conf stays the release's."""
    if release := next(iter(releases.in_use().values()), None):
        release.write_configuration(state)
    else:
        write_configuration(state)
    if _calls_directly(state) and not _DIRECT_CERTIFICATE.exists():
        _make_direct_certificate()
    if control_plane.apiserver().is_ready():
        _issue_tokens(state)


def _launch(state: State, chosen: Sequence[Service]) -> None:
    replace(state, running_from=str(_environment(state, "controller"))).save()
    # Without the services that it needs, a part may be unable to become ready, yet must start.
    probe = "ready" if control_plane.apiserver().is_ready() and openstack.neutron().is_ready() else "alive"
    probe = "alive" if state.proxy_mode == "ipvs" else probe
    names = set(map(str, chosen))
    start_all([service for service in services(state, probe) if str(service) in names])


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
