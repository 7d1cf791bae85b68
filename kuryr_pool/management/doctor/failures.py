"""Turn what keeps a check from being made into a diagnosis."""

from collections.abc import Iterator

from kuryr_pool.kube.client import KubeError
from kuryr_pool.management.results import ERROR, WARNING, Diagnosis, Trouble
from kuryr_pool.model.trouble import TroubleError

_SEE_DAEMON = "start kuryr-daemon there, or see its log (kubectl -n kube-system logs -l app=kuryr-cni --prefix)"
LEAVE_IPVS = "set kube-proxy's mode to nftables or iptables, restart it, and then run: ip link delete kube-ipvs0"
_HARMLESS = ("LeftAloneOnNode",)  # to running pods
# For the troubles whose messages are Neutron's own, and so name no way out.
_FIXES = {
    "NeutronLoginFailed": "renew the credential in clouds.yaml, or correct the login in [neutron]",
    "NeutronForbidden": "give the user member in the pods' project, and on bare metal the right to bind ports",
    "NeutronUnavailable": "check auth_url, the region and the CA, and that Keystone and Neutron are up and reachable",
    "RateLimited": "wait, or have the server's operator raise the limit for the controller",
    "NeutronQuotaExceeded": "raise the project's quota, or free idle ports with: kuryr-pool pools free",
    "SubnetExhausted": "add a subnet (see docs/changing.md), or free idle ports with: kuryr-pool pools free",
    "SubnetNotFound": "use the id that `openstack subnet list` shows to this user",
    "SubnetPoolNotFound": "use the id that `openstack subnet pool list` shows to this user",
    "SecurityGroupNotFound": "use the id that `openstack security group list` shows to this user",
    "TrunkNotFound": "give the VM a trunk: kuryr-pool prepare, or openstack network trunk create --parent-port PORT",
    "PolicyRefused": "correct it, or split it",
    "NodeNotAnswering": _SEE_DAEMON,
    "DaemonNotReady": _SEE_DAEMON,
    "SwitchDown": "start Open vSwitch there; running pods then regain their network by themselves",
    "ProxyModeUnsupported": LEAVE_IPVS,
}


def failure(check: str, error: TroubleError | Trouble) -> Diagnosis:
    trouble = error if isinstance(error, Trouble) else Trouble(error.reason, str(error))
    fix = _FIXES.get(error.reason, f"see {error.reason} in docs/troubleshooting.md")
    return Diagnosis(check, WARNING if error.reason in _HARMLESS else ERROR, str(trouble), fix)


def guarded(check: str, findings: Iterator[Diagnosis]) -> Iterator[Diagnosis]:
    """A check that cannot be made is a finding, and does not keep the others from being made."""
    try:
        yield from findings
    except TroubleError as error:
        yield failure(check, error)
    except KubeError as error:
        fix = "check that the API server is reachable, and that the chart's CRDs and RBAC are applied"
        yield Diagnosis(check, ERROR, str(error), fix)
