"""Filters, field selection and paging."""

import bisect
import itertools
from urllib.parse import urlencode

from tests.support.neutron_standin.store import bad_request

_NOT_FILTERS = {"fields", "limit", "marker", "sort_key", "sort_dir"}
_TAG_FILTERS = {
    "tags": lambda wanted, tags: wanted <= tags,
    "tags-any": lambda wanted, tags: bool(wanted & tags),
    "not-tags": lambda wanted, tags: not wanted <= tags,
    "not-tags-any": lambda wanted, tags: not wanted & tags,
}
_FILTERS = {
    *("id", "name", "description", "project_id", "tenant_id", "status", "admin_state_up", "revision_number"),
    *("network_id", "subnetpool_id", "cidr", "ip_version", "port_id", "shared", "router:external"),
    *("device_id", "device_owner", "mac_address", "binding:host_id", "fixed_ips", "security_groups"),
    *("security_group_id", "direction", "floating_ip_address", "object_id", *_TAG_FILTERS),
}


def page(table, collection, query, cap):
    """Return the rows of one page, and the links that go with it."""
    filters = {name: set(values) for name, values in query.items() if name not in _NOT_FILTERS}
    if unknown := filters.keys() - _FILTERS:
        raise bad_request(f"{sorted(unknown)} is invalid attribute for filtering")
    ids = table.candidates(filters)
    if "marker" in query:
        ids = ids[bisect.bisect(ids, table[query["marker"][0]]["id"]) :]
    limit = min(filter(None, (int(query.get("limit", ["0"])[0]), cap)), default=None)
    matching = (row for row in map(table.rows.get, ids) if all(_matches(row, *pair) for pair in filters.items()))
    rows = list(itertools.islice(matching, limit))
    if len(rows) != limit:
        return rows, []
    following = urlencode({**query, "limit": limit, "marker": rows[-1]["id"]}, doseq=True)
    return rows, [{"rel": "next", "href": f"http://neutron.invalid/v2.0/{collection}?{following}"}]


def selected(row, query):
    return {name: row[name] for name in query["fields"] if name in row} if "fields" in query else row


def _matches(row, name, values):
    if name in _TAG_FILTERS:
        return _TAG_FILTERS[name](set(",".join(values).split(",")), set(row["tags"]))
    if name == "security_groups":
        return not values.isdisjoint(row[name])
    if name == "fixed_ips":
        pairs = [value.split("=", 1) for value in values]
        return any(all([key, entry[key]] in pairs for key, _ in pairs) for entry in row[name])
    value = row.get(name)
    return str(value) in values or (isinstance(value, bool) and str(value).lower() in values)
