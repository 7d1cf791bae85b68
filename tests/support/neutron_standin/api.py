"""Neutron's routes, callable directly and as a WSGI application."""

import itertools
import json
import threading
import time
from http import HTTPStatus
from urllib.parse import parse_qs, urlencode

from kuryr_pool.neutron.errors import NoAnswerError, ThrottledError
from kuryr_pool.neutron.projects import Projects
from kuryr_pool.neutron.transport import Reply
from tests.support.fault_rules import GATEWAY_TIMEOUT, Answer, Call, Faults, ReplyLostError
from tests.support.neutron_standin import floating_ips, listing, networks, ports, routers, trunks
from tests.support.neutron_standin.keystone import KeystoneStandIn
from tests.support.neutron_standin.store import RefusalError, Store, bad_request

_EXTENSIONS = (
    "allowed-address-pairs binding extraroute-atomic network-ip-availability port-security quota_details "
    "revision-if-match router security-group standard-attr-description standard-attr-tag subnet_allocation "
    "trunk trunk-details security-groups-rules-belongs-to-default-sg"
)
# Each collection's create, and its delete if there is more to that than removing the row.
_COLLECTIONS = {
    "networks": (networks.create_network, networks.delete_network),
    "subnets": (networks.create_subnet, networks.delete_subnet),
    "subnetpools": (networks.create_subnetpool, None),
    "rbac_policies": (networks.create_rbac_policy, None),
    "security_groups": (networks.create_security_group, networks.delete_security_group),
    "security_group_rules": (networks.create_security_group_rule, None),
    "ports": (lambda store, given: ports.create_ports(store, [given])[0], ports.delete_port),
    "floatingips": (floating_ips.create_floatingip, floating_ips.delete_floatingip),
    "trunks": (trunks.create_trunk, trunks.delete_trunk),
    "routers": (routers.create_router, routers.delete_router),
}
_ACTIONS = {
    ("trunks", "add_subports"): trunks.add_subports,
    ("trunks", "remove_subports"): trunks.remove_subports,
    ("routers", "add_router_interface"): routers.add_router_interface,
    ("routers", "remove_router_interface"): routers.remove_router_interface,
    ("routers", "add_extraroutes"): routers.add_extraroutes,
    ("routers", "remove_extraroutes"): routers.remove_extraroutes,
}
_QUOTA_RESOURCES = ("port", "network", "subnet", "subnetpool", "router", "security_group", "floatingip", "trunk")


def measured_latency(call):
    """Seconds that a call takes on the lab's Neutron."""
    items = len((call.body or {}).get("ports") or (call.body or {}).get("sub_ports") or ())
    return {"POST": 0.6 + 0.4 * max(items, 1), "PUT": 0.25 + 0.25 * items, "DELETE": 0.25}.get(call.method, 0.03)


