"""What the product relies on in Neutron. The stand-in and the real one run these same tests."""

import contextlib
import uuid
from datetime import datetime
from urllib.parse import parse_qs, urlsplit

import pytest

NOWHERE = "00000000-0000-4000-8000-000000000000"


class Project:
    """A throw-away project. `call` takes and returns what NeutronStandIn.call does; `host` can bind ports."""

    def __init__(self, call, host):
        self.call = call
        self.host = host
        self.id = uuid.uuid4().hex

    def do(self, method, path, body=None, **query):
        answer = self.call(method, path, query, body, {})
        assert answer.status < 300, answer
        return answer.body

    def refusal(self, method, path, body=None, headers=None, **query):
        answer = self.call(method, path, query, body, headers or {})
        assert answer.status >= 400, answer
        return answer.status, answer.body["NeutronError"]["type"]

    def create(self, kind, **fields):
        return self.do("POST", f"/{kind}s".replace("_", "-"), {kind: {"project_id": self.id, **fields}})[kind]

    def subnet(self, **fields):
        network = self.create("network")
        return self.create("subnet", network_id=network["id"], ip_version=4, enable_dhcp=False, **fields)

    def request(self, subnet, **fields):
        place = {"network_id": subnet["network_id"], "fixed_ips": [{"subnet_id": subnet["id"]}]}
        return {"project_id": self.id, "security_groups": [], **place, **fields}

    def ports(self, *requests):
        return self.do("POST", "/ports", {"ports": requests})["ports"]

    def port(self, port):
        return self.do("GET", f"/ports/{port['id']}")["port"]

    def ids(self, **query):
        return [port["id"] for port in self.do("GET", "/ports", project_id=self.id, **query)["ports"]]

    def remove_everything(self):
        def owned(collection):
            return self.do("GET", f"/{collection}", project_id=self.id)[collection.replace("-", "_")]

        for floating_ip in owned("floatingips"):
            self.do("DELETE", f"/floatingips/{floating_ip['id']}")
        for router in owned("routers"):
            self.do("PUT", f"/routers/{router['id']}", {"router": {"routes": [], "external_gateway_info": None}})
            for port_id in self.ids(device_id=router["id"]):
                self.do("PUT", f"/routers/{router['id']}/remove_router_interface", {"port_id": port_id})
        for collection in ("trunks", "routers", "ports", "networks", "subnetpools", "security-groups"):
            for resource in owned(collection):
                self.do("DELETE", f"/{collection}/{resource['id']}")
        self.call("DELETE", f"/quotas/{self.id}", {}, None, {})

    @classmethod
    @contextlib.contextmanager
    def throw_away(cls, call, host):
        project = cls(call, host)
        try:
            yield project
        finally:
            project.remove_everything()


def subports(*pairs):
    return {"sub_ports": [{"port_id": p["id"], "segmentation_type": "vlan", "segmentation_id": v} for p, v in pairs]}


