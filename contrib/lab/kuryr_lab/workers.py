"""What makes a host a Kubernetes node: containerd, kubelet and kube-proxy."""

from contextlib import suppress
from pathlib import Path

from . import addresses, control_plane, image, paths
from .files import write_json
from .hosts import Guest, Host
from .services import LESS_COLLECTING, Service, answers
from .units import supervised

_KUBELET_CONFIG = paths.ETC / "kubelet.json"
_CONTAINERD_CONFIG = paths.ETC / "containerd.toml"
_CGROUPS = Path("/sys/fs/cgroup")


def prepare() -> None:
    image.build()
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": paths.CERTIFICATE}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "clusterDNS": [control_plane.dns_service()],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "maxPods": 250,
        "staticPodPath": paths.STATIC_PODS,
        "volumePluginDir": "/var/lib/flex",
        # The nodes share the machine's cgroups, memory and disk, so none may manage them.
        "cgroupDriver": "cgroupfs",
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "failSwapOn": False,
        "evictionHard": {},
        "imageGCHighThresholdPercent": 100,
        "localStorageCapacityIsolation": False,
        "makeIPTablesUtilChains": False,
    }
    write_json(_KUBELET_CONFIG, kubelet)
    _CONTAINERD_CONFIG.write_text(
        f"""version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image.NAME}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{bin_dir = "/opt/cni/bin", conf_dir = "/etc/cni/net.d"}}
"""
    )


def services(host: Host, proxy_mode: str) -> list[Service]:
    """In the order in which they must start."""
    node_ips = ",".join(addresses.of_cluster(addresses.management(host.name), addresses.management6(host.name)))
    registration = []
    if isinstance(host, Guest):
        node_ips = addresses.trunk_parent(host.name)
        # A VM is slow, so the scheduler uses it only for pods that ask for it.
        registration = ["--node-labels=pod_vif=nested-vlan", "--register-with-taints=lab/vm:PreferNoSchedule"]
    elif proxy_mode == "ipvs":  # the machine's kernel may lack it
        proxy_mode = "nftables"
    kubeconfig = f"--kubeconfig={paths.KUBECONFIG}"
    programs = [
        Service(
            "containerd",
            host,
            ["containerd", "--config", _CONTAINERD_CONFIG],
            ready=["test", "-S", "/run/containerd/containerd.sock"],
            env=LESS_COLLECTING,
            once_ready=lambda: host.run("ctr", "--namespace=k8s.io", "images", "import", image.ARCHIVE),
        ),
        Service(
            "kubelet",
            host,
            [
                "kubelet",
                kubeconfig,
                f"--config={_KUBELET_CONFIG}",
                f"--node-ip={node_ips}",
                "--housekeeping-interval=1m",  # usage figures, which cost CPU for every container
                *registration,
            ],
            ready=answers("http://127.0.0.1:10248/healthz"),
            env=LESS_COLLECTING,
            before_start=lambda: host.run("mkdir", "-p", paths.STATIC_PODS),
        ),
        Service(
            "kube-proxy",
            host,
            [
                "kube-proxy",
                kubeconfig,
                f"--proxy-mode={proxy_mode}",
                f"--cluster-cidr={','.join(addresses.of_cluster(addresses.POD_CIDR, addresses.POD_CIDR6))}",
                "--conntrack-max-per-core=0",  # the limit belongs to the whole machine
            ],
            ready=answers("http://127.0.0.1:10256/healthz"),
            env=LESS_COLLECTING,
        ),
    ]
    return list(map(supervised, programs))


def remove_cgroups(host: Host) -> None:
    """The containers of a halted host leave their empty cgroups on the machine."""
    tasks = host.home.glob("var/lib/containerd/io.containerd.runtime.v2.task/k8s.io/*")
    parents = [*_CGROUPS.glob("k8s.io"), *_CGROUPS.glob("*/k8s.io")]
    for cgroup in [parent / task.name for task in tasks for parent in parents] + parents:
        with suppress(OSError):
            cgroup.rmdir()
