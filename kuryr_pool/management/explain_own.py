"""A pod's explanation for someone who may only read that pod.

It is put together from what is known to be the pod's own. No trouble's message is passed on: one may quote Neutron,
a daemon or an exception, and so name anything.
"""

from kuryr_pool.kube import paths
from kuryr_pool.management.errands import named
from kuryr_pool.management.explain import REFUSED, explain_pod
from kuryr_pool.management.leader import Leader
from kuryr_pool.management.protocol import Failed, Steps, Succeeded
from kuryr_pool.management.results import OwnExplanation, PolicyView, PortView, Trouble
from kuryr_pool.management.snapshot import NodeSnapshot
from kuryr_pool.management.views import pool_name
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.port import PoolKey
from kuryr_pool.model.trouble import TroubleError

_TELL = "tell the cluster's operators"
_NEW_POD = "delete the pod to give it a working one"
_EVENTS = "kubectl describe pod has the details"
_CLAIM = "kubectl describe has the details, of the pod or its portclaim"

# These are never another team's doing.
_OF_POD_NODE_OR_CLUSTER = {
    "PortLost": f"Its port is gone; {_NEW_POD}",
    "PortTaken": f"Its port is not free; {_NEW_POD}",
    "PortNotReady": f"A port for it does not work; if that lasts, delete the pod, then {_TELL}",
    "PortChanged": "Its port was changed in Neutron; the change will be undone",
    "SecurityGroupsChanged": "It asks for other security groups than it began with; recreate the pod",
    "ClaimNotUsed": "It does not run on its claim's port; delete the pod",
    "ClaimNotFound": "There is no PortClaim of the name that it gives; make it, or correct the name",
    "InvalidClaim": f"Its claim, or an annotation that asks for one, is wrong; {_CLAIM}",
    "AddressNotAllowed": f"Its namespace may not choose its claim's address; {_CLAIM}",
    "WrongAddress": "It does not run on its port's address; delete the pod",
    **dict.fromkeys(
        ("NodeNotAnswering", "DaemonNotReady", "SwitchDown", "NodeSetUpFailed"),
        f"Its node cannot serve pods as it should; {_TELL}",
    ),
    **dict.fromkeys(
        ("OtherFirewall", "OtherNetworkManager", "ProxyModeUnsupported", "OtherCniPlugin", "CniPluginMissing"),
        f"Its node is not set up as it should be; {_TELL}",
    ),
    **dict.fromkeys(("NeutronUnavailable", "NeutronLoginFailed"), f"The controller cannot use the cloud; {_TELL}"),
}
# Any other is told only if it holds up this very pod.
_IN_ITS_WAY = {
    "NeutronQuotaExceeded": f"Its project has no quota left; {_TELL}",
    "SubnetExhausted": f"Its subnet has no free address; {_TELL}",
    "InvalidNetworks": f"Its networks annotation is wrong; {_EVENTS}",
    "NetworkNotFound": f"Its networks annotation names no NetworkAttachmentDefinition; {_EVENTS}",
    "NetworkNotAllowed": f"Its namespace may not use a network that it asks for; {_EVENTS}",
    "InvalidProject": f"Its namespace's project annotation is wrong; {_EVENTS}",
    "ProjectNotAllowed": f"Its namespace may not use the project that it asks for; {_EVENTS}",
    "InvalidSecurityGroups": f"Its security groups, or its namespace's, are wrong; {_EVENTS}",
    "MisspeltAnnotation": f"The key of one of its annotations is misspelt; {_EVENTS}",
    "SecurityGroupNotAllowed": f"Its namespace may not use a security group that it asks for; {_EVENTS}",
    "ClaimInUse": f"Another pod has its claim, and must end first; {_EVENTS}",
    "ClaimWaitsForNode": f"The last node of its claim's port has yet to let go of that; if that lasts, {_TELL}",
    "ClaimRegrouped": "Its claim's port rests until its new security groups hold",
    "ClaimTerminating": f"Its claim is being deleted; {_CLAIM}",
    "ClaimRefused": f"Its claim cannot be stored, as when a ResourceQuota is spent; {_EVENTS}",
    "ClaimNotDue": "Its claim's port is not in its namespace's project and network; delete the claim",
    "AddressNotInSubnet": f"Its claim's address is in none of its namespace's subnets; {_CLAIM}",
    "AddressTaken": f"Another port has its claim's address; {_CLAIM}",
    "Draining": "kuryr-pool is being removed from this cluster, and gives out no ports",
}


def explain_own(leader: Leader, namespace: str, name: str) -> Steps[Succeeded | Failed]:
    """Of a pod that is gone it tells nothing, since its port may be another's by now."""
    document = leader.kube.find(paths.pod(namespace, name))
    whole = (yield from explain_pod(leader, namespace, name)) if document else None
    if document is None or whole is None:
        return Failed(f"There is no pod {namespace}/{name}")
    pod = Pod.from_json(document)
    node = leader.node(pod.node) if pod.node else None
    # By the books, since whoever may edit a pod may have written its annotation.
    held = {one.port.id: one for one in node.ports.values() if pod.key in one.holders} if node else {}
    ports = [one for one in whole.ports if one.id in held]
    pooled = [held[one.id].pool for one in ports if not held[one.id].claim]
    keys = dict.fromkeys([*pooled, *(node.waiting.get(pod.key, ()) if node else ())])
    messages = _messages(leader, node, pod, list(keys))
    reasons = dict.fromkeys(one.reason for one in whole.troubles if one.reason in messages)
    answer = OwnExplanation(
        whole.subject,
        f"{REFUSED}." if whole.summary.startswith(REFUSED) else whole.summary,
        whole.node,
        troubles=tuple(Trouble(reason, messages[reason]) for reason in reasons),
        ports=tuple(
            PortView(one.id, one.mac, one.addresses, one.vlan, one.state, one.seconds_in_state, whole.subject)
            for one in ports
        ),
        pools=tuple(map(pool_name, keys)),  # without the counts, which are other namespaces' too
        claim=pod.claim,
        link=whole.link,
        floating_ip=whole.floating_ip,
        policies=tuple(PolicyView(one.name, one.isolates, _remark(one)) for one in whole.policies),
        unchecked=("Its node's daemon, or its port in Neutron",) if whole.unchecked else (),
    )
    return Succeeded((yield from named(leader, answer)))


def _messages(leader: Leader, node: NodeSnapshot | None, pod: Pod, keys: list[PoolKey]) -> dict[str, str]:
    """Return what may be told, by reason."""
    obstacles: list[object] = [leader.refusal(pod), leader.cluster().trouble]
    if node:
        obstacles += [node.trouble, *(node.pools[key].trouble for key in keys if key in node.pools)]
    reasons = [one.reason for one in obstacles if isinstance(one, Trouble | TroubleError)]
    usual = f"It holds up this pod; {_EVENTS}, or {_TELL}"
    told = {reason: _IN_ITS_WAY.get(reason, usual) for reason in reasons}
    if (floating := leader.floating_ip_of(pod)) and floating.trouble:
        told[floating.trouble.reason] = f"It does not have the floating IP that it asks for; {_EVENTS}"
    return told | _OF_POD_NODE_OR_CLUSTER


def _remark(policy: PolicyView) -> str | None:
    """Why one is refused may depend on how many pods it selects elsewhere."""
    return policy.remark and policy.remark.partition(", as ")[0]
