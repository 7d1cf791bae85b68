"""The answer to ADD, in the version that was asked for."""

from collections.abc import Sequence

from kuryr_pool.daemon.guard.routed import pod_link
from kuryr_pool.daemon.links.plan import LinkPlan
from kuryr_pool.model.reading import Json


def describe(version: str, netns: str, plans: Sequence[LinkPlan], previous: Json) -> Json:
    """Return the earlier plugins' result with our interfaces added."""
    interfaces, ips, routes = (list(previous[key]) for key in ("interfaces", "ips", "routes"))
    for plan in plans:
        ours = plan.interface
        for address in ours.port.addresses:
            ip: Json = {"address": address.with_prefix, "interface": len(interfaces)}
            if address.subnet.gateway:
                ip["gateway"] = str(address.subnet.gateway)
            if version.startswith("0."):
                ip["version"] = str(address.ip.version)
            ips.append(ip)
        routes += plan.link.layout.listed_routes
        interface: Json = {"name": ours.name, "mac": ours.port.mac, "sandbox": netns}
        if version == "1.1.0":
            interface["mtu"] = ours.lower.mtu
        interfaces.append(interface)
    # The bandwidth plugin looks for the node's end among these.
    interfaces += [{"name": pod_link(one.link.port_id), "mac": one.link.mac} for one in plans if one.link.routed]
    result = previous | {"cniVersion": version, "interfaces": interfaces, "ips": ips, "routes": routes}
    if servers := [str(server) for address in plans[0].interface.port.addresses for server in address.subnet.dns]:
        result["dns"] = {"nameservers": servers}
    return result


def describe_loopback(version: str, netns: str) -> Json:
    ip = {"address": "127.0.0.1/8", "interface": 0, **({"version": "4"} if version.startswith("0.") else {})}
    return {"cniVersion": version, "interfaces": [{"name": "lo", "sandbox": netns}], "ips": [ip]}
