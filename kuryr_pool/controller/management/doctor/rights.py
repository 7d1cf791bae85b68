"""Clouds change Neutron's policy and nothing reports it, so do to one port what the controller does."""

from collections.abc import Sequence

from kuryr_pool.config.settings import Settings
from kuryr_pool.controller.management.doctor.findings import ERROR, NOTE, OK, Finding
from kuryr_pool.drivers.dues import default_profile
from kuryr_pool.neutron.cloud import Cloud
from kuryr_pool.neutron.errors import NeutronError
from kuryr_pool.neutron.mark import Mark
from kuryr_pool.neutron.ports import POD_OWNER, NeutronPort, Ports
from kuryr_pool.pools.scarcity import is_shortage

# To every controller, a port with this mark is another cluster's.
_PROBE = Mark("doctor")
_NO_HOST = "kuryr-pool-doctor"
_BINDING_RULES = "create_port:binding:host_id, update_port:binding:host_id and get_port:binding:*"


def try_rights(settings: Settings, cloud: Cloud, trunk_ids: Sequence[str], hosts: Sequence[str] | None) -> Finding:
    """`hosts` are the bare-metal nodes that are known, or None if there will be none."""
    profile, ports = default_profile(settings), Ports(cloud.api, _PROBE)
    if settings.vif_pool.halt_deletes or not profile.subnets:
        return Finding("rights", NOTE, "Not tried: that takes a pod_subnet, and halt_deletes off")
    network_id = cloud.subnets.get(profile.subnets)[0].network_id
    for port in ports.ours({"network_id": network_id}):  # of a doctor that was killed
        cloud.delete_port(port.id)
    try:
        (port,) = ports.create(profile, network_id, 1, {"name": "doctor", "device_owner": POD_OWNER})
    except NeutronError as error:
        if not is_shortage(error):
            raise
        return Finding("rights", NOTE, "Not tried: there is no room for one more port")
    done = ["create"]
    try:
        if settings.services.enabled:
            _, address = port.fixed_ips[0]
            cloud.ports.update(port.id, {"allowed_address_pairs": [{"ip_address": address}]})
            done.append("give address pairs to")
        if trunk_ids:
            cloud.trunks.attach(trunk_ids[0], {port.id: None})
            cloud.trunks.detach(trunk_ids[0], [port.id])
            done.append("attach")
        if hosts is not None:
            if finding := _try_binding(cloud, port, hosts[0] if hosts else _NO_HOST):
                return finding
            done.append("bind")
    finally:
        cloud.delete_port(port.id)
    return Finding("rights", OK, f"The user may {', '.join(done)} and delete a port")


def _try_binding(cloud: Cloud, port: NeutronPort, host: str) -> Finding | None:
    fix = f"give it the role admin, or one that Neutron's policy allows {_BINDING_RULES}; for VMs, use nested-vlan"
    try:
        bound = cloud.ports.update(port.id, {"binding:host_id": host, "device_owner": POD_OWNER})
    except NeutronError as error:
        if error.reason != "NeutronForbidden":
            raise
        return Finding("rights", ERROR, f"The user may not bind a port to a bare-metal node: {error}", fix)
    if not bound.vif_type:
        return Finding("rights", ERROR, "The user may not read a port's binding", fix)
    if host != _NO_HOST and bound.vif_type != "ovs":
        fix = f"run an Open vSwitch agent or ovn-controller there, under the host name {host}"
        return Finding("rights", ERROR, f"Neutron cannot bind a port to {host}: it gives {bound.vif_type}", fix)
    return None
