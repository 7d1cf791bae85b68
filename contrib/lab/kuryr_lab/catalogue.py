"""What a running lab has: its services by name, and the facts that `lab info` prints."""

from . import addresses, backends, control_plane, image, openstack, paths, product, releases, workers
from .hosts import CONTROL, Host, host_named
from .services import Service, start_all
from .state import State
from .tasks import LabError


def all_services(state: State) -> list[Service]:
    backend = backends.in_use()
    services = [openstack.mariadb(), openstack.keystone(), openstack.neutron(), *backend.central_services()]
    services += backend.agents(state.nodes)
    services += [control_plane.etcd(), control_plane.apiserver(), *control_plane.api_clients()]
    for node in state.nodes:
        services += backend.switch_services(Host(node), state.nodes)
    for worker in state.workers:
        services += workers.services(host_named(worker), state.proxy_mode)
    return services + product.services(state)


def find(state: State, name: str) -> list[Service]:
    """SERVICE@HOST is one service; a bare SERVICE is that service on every host that has it."""
    services = all_services(state)
    if found := [service for service in services if name in (service.name, str(service))]:
        return found
    if namesakes := [str(service) for service in services if service.name == name.partition("@")[0]]:
        raise LabError(f"there is no {name}; choose from {', '.join(namesakes)}")
    raise LabError(f"there is no service {name!r}; choose from {', '.join(sorted({s.name for s in services}))}")


def start(state: State, name: str) -> None:
    services = find(state, name)
    if services[0].name in product.NAMES:
        product.start(state, services)
    else:
        start_all(services)


def describe(state: State) -> dict[str, object]:
    return {
        **state.ids,
        "backend": backends.in_use().name,
        "conflist": paths.CONFLIST,
        "nodes": state.nodes,
        "vms": state.vms,
        "image": image.NAME,
        "proxy_mode": state.proxy_mode,
        "systemd": state.systemd,
        "pod_cidrs": addresses.of_cluster(addresses.POD_CIDR, addresses.POD_CIDR6),
        "service_cidrs": addresses.of_cluster(addresses.SERVICE_CIDR, addresses.SERVICE_CIDR6),
        "keystone_url": addresses.KEYSTONE_URL,
        "neutron_url": addresses.NEUTRON_URL,
        "kubernetes_url": addresses.KUBERNETES_URL,
        "netns": {host.name: host.netns for host in [CONTROL, *map(Host, state.nodes)]},
        "kubeconfig": paths.KUBECONFIG,
        "ca_file": paths.CERTIFICATE,
        "clouds_yaml": paths.CLOUDS,
        "config_files": product.config_files(state),
        "options": state.options,
        "product": state.running_from,
        "releases": {part: release.commit for part, release in releases.in_use().items()},
        "static_pods": paths.STATIC_PODS,
        "bin": paths.BIN,
        "logs": paths.LOGS,
        "audit_log": paths.AUDIT_LOG,
        "neutron_access_log": paths.NEUTRON_ACCESS_LOG,
    }
