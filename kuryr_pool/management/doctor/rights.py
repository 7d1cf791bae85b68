"""Clouds change Neutron's policy and nothing reports it, so do to one port what the controller does."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kuryr_pool.config.settings import Settings
from kuryr_pool.drivers.profiles import default_profile
from kuryr_pool.management.results import ERROR, OK, UNCHECKED, Diagnosis
from kuryr_pool.model.proof import Proof
from kuryr_pool.neutron.cloud import Cloud
from kuryr_pool.neutron.errors import NO_ADDRESS, OVER_QUOTA, NeutronError
from kuryr_pool.neutron.mark import Mark
from kuryr_pool.neutron.ports import POD_OWNER, NeutronPort

# To every controller, a port with this mark is another cluster's.
_PROBE = Mark("doctor")
_NAME = "doctor"
_NO_HOST = "kuryr-pool-doctor"
_BINDING_RULES = "create_port:binding:host_id, update_port:binding:host_id and get_port:binding:*"
_TRIAL_TAKES = 600.0


@dataclass(frozen=True)
class Trial(Proof):
    """The port is this doctor's own, or that of one which was killed long ago. Any cluster's may be running now."""

    port: NeutronPort
    made_here: bool

    def objection(self) -> str | None:
        port = self.port
        plain = port.name == _NAME and not port.device_id and (port.is_subport or not port.active)
        if self.made_here or (plain and port.updated < time.time() - _TRIAL_TAKES):
            return None
        return f"Port {port.id} may be in use by another doctor"


def try_rights(settings: Settings, cloud: Cloud, trunk_ids: Sequence[str], hosts: Sequence[str] | None) -> Diagnosis:
    """`hosts` are the bare-metal nodes that are known, or None if there will be none."""
    profile, ports = default_profile(settings), cloud.ports_marked(_PROBE)
    if settings.vif_pool.halt_deletes or not profile.subnets:
        return Diagnosis("rights", UNCHECKED, "To try them takes a pod_subnet, and halt_deletes off")
    network_id = cloud.subnets.get(profile.subnets)[0].network_id
    for port in ports.ours({"network_id": network_id}):
        if not (proof := Trial(port, made_here=False)).objection():
            _delete(cloud, port, proof)
    fields = {"name": _NAME, "device_owner": POD_OWNER} | cloud.subnets.port_fields(network_id)
    for subnets in cloud.subnets.choices(profile.subnets):
        try:
            (port,) = ports.create(replace(profile, subnets=subnets), network_id, 1, fields)
            break
        except NeutronError as error:
            if error.kind not in (OVER_QUOTA, NO_ADDRESS):
                raise
    else:
        return Diagnosis("rights", UNCHECKED, "There is no room for a port to try them on")
    done, proof = ["create"], Trial(port, made_here=True)
    try:
        cloud.ports.update(port.id, {"name": _NAME, "security_groups": list(profile.security_groups)}, proof)
        done.append("change")
        if trunk_ids:
            cloud.trunks.attach(trunk_ids[0], {port.id: None})
            cloud.trunks.detach(trunk_ids[0], [port.id], proof)
            done.append("attach")
        if hosts is not None:
            if finding := _try_binding(cloud, port, hosts[0] if hosts else _NO_HOST, proof):
                return finding
            done.append("bind")
    finally:
        _delete(cloud, port, proof)
    return Diagnosis("rights", OK, f"The user may {', '.join(done)} and delete a port")


def _delete(cloud: Cloud, port: NeutronPort, proof: Trial) -> None:
    if trunk_id := cloud.trunks.by_subport().get(port.id):
        cloud.trunks.detach(trunk_id, [port.id], proof)
    cloud.ports.delete(port.id, proof)


def _try_binding(cloud: Cloud, port: NeutronPort, host: str, proof: Trial) -> Diagnosis | None:
    fix = f"give it the role admin, or one that Neutron's policy allows {_BINDING_RULES}; for VMs, use nested-vlan"
    try:
        bound = cloud.ports.update(port.id, {"binding:host_id": host, "device_owner": POD_OWNER}, proof)
    except NeutronError as error:
        if error.reason != "NeutronForbidden":
            raise
        return Diagnosis("rights", ERROR, f"The user may not bind a port to a bare-metal node: {error}", fix)
    if not bound.vif_type:
        return Diagnosis("rights", ERROR, "The user may not read a port's binding", fix)
    if host != _NO_HOST and bound.vif_type != "ovs":
        fix = f"run an Open vSwitch agent or ovn-controller there, under the host name {host}"
        return Diagnosis("rights", ERROR, f"Neutron cannot bind a port to {host}: it gives {bound.vif_type}", fix)
    return None