class NeutronStandIn:
    """Safe to share between threads.

    `call` is the product's way in, through `faults`. `admin` and its short forms are the test's: they pass no fault
    and are not logged. `store` has the tables and the cloud's set-up, such as the hosts that ports can be bound to.
    """

    def __init__(self, wall_clock=time.time, latency=None, sleep=time.sleep):
        self.store = Store(wall_clock)
        self.faults = Faults()
        self.keystone = KeystoneStandIn(self.store)
        self.lock = threading.RLock()
        self._latency = latency
        self._sleep = sleep
        self._request_numbers = itertools.count(1)

    def call(self, method, path, query=None, body=None, headers=None):
        """Return an Answer that shares nothing with the tables. A fault may raise ReplyLostError or Crash."""
        query = parse_qs(urlencode(query or {}, doseq=True), keep_blank_values=True)
        call = Call(method, path, query, json.loads(json.dumps(body)))

        def work():
            if self._latency:
                self._sleep(self._latency(call))
            try:
                with self.lock:
                    status, document = self._route(call, headers or {})
            except RefusalError as refusal:
                status, document = refusal.status, refusal.document
            request_id = {"X-Openstack-Request-Id": f"req-{next(self._request_numbers)}"}
            return Answer(status, json.loads(json.dumps(document)), request_id)

        return self.faults.run(call, work)

    def send(self, method, path, query, body, headers):
        """With the next three, this makes the stand-in a Transport."""
        try:
            answer = self.call(method, path, query, body, headers)
        except ReplyLostError:
            raise NoAnswerError(f"{method} {path}: no answer from Neutron") from None
        if answer.status == HTTPStatus.TOO_MANY_REQUESTS:
            raise ThrottledError(f"{method} {path}: 429", float(answer.headers.get("Retry-After", 0)))
        document = answer.body if isinstance(answer.body, dict) else {}
        return Reply(answer.status, document, answer.headers.get("X-Openstack-Request-Id", ""))

    def project_exists(self, project):
        return Projects(self.keystone.ask).exists(project)

    def projects_named(self, name):
        return Projects(self.keystone.ask).named(name)

    def project_name(self, project):
        return Projects(self.keystone.ask).name_of(project)

    def admin(self, method, path, body=None):
        """Return the answer's document, which must not be changed. Raises RefusalError."""
        with self.lock:
            return self._route(Call(method, path, {}, body), {})[1]

    def create(self, kind, **fields):
        return self.admin("POST", f"/{kind}s", {kind: fields})[kind]

    def force(self, port_id, **fields):
        """Change a port as Neutron itself or its agents can, such as its status. A missing port is left so."""
        with self.lock:
            if port_id in self.store.ports.rows and not fields.items() <= self.store.ports[port_id].items():
                self.store.change(self.store.ports, port_id, fields)

    def __call__(self, environ, start_response):
        """Serve /v2.0 with no authentication. A lost reply is a gateway's 504, as WSGI cannot hang up."""
        path = environ["PATH_INFO"].rstrip("/")
        body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        query = parse_qs(environ.get("QUERY_STRING", ""), keep_blank_values=True)
        headers = {"If-Match": environ["HTTP_IF_MATCH"]} if "HTTP_IF_MATCH" in environ else {}
        try:
            if path in ("", "/v2.0"):
                link = {"rel": "self", "href": f"http://{environ['HTTP_HOST']}/v2.0/"}
                answer = Answer(200, {"versions": [{"id": "v2.0", "status": "CURRENT", "links": [link]}]})
            else:
                method, document = environ["REQUEST_METHOD"], json.loads(body or "null")
                answer = self.call(method, path.removeprefix("/v2.0"), query, document, headers)
        except ReplyLostError:
            answer = GATEWAY_TIMEOUT
        headers = {"Content-Type": "application/json", **answer.headers, "Content-Length": str(len(answer.data))}
        start_response(f"{answer.status} {HTTPStatus(answer.status).phrase}", list(headers.items()))
        return [answer.data]

    def _route(self, call, headers):
        store = self.store
        collection, *rest = call.path.strip("/").split("/")
        match call.method, collection.replace("-", "_"), *rest:
            case "GET", "extensions":
                aliases = _EXTENSIONS.split() + ["tag-ports-during-bulk-creation"] * store.tags_at_creation
                return 200, {"extensions": [{"alias": alias} for alias in aliases]}
            case "GET", "agents":
                agents = [{"id": host, "host": host, "binary": "ovn-controller"} for host in sorted(store.hosts)]
                return 200, {"agents": [one | {"alive": one["host"] not in store.dead_agents} for one in agents]}
            case "GET", "quotas", project, "details":
                return 200, {"quota": {resource: store.quota(project, resource) for resource in _QUOTA_RESOURCES}}
            case "PUT", "quotas", project:
                store.quotas[project] |= call.body["quota"]
                return 200, {"quota": store.quotas[project]}
            case "DELETE", "quotas", project:
                store.quotas.pop(project, None)
                return 204, None
            case "GET", "network_ip_availabilities", network_id:
                return 200, {"network_ip_availability": networks.ip_availability(store, network_id)}
            case _, name if name in _COLLECTIONS:
                return self._on_collection(call, name)
            case _, name, row_id, *action if name in _COLLECTIONS:
                row = getattr(store, name)[row_id]
                current = f"revision_number={row['revision_number']}"
                if call.method != "GET" and headers.get("If-Match", current) != current:
                    raise RefusalError(412, "RevisionNumberConstraintFailed")
                return self._on_member(call, name, row, action)
        raise RefusalError(404, "HTTPNotFound", "The resource could not be found.")

    def _on_collection(self, call, name):
        if call.method == "GET":
            rows, links = listing.page(getattr(self.store, name), name, call.query, self.store.page_cap)
            document = {name: [self._view(name, row, call.query) for row in rows]}
            return 200, document | ({f"{name}_links": links} if links else {})
        create, _ = _COLLECTIONS[name]
        if (kind := name.replace("policies", "policys")[:-1]) in call.body:
            return 201, {kind: create(self.store, call.body[kind])}
        if name == "ports" and call.body.get("ports"):
            return 201, {name: ports.create_ports(self.store, call.body[name])}
        raise bad_request("Resources required")

    def _on_member(self, call, name, row, action):
        store, table, kind = self.store, getattr(self.store, name), name[:-1]
        match call.method, *action:
            case ["GET"]:
                return 200, {kind: self._view(name, row, call.query)}
            case ["PUT"] if name == "ports":
                return 200, {kind: self._view(name, ports.update_port(store, row, call.body[kind]), {})}
            case ["PUT"] if name == "floatingips":
                return 200, {kind: floating_ips.update_floatingip(store, row, call.body[kind])}
            case ["PUT"]:
                return 200, {kind: store.change(table, row["id"], call.body[kind])}
            case ["DELETE"]:
                _, delete = _COLLECTIONS[name]
                return 204, delete(store, row) if delete else table.remove(row["id"])
            case "PUT", "tags":
                return 200, {"tags": store.change(table, row["id"], {"tags": sorted(call.body["tags"])})["tags"]}
            case "PUT", "tags", tag:
                store.change(table, row["id"], {"tags": sorted({*row["tags"], tag})})
                return 201, None
            case "DELETE", "tags", tag:
                if tag not in row["tags"]:
                    raise RefusalError(404, "TagNotFound")
                store.change(table, row["id"], {"tags": [one for one in row["tags"] if one != tag]})
                return 204, None
            case "POST", "port_forwardings":
                return 201, {"port_forwarding": ports.create_port_forwarding(store, row, call.body["port_forwarding"])}
            case "DELETE", "port_forwardings", forwarding_id:
                return 204, ports.delete_port_forwarding(store, row, forwarding_id)
            case "GET", "get_subports":
                return 200, {"sub_ports": row["sub_ports"]}
            case "PUT", verb if (name, verb) in _ACTIONS:
                return 200, _ACTIONS[name, verb](store, row, call.body)
        raise RefusalError(404, "HTTPNotFound", "The resource could not be found.")

    def _view(self, name, row, query):
        return listing.selected(ports.with_trunk_details(self.store, row) if name == "ports" else row, query)
