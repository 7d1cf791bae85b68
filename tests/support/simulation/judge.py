"""Checks the invariants from what Neutron, Kubernetes and the nodes show."""

import collections
import json
import logging
import re

from kuryr_pool.drivers.projects import PROJECT_ANNOTATION
from kuryr_pool.model.annotation import VIFS_ANNOTATION
from kuryr_pool.model.choices import GROUPS_ANNOTATION
from kuryr_pool.model.cluster import Pod
from kuryr_pool.model.port import VlanPlug


class Judge(logging.Handler):
    def __init__(self, world):
        super().__init__(logging.ERROR)
        self._world = world
        self._faults = []
        self._offers = {}
        self._unaudited = set()  # given out before Neutron could be read
        self._restored = set()
        self._claimed = {}  # by a claim's UID, the MAC and the addresses that its status first had
        self.foreign = {}  # other people's ports, as they left them
        self.sabotaged = set()  # ports that the test took away, which the controller cannot answer for

    def emit(self, record):
        if record.exc_info:
            self._faults.append(self.format(record))

    def took_over(self, leader):
        for document in self._world.kube.objects["pods"].values():
            pod = self._world.parse(Pod.from_json, document)
            if pod.needs_ports:
                self._offers[leader, pod.uid] = set(pod.port_ids)

    def went_back_in_time(self):
        """The restored inventories vouch for ports that have been used or deleted since. Only an audit can tell."""
        listed = {port_id for spec in self._world.specs() for port_id in spec.ports}
        self._restored |= listed
        self._claimed.clear()
        store = self._world.neutron.store
        self.sabotaged |= listed - store.ports.rows.keys()
        for node in self._world.nodes.values():  # A claim's port may have moved.
            ports = node.inventory.spec.ports if node.inventory else ()
            self.sabotaged |= {one for one in ports if store.trunk_of_subport.get(one) != node.trunk}

    def offered(self, leader, patch):
        """A leader may not know of every sandbox, but it knows the pods that it found or annotated."""
        added = next(step["value"] for step in patch if step["op"] == "add")
        offer = json.loads(added[VIFS_ANNOTATION] if isinstance(added, dict) else added)
        port_ids = {interface["portID"] for interface in offer["interfaces"]}
        for sandbox in (one for node in self._world.nodes.values() for one in node.sandboxes.values()):
            if sandbox.pod.uid != offer["podUID"] and not sandbox.pod.config_hash:
                for port_id in (
                    port_ids & self._offers.get((leader, sandbox.pod.uid), set()) & set(sandbox.pod.port_ids)
                ):
                    self._faults.append(f"port {port_id} was given away while {sandbox.pod} was wired to it")
        self._offers[leader, offer["podUID"]] = port_ids
        if not leader.term.ledger.cluster.surveyed:
            self._unaudited.update((offer["podUID"], port_id) for port_id in port_ids)

    def wired(self, node, sandbox):
        for position, port in enumerate(sandbox.ports):
            # With no word from the last leader, the node or Neutron, the promise is to mend a port, not to know.
            unknowable = port.id in node.forgotten and (sandbox.pod.uid, port.id) in self._unaudited
            excused = port.id in self.sabotaged or port.id in self._restored or unknowable
            if not excused and (flaw := self._flaw(sandbox.pod, port, position)):
                self._faults.append(f"{sandbox.pod} was wired to port {port.id} with {flaw}")

    def check(self):
        """What must hold at every moment."""
        assert not self._faults, "\n".join(self._faults)
        store = self._world.neutron.store
        wired = [
            (node, port)
            for node in self._world.nodes.values()
            for sandbox in node.sandboxes.values()
            for port in sandbox.ports
            if port.id not in self.sabotaged
        ]
        uses = [address for _, port in wired for address in ((one.subnet.id, one.ip) for one in port.addresses)]
        uses += [(node.name, port.plug) for node, port in wired if isinstance(port.plug, VlanPlug)]
        assert len(set(uses)) == len(uses), f"in two sandboxes: {collections.Counter(uses).most_common(1)}"
        for node, port in wired:
            assert port.id in store.ports.rows, f"port {port.id} was deleted under a live sandbox"
            assert store.trunk_of_subport.get(port.id) == node.trunk, f"port {port.id} left its sandbox's trunk"
        for claim in (one for one in self._world.claims() if one.status.addresses):
            kept = claim.status.mac, claim.status.addresses
            assert self._claimed.setdefault(claim.uid, kept) == kept, f"claim {claim} has other addresses now"
        for port_id, row in self.foreign.items():
            assert store.ports.rows.get(port_id) == row, f"someone else's port {port_id} was changed"

    def unsettled(self, waiting=()):
        """Say what is still in flux, or return None. `waiting` pods are those that cannot start."""
        world = self._world
        pods = [pod for pod in map(Pod.from_json, world.kube.objects["pods"].values()) if pod.needs_ports]
        specs = world.specs()
        entries = {port_id: entry for spec in specs for port_id, entry in spec.ports.items()}
        listed = entries.keys() | {spec.gateway.port.id for spec in specs if spec.gateway}
        in_neutron = {port["id"] for port in world.ports(gateways=True)}
        claimed = {one.status.port_id for one in world.claims() if not one.terminating or one.status.port_id in listed}
        claimed.discard("")
        listed |= claimed  # Such a port need not be on a node.
        if in_neutron != listed:
            return f"ports in no pool: {in_neutron - listed}; listed but not in Neutron: {listed - in_neutron}"
        named = [port_id for pod in pods for port_id in pod.port_ids]
        if len(set(named)) < len(named):
            return f"named by two pods: {collections.Counter(named).most_common(1)}"
        recycling = [one for one, entry in entries.items() if entry.release and one not in claimed]
        if in_transit := recycling + [port_id for spec in specs for port_id in spec.retired]:
            return f"still being recycled or deleted: {in_transit}"
        for port_id in sorted(entries):
            row, groups = world.neutron.store.ports[port_id], entries[port_id].pool.profile.security_groups
            if row["allowed_address_pairs"] or set(row["security_groups"]) != set(groups):
                return f"port {port_id} has the filters of its last holder"
        for pod in pods:
            node = world.nodes.get(pod.node)
            sandbox = node and node.sandboxes.get(pod.key)
            if bool(sandbox) == (pod.key in [one.key for one in waiting]):
                return f"{pod} is {'' if sandbox else 'not '}running; its events: {world.events(pod.uid)}"
            for port in sandbox.ports if sandbox else ():
                if port.id not in self.sabotaged and port.id not in pod.port_ids:
                    return f"{pod} is wired to port {port.id}, but names {pod.port_ids}"
        return None

    def _is_as_due(self, row, pod, namespace, position):
        """By the NetworkProfile that the namespace's label team names, and else by the options."""
        world, store = self._world, self._world.neutron.store
        names, defaults = world.settings.kubernetes, world.settings.neutron_defaults
        profile = world.kube.objects["networkprofiles"].get(("", namespace.get("labels", {}).get("team")))
        spec, annotations = profile["spec"] if profile else {}, namespace.get("annotations", {})
        project = annotations.get(PROJECT_ANNOTATION) if profile or names.pod_project_driver == "annotation" else None
        chosen = (
            annotations.get(GROUPS_ANNOTATION) if profile or names.pod_security_groups_driver == "annotation" else None
        )
        groups = chosen.split(",") if chosen else spec.get("securityGroups", defaults.pod_security_groups)
        subnets = {entry["subnet_id"] for entry in row["fixed_ips"]}
        versions = [store.subnets[entry["subnet_id"]]["ip_version"] for entry in row["fixed_ips"]]

        def are(table, ids, words):
            words = {word.strip().lower() for word in words}
            return len(ids) == len(words) and all(one in words or table[one]["name"] in words for one in ids)

        if "subnetPool" in spec or (names.pod_subnets_driver == "namespace" and "subnets" not in spec):
            pools = {store.subnets[one]["subnetpool_id"] for one in subnets}
            subnets_right = store.networks[row["network_id"]]["name"].startswith(namespace["uid"])
            subnets_right &= "subnetPool" not in spec or are(store.subnetpools, pools, [spec["subnetPool"]])
        else:
            words = {word.strip().lower() for word in spec.get("subnets", defaults.subnets)}
            listed = [
                one for one in store.subnets.where("network_id", row["network_id"]) if {one["id"], one["name"]} & words
            ]
            subnets_right = subnets <= {one["id"] for one in listed} and set(versions) == {
                one["ip_version"] for one in listed
            }
        if (own := pod.choices.get(GROUPS_ANNOTATION)) is None:
            groups_right = are(store.security_groups, row["security_groups"], groups)
        else:
            allowed = [*groups, *spec.get("securityGroups", ()), *spec.get("allowed", {}).get("securityGroups", ())]
            groups_right = bool(profile) and _are_chosen(store.security_groups, row["security_groups"], own, allowed)

        return {
            "another project": row["project_id"] == (project or spec.get("project", defaults.project).lower()),
            "other groups": groups_right,
            "other subnets": subnets_right or position > 0,
            "two addresses of one family": len(set(versions)) == len(versions),
        }

    def _flaw(self, pod, port, position):
        """Say how a port differs from what is due to a pod."""
        world, store = self._world, self._world.neutron.store
        row = store.ports.rows.get(port.id)
        if row is None:
            return "no port in Neutron"
        namespace = world.kube.objects["namespaces"]["", pod.namespace]["metadata"]
        keeper = next((claim for claim in world.claims() if claim.status.port_id == port.id), None)
        right = {
            **self._is_as_due(row, pod, namespace, position),
            "other addresses": {entry["ip_address"] for entry in row["fixed_ips"]}
            == {str(one.ip) for one in port.addresses},
            "no port security": row["port_security_enabled"],
            "address pairs": not row["allowed_address_pairs"],
            "a floating IP": keeper or not world.neutron.leads_to(port.id),
            "a claim that is not its own": (keeper and keeper.key) == (None if position else pod.claim),
            "a DNS name, a QoS policy or a device": not (row["dns_name"] or row["qos_policy_id"] or row["device_id"]),
        }
        return ", ".join(flaw for flaw, fine in right.items() if not fine)


def _are_chosen(table, ids, text, allowed):
    """Each group is allowed and is named in the pod's annotation, which names nothing else."""
    text, allowed = text.lower(), {word.strip().lower() for word in allowed}
    for spellings in ({one, table[one]["name"].lower()} - {""} for one in ids):
        text, count = re.subn("|".join(rf"\b{re.escape(word)}\b" for word in spellings), " ", text)
        if not (count and spellings & allowed):
            return False
    return bool(ids) and not re.search(r"\w", text)
