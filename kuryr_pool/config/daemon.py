"""The sections that the daemon reads."""

from dataclasses import dataclass

from oslo_config import types

from kuryr_pool.config.declaring import FLAG, PORT, POSITIVE, TEXT, many, one_of, option


@dataclass(frozen=True)
class CniDaemon:
    run_dir: str = option(TEXT, "/run/kuryr", "Folder of the daemon's socket and of its records.")
    ovsdb_connection: str = option(TEXT, "unix:/run/openvswitch/db.sock", "Where the node's OVSDB listens.")
    worker_num: int = option(POSITIVE, 8, "Threads that serve CNI requests. An ADD that waits holds none.")
    vif_annotation_timeout: int = option(POSITIVE, 60, "Seconds that ADD waits for a pod's ports.")
    port_ready_timeout: int = option(POSITIVE, 90, "A port that is not ready after this many seconds is broken.")
    wait_for: str = option(
        one_of("all", "main", "none"),
        "all",
        "Which of a pod's ports must be ready before ADD returns. With main or none, a pod may run with a "
        "dead link, and on some back ends before its security groups apply.",
    )
    install_cni: bool = option(FLAG, True, "Install the CNI plugin and its configuration list on the node.")
    cni_bin_dir: str = option(TEXT, "/opt/cni/bin", "The node's folder of CNI plugins.")
    cni_conf_dir: str = option(TEXT, "/etc/cni/net.d", "The node's folder of CNI configurations.")
    chained_plugins: tuple[str, ...] = option(
        many(one_of("portmap", "bandwidth")),
        ("portmap", "bandwidth"),
        "Reference plugins to run after kuryr-cni, if the node has them. portmap makes hostPort work, and "
        "bandwidth the two bandwidth annotations.",
    )
    first_route_table: int = option(
        types.Integer(min=256, max=2**31), 1_070_000, "The first of 8,192 route tables for pods' ports."
    )
    first_rule_priority: int = option(
        types.Integer(min=1, max=32_700), 3070, "The first of 31 priorities for routing rules."
    )
    first_mark_bit: int = option(
        types.Integer(min=0, max=28),
        24,
        "The lowest of four bits of the packet mark and of the connection mark. 24 takes 0x0f000000.",
    )
    host_root: str = option(
        TEXT, "/", "Where a daemon in a container finds the node's files: its network managers, and its python3."
    )
    docker_mode: bool = option(FLAG, False, "Look for network namespaces under netns_proc_dir, not /proc.")
    netns_proc_dir: str = option(TEXT, "", "Where the node's /proc is, with docker_mode.")


@dataclass(frozen=True)
class Binding:
    link_iface: str = option(
        TEXT, "", "The VM's trunk interface. If empty or absent, it is found by the parent port's MAC."
    )


@dataclass(frozen=True)
class CniHealthServer:
    port: int = option(PORT, 8090, "Port of the daemon's /ready and /alive. 0 is off.")
