"""The tables, and what all resources have in common."""

import bisect
import random
import uuid
from collections import defaultdict
from datetime import UTC, datetime

ADMIN_PROJECT = "ad" * 16


class RefusalError(Exception):
    def __init__(self, status, kind, message=""):
        super().__init__(f"{status} {kind} {message}")
        self.status = status
        self.document = {"NeutronError": {"type": kind, "message": message or kind, "detail": ""}}


def bad_request(message):
    return RefusalError(400, "HTTPBadRequest", message)


class Table:
    """Rows by id. A row is replaced and never changed in place, so a reader may keep one."""

    def __init__(self, not_found, indexed=()):
        self.rows = {}
        self.writes = 0
        self._in_order = []  # the ids
        self._not_found = not_found
        self._indexes = {name: defaultdict(set) for name in ("project_id", *indexed)}

    def __getitem__(self, row_id):
        if row_id not in self.rows:
            raise RefusalError(404, self._not_found, f"{self._not_found}: {row_id} could not be found.")
        return self.rows[row_id]

    def put(self, row):
        if row["id"] in self.rows:
            self.remove(row["id"])
        self.rows[row["id"]] = row
        bisect.insort(self._in_order, row["id"])
        self.writes += 1
        for name, index in self._indexes.items():
            index[row[name]].add(row["id"])
        return row

    def remove(self, row_id):
        row = self.rows.pop(row_id)
        del self._in_order[bisect.bisect_left(self._in_order, row_id)]
        self.writes += 1
        for name, index in self._indexes.items():
            index[row[name]].discard(row_id)

    def count(self, name, value):
        return len(self._indexes[name][value])

    def where(self, name, value):
        return [self.rows[row_id] for row_id in sorted(self._indexes[name][value])]

    def candidates(self, filters):
        """Return the fewest ids that the indexes can narrow a query to, in order."""
        found = [self.rows.keys() & filters["id"]] if "id" in filters else [self.rows]
        for name in self._indexes.keys() & filters.keys():
            if sum(self.count(name, value) for value in filters[name]) < len(found[0]):
                found.append(set().union(*(self._indexes[name][value] for value in filters[name])))
        fewest = min(found, key=len)
        return self._in_order if 2 * len(fewest) > len(self.rows) else sorted(fewest)


class Store:
    def __init__(self, wall_clock):
        self._wall_clock = wall_clock
        self._random = random.Random(0)
        self._macs = 0
        self.networks = Table("NetworkNotFound")
        self.subnets = Table("SubnetNotFound", ["network_id", "subnetpool_id"])
        self.subnetpools = Table("SubnetPoolNotFound")
        self.rbac_policies = Table("RbacPolicyNotFound")
        self.ports = Table("PortNotFound", ["network_id", "binding:host_id", "description", "device_id"])
        self.security_groups = Table("SecurityGroupNotFound")
        self.security_group_rules = Table("SecurityGroupRuleNotFound", ["security_group_id"])
        self.trunks = Table("TrunkNotFound", ["port_id"])
        self.routers = Table("RouterNotFound")
        self.floatingips = Table("FloatingIPNotFound", ["port_id"])
        self.addresses = {}  # subnet id: its Allocator
        self.trunk_of_subport = {}
        self.quotas = defaultdict(dict)
        # How this cloud is set up.
        self.projects = set()  # those that Keystone knows
        self.project_names = {}  # by id
        self.hosts = set()  # those with a live agent, on which a port can be bound
        self.dead_agents = set()  # of those, the ones that Neutron has not heard from lately
        self.vif_details = {"port_filter": True, "bridge_name": "br-int", "datapath_type": "system"}
        self.tags_at_creation = False  # the tag_ports_during_bulk_creation driver is loaded
        self.marks_subports = True  # attaching sets device_owner, and detaching blanks it, as OVN does
        self.page_cap = None  # pagination_max_limit

    def new_id(self):
        return str(uuid.UUID(int=self._random.getrandbits(128), version=4))

    def new_mac(self):
        self._macs += 1
        return "fa:16:3e:" + self._macs.to_bytes(3).hex(":")

    def new_row(self, given, **defaults):
        """Return a resource with the standard attributes. `defaults` names all else that a request may give."""
        row = {"name": "", "description": "", "project_id": ADMIN_PROJECT, **defaults}
        if unknown := given.keys() - row.keys() - {"tenant_id"}:
            raise bad_request(f"Unrecognized attribute(s) '{', '.join(sorted(unknown))}'")
        check_lengths(given)
        row |= given
        row["project_id"] = row["tenant_id"] = given.get("tenant_id", row["project_id"])
        now = self._now()
        return row | {"id": self.new_id(), "tags": [], "revision_number": 1, "created_at": now, "updated_at": now}

    def change(self, table, row_id, changes):
        row = table[row_id]
        check_lengths(changes)
        return table.put(row | changes | {"revision_number": row["revision_number"] + 1, "updated_at": self._now()})

    def quota(self, project, resource):
        used = getattr(self, f"{resource}s").count("project_id", project)
        return {"limit": self.quotas[project].get(resource, -1), "used": used, "reserved": 0}

    def check_quota(self, project, resource, wanted=1):
        quota = self.quota(project, resource)
        if 0 <= quota["limit"] < quota["used"] + wanted:
            raise RefusalError(409, "OverQuota", f"Quota exceeded for resources: ['{resource}'].")

    def _now(self):
        return datetime.fromtimestamp(self._wall_clock(), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def check_lengths(given):
    for name in ("name", "description", "device_id", "device_owner"):
        if len(given.get(name, "")) > 255:
            raise bad_request(f"Invalid input for {name}. Reason: it exceeds maximum length of 255.")