class NeutronContract:
    """A subclass gives the class-scoped fixture `project`."""

    @pytest.fixture(scope="class")
    @staticmethod
    def subnet(project):
        return project.subnet(cidr="10.201.0.0/24")

    @pytest.fixture(scope="class")
    @staticmethod
    def batch(project, subnet):
        """Three ports that no test changes: one bound, one that cannot be, and one unbound."""
        marked = {"description": "batch", "device_owner": "compute:kuryr", "tags": ["asked"]}
        hosts = (project.host, "no-such-host", "")
        return project.ports(*(project.request(subnet, **marked, **{"binding:host_id": host}) for host in hosts))

    def test_a_bulk_create_stores_the_marks_and_drops_the_tags(self, project, batch):
        for port in (*batch, project.port(batch[0])):
            assert (port["description"], port["device_owner"], port["tags"]) == ("batch", "compute:kuryr", [])
        assert len({port["fixed_ips"][0]["ip_address"] for port in batch}) == 3

    def test_a_failed_binding_is_no_error_and_a_bound_port_is_down(self, batch):
        assert [port["binding:vif_type"] for port in batch] == ["ovs", "binding_failed", "unbound"]
        assert {port["status"] for port in batch} == {"DOWN"}
        assert batch[0]["binding:vif_details"]["bridge_name"] == "br-int"

    def test_a_repeated_filter_is_or_and_different_ones_are_and(self, project, subnet, batch):
        first, second, _ = ids = [port["id"] for port in batch]
        assert project.ids(id=[first, second, NOWHERE]) == sorted([first, second])
        assert project.ids(id=[first, second], **{"binding:host_id": project.host}) == [first]
        assert project.ids(description="batch") == sorted(ids)
        assert project.ids(description="bat") == []
        address = f"ip_address={batch[1]['fixed_ips'][0]['ip_address']}"
        assert project.ids(fixed_ips=[address, f"subnet_id={subnet['id']}"]) == [second]
        assert project.ids(fixed_ips=[address, f"subnet_id={NOWHERE}"]) == []
        assert project.ids(id=ids, fixed_ips=[f"subnet_id={NOWHERE}", f"subnet_id={subnet['id']}"]) == sorted(ids)
        assert project.refusal("GET", "/ports", colour="red") == (400, "HTTPBadRequest")

    def test_pages_follow_a_marker_that_must_still_exist(self, project, batch):
        first = project.do("GET", "/ports", project_id=project.id, description="batch", limit=2, fields=["id", "name"])
        [link] = [link["href"] for link in first["ports_links"] if link["rel"] == "next"]
        last = project.do("GET", "/ports", **parse_qs(urlsplit(link).query))
        assert first["ports"] + last["ports"] == [{"id": one, "name": ""} for one in sorted(p["id"] for p in batch)]
        assert "next" not in [link["rel"] for link in last.get("ports_links", ())]
        assert project.refusal("GET", "/ports", limit=2, marker=NOWHERE) == (404, "PortNotFound")

    def test_a_write_can_be_tied_to_a_revision(self, project, subnet):
        [port] = project.ports(project.request(subnet))
        path, stale = f"/ports/{port['id']}", {"If-Match": f"revision_number={project.port(port)['revision_number']}"}
        assert project.call("PUT", path, {}, {"port": {"name": "new"}}, stale).body["port"]["name"] == "new"
        assert project.refusal("PUT", path, {"port": {"name": "x"}}, stale) == (412, "RevisionNumberConstraintFailed")
        assert project.refusal("DELETE", path, None, stale) == (412, "RevisionNumberConstraintFailed")
        project.do("PUT", f"{path}/tags", {"tags": ["a", "b"]})
        assert (project.ids(tags="a,b"), project.ids(tags="a,c")) == ([port["id"]], [])
        project.do("DELETE", path)
        assert project.refusal("DELETE", path) == project.refusal("GET", path) == (404, "PortNotFound")

    def test_a_change_moves_the_stamp_and_no_list_can_be_filtered_by_it(self, project, subnet):
        [port] = project.ports(project.request(subnet))
        renamed = project.do("PUT", f"/ports/{port['id']}", {"port": {"name": "new"}})["port"]
        assert datetime.fromisoformat(port["updated_at"]) <= datetime.fromisoformat(renamed["updated_at"])
        assert project.refusal("GET", "/ports", changed_since=port["updated_at"]) == (400, "HTTPBadRequest")

    def test_addresses_are_given_out_in_no_order(self, project, subnet):
        ports = [project.ports(project.request(subnet))[0] for _ in range(4)]
        numbers = sorted(int(port["fixed_ips"][0]["ip_address"].rpartition(".")[2]) for port in ports)
        assert numbers != list(range(numbers[0], numbers[0] + 4))

    def test_a_bad_request_creates_none_of_its_batch(self, project, subnet):
        good = project.request(subnet, description="doomed")
        for bad, refusal in (
            ({"security_groups": [NOWHERE]}, (404, "SecurityGroupNotFound")),
            ({"fixed_ips": [{"subnet_id": NOWHERE}]}, (404, "SubnetNotFound")),
            ({"name": "n" * 256}, (400, "HTTPBadRequest")),
        ):
            assert project.refusal("POST", "/ports", {"ports": [good, good | bad]}) == refusal
        assert project.ids(description="doomed") == []

    def test_the_quota_refuses_a_whole_batch(self, project, subnet, batch):
        used = len(project.ids())
        project.do("PUT", f"/quotas/{project.id}", {"quota": {"port": used + 1}})
        try:
            assert project.refusal("POST", "/ports", {"ports": [project.request(subnet)] * 2}) == (409, "OverQuota")
            details = project.do("GET", f"/quotas/{project.id}/details")["quota"]["port"]
            assert details == {"limit": used + 1, "used": used, "reserved": 0}
        finally:
            project.do("PUT", f"/quotas/{project.id}", {"quota": {"port": -1}})

    def test_subnet_pools_and_subnets_run_out(self, project):
        pool = project.create("subnetpool", name="small", prefixes=["10.202.0.0/29"], default_prefixlen=29)
        small = project.subnet(subnetpool_id=pool["id"])
        assert (small["cidr"], small["gateway_ip"]) == ("10.202.0.0/29", "10.202.0.1")
        another = {name: small[name] for name in ("project_id", "network_id", "subnetpool_id", "ip_version")}
        assert project.refusal("POST", "/subnets", {"subnet": another}) == (500, "SubnetAllocationError")
        too_many = {"ports": [project.request(small)] * 6}
        assert project.refusal("POST", "/ports", too_many) == (409, "IpAddressGenerationFailure")
        project.ports(project.request(small))
        counts = project.do("GET", f"/network-ip-availabilities/{small['network_id']}")["network_ip_availability"]
        assert [(one["total_ips"], one["used_ips"]) for one in counts["subnet_ip_availability"]] == [(5, 1)]
        assert project.refusal("DELETE", f"/subnets/{small['id']}") == (409, "SubnetInUse")
        assert project.refusal("DELETE", f"/networks/{small['network_id']}") == (409, "NetworkInUse")

    def test_a_port_keeps_its_security_group_in_use(self, project, subnet):
        group = project.create("security_group", name="used")
        pair = {"ip_address": "10.96.0.0/16"}
        [port] = project.ports(project.request(subnet, security_groups=[group["id"]], allowed_address_pairs=[pair]))
        assert port["allowed_address_pairs"] == [pair | {"mac_address": port["mac_address"]}]
        assert project.refusal("DELETE", f"/security-groups/{group['id']}") == (409, "SecurityGroupInUse")
        bare = {"port_security_enabled": False, "allowed_address_pairs": []}
        assert project.refusal("PUT", f"/ports/{port['id']}", {"port": bare})[1] == "PortSecurityPortHasSecurityGroup"
        project.do("PUT", f"/ports/{port['id']}", {"port": bare | {"security_groups": []}})
        project.do("DELETE", f"/security-groups/{group['id']}")

    def test_stateful_and_stateless_groups_share_no_port(self, project, subnet):
        groups = [project.create("security_group", name=str(kind), stateful=kind)["id"] for kind in (True, False)]
        request = {"ports": [project.request(subnet, security_groups=groups)]}
        assert project.refusal("POST", "/ports", request) == (409, "SecurityGroupConflict")

    def test_a_security_group_takes_a_rule_once(self, project):
        place = {"security_group_id": project.create("security_group", name="rules")["id"], "direction": "ingress"}
        rule = {**place, "project_id": project.id, "ethertype": "IPv4", "remote_ip_prefix": "10.0.0.0/8"}
        project.create("security_group_rule", **rule)
        again = project.refusal("POST", "/security-group-rules", {"security_group_rule": rule})
        assert again == (409, "SecurityGroupRuleExists")
        listed = project.do("GET", "/security-group-rules", fields="remote_ip_prefix", **place)
        assert listed["security_group_rules"] == [{"remote_ip_prefix": "10.0.0.0/8"}]

    def test_subports_come_and_go_in_whole_batches(self, project, subnet):
        plain = project.request(subnet, device_owner="compute:kuryr", description="mark")
        parent, one, two, vms = project.ports(project.request(subnet), plain, plain, plain | {"device_id": "vm"})
        trunk = project.create("trunk", port_id=parent["id"])
        add, remove = (f"/trunks/{trunk['id']}/{verb}_subports" for verb in ("add", "remove"))
        assert project.do("PUT", add, subports((one, 7)))["sub_ports"] == subports((one, 7))["sub_ports"]
        assert project.refusal("PUT", add, subports((two, 7))) == (409, "DuplicateSubPort")
        assert project.refusal("PUT", add, subports((two, 8), (one, 9))) == (409, "TrunkPortInUse")
        assert project.refusal("PUT", add, subports((vms, 8))) == (409, "PortInUse")
        assert project.refusal("PUT", add, subports((two, 4095)))[0] == 400
        assert project.refusal("PUT", remove, subports((one, 7), (two, 8))) == (404, "SubPortNotFound")
        assert project.refusal("DELETE", f"/ports/{one['id']}") == (409, "PortInUseAsSubPort")
        details = project.port(parent)["trunk_details"]
        assert (details["trunk_id"], [sub["port_id"] for sub in details["sub_ports"]]) == (trunk["id"], [one["id"]])
        attached = project.port(one)
        assert (attached["device_owner"], attached["binding:host_id"]) == ("trunk:subport", "")

        assert project.do("PUT", remove, {"sub_ports": [{"port_id": one["id"]}]})["sub_ports"] == []
        detached = project.port(one)
        assert (detached["device_owner"], detached["status"], detached["description"]) == ("", "DOWN", "mark")
        project.do("PUT", add, subports((two, 7)))
        project.do("DELETE", f"/trunks/{trunk['id']}")
        assert project.port(two)["device_owner"] == ""
        assert project.refusal("PUT", remove, subports((two, 7))) == (404, "TrunkNotFound")

    def test_a_route_holds_its_router_interface(self, project, subnet):
        router = project.create("router")
        path, interface = f"/routers/{router['id']}", {"subnet_id": subnet["id"]}
        routes = {"router": {"routes": [{"destination": "10.96.0.0/16", "nexthop": "10.201.0.9"}]}}
        assert project.refusal("PUT", f"{path}/add_extraroutes", routes) == (400, "InvalidRoutes")
        added = project.do("PUT", f"{path}/add_router_interface", interface)
        assert project.ids(device_id=router["id"]) == [added["port_id"]]
        assert project.refusal("PUT", f"{path}/add_router_interface", interface) == (400, "BadRequest")
        for _ in range(2):
            assert (
                project.do("PUT", f"{path}/add_extraroutes", routes)["router"]["routes"] == routes["router"]["routes"]
            )
        leave = ("PUT", f"{path}/remove_router_interface", interface)
        assert project.refusal(*leave) == (409, "RouterInterfaceInUseByRoute")
        assert project.do("PUT", f"{path}/remove_extraroutes", routes)["router"]["routes"] == []
        project.do(*leave)
        assert project.refusal(*leave) == (404, "RouterInterfaceNotFoundForSubnet")

    def test_the_path_of_an_absent_extension_is_not_found(self, project):
        assert project.refusal("GET", "/no-such-things") == (404, "HTTPNotFound")

    def test_the_agents_show_their_host_their_program_and_whether_they_live(self, project):
        agents = project.do("GET", "/agents", fields=["id", "host", "binary", "alive"])["agents"]
        of_switch = [one for one in agents if one["binary"] in ("ovn-controller", "neutron-openvswitch-agent")]
        assert [one["alive"] for one in of_switch if one["host"] == project.host] == [True]

    def test_floating_ips_can_be_listed_by_address(self, project):
        network = project.create("network", **{"router:external": True})["id"]
        project.create("subnet", network_id=network, cidr="203.0.113.0/28", ip_version=4, enable_dhcp=False)
        wanted, _ = (project.create("floatingip", floating_network_id=network) for _ in range(2))
        listed = project.do("GET", "/floatingips", floating_ip_address=wanted["floating_ip_address"])["floatingips"]
        assert [one["id"] for one in listed if one["floating_network_id"] == network] == [wanted["id"]]
        assert project.do("GET", "/floatingips", floating_ip_address="198.51.100.254") == {"floatingips": []}

    def test_a_floating_ip_needs_a_router_and_quota_and_changes_only_at_its_revision(self, project):
        subnet = project.subnet(cidr="10.209.0.0/28")
        network = project.create("network", **{"router:external": True})["id"]
        project.create("subnet", network_id=network, cidr="198.51.100.0/28", ip_version=4, enable_dhcp=False)
        [port], router = project.ports(project.request(subnet)), f"/routers/{project.create('router')['id']}"
        on_port = {"floatingip": {"project_id": project.id, "floating_network_id": network, "port_id": port["id"]}}
        assert project.refusal("POST", "/floatingips", on_port) == (404, "ExternalGatewayForFloatingIPNotFound")
        project.do("PUT", router, {"router": {"external_gateway_info": {"network_id": network}}})
        project.do("PUT", f"{router}/add_router_interface", {"subnet_id": subnet["id"]})
        made = project.create("floatingip", description="mine", **on_port["floatingip"])
        assert project.refusal("POST", "/floatingips", on_port) == (409, "FloatingIPPortAlreadyAssociated")
        used = len(project.do("GET", "/floatingips", project_id=project.id)["floatingips"])
        project.do("PUT", f"/quotas/{project.id}", {"quota": {"floatingip": used}})
        assert project.refusal("POST", "/floatingips", on_port) == (409, "OverQuota")
        project.do("PUT", f"/quotas/{project.id}", {"quota": {"floatingip": -1}})

        path, stale = f"/floatingips/{made['id']}", {"If-Match": "revision_number=0"}
        project.do("PUT", f"{path}/tags/a:b")
        [listed] = project.do("GET", "/floatingips", description="mine", project_id=project.id)["floatingips"]
        assert (made["revision_number"], listed["tags"], listed["port_id"]) == (0, ["a:b"], port["id"])
        assert project.refusal("PUT", path, {"floatingip": {"port_id": None}}, stale)[0] == 412
        assert project.refusal("DELETE", path, None, stale)[0] == 412
        project.do("DELETE", f"{path}/tags/a:b")
        assert project.refusal("DELETE", f"{path}/tags/a:b") == (404, "TagNotFound")

    def test_a_port_takes_its_networks_port_security_unless_it_asks_for_its_own(self, project):
        network = project.create("network", port_security_enabled=False)["id"]
        subnet = project.create("subnet", network_id=network, cidr="10.203.0.0/28", ip_version=4, enable_dhcp=False)
        group = project.create("security_group", name="secured")["id"]
        asked = project.request(subnet, port_security_enabled=True, security_groups=[group])
        plain, secured = project.ports(project.request(subnet), asked)
        assert (plain["port_security_enabled"], secured["port_security_enabled"]) == (False, True)

    def test_floating_ips_can_be_listed_by_port(self, project, batch):
        assert project.do("GET", "/floatingips", port_id=[port["id"] for port in batch]) == {"floatingips": []}
