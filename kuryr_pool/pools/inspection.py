"""How a port in Neutron differs from what its pool promises."""

from kuryr_pool.model.port import Profile
from kuryr_pool.model.reading import Json
from kuryr_pool.neutron.ports import POD_OWNER, SUBPORT_OWNER, NeutronPort
from kuryr_pool.pools.record import Record


def beyond_repair(port: NeutronPort, record: Record) -> bool:
    """Its MAC or addresses are not those that the node knows."""
    addresses = {(address.subnet.id, address.ip) for address in record.port.addresses}
    return port.mac != record.port.mac or set(port.fixed_ips) != addresses


def security_repairs(port: NeutronPort, profile: Profile) -> Json:
    """Return the update that gives the port just the filters that are due to it."""
    repairs: Json = {}
    if port.profile.security_groups != profile.security_groups or not port.port_security:
        repairs["security_groups"] = list(profile.security_groups)
    if not port.port_security:
        repairs["port_security_enabled"] = True
    if port.address_pairs:
        repairs["allowed_address_pairs"] = []
    return repairs


def repairs(port: NeutronPort, profile: Profile, pooled_name: str) -> Json:
    """Return the update that leaves nothing of the port's last holder."""
    wrong = {
        "name": (port.name != pooled_name, pooled_name),
        "admin_state_up": (not port.enabled, True),
        "device_id": (bool(port.device_id), ""),
        "device_owner": (port.owner not in (POD_OWNER, SUBPORT_OWNER), POD_OWNER),
        "qos_policy_id": (port.qos_policy is not None, None),
    }
    return security_repairs(port, profile) | {field: right for field, (differs, right) in wrong.items() if differs}
