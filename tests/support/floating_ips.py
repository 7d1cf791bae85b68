"""A simulated cloud with an external network, and a namespace that may use it."""

from kuryr_pool.model.choices import FLOATING_IP
from tests.support.simulation.cloud import MARK


class Outside:
    """The namespace `shop` may allocate from the network `public`, and use the user's floating IP `own`."""

    def __init__(self, world):
        self._world = world
        self.network = world.neutron.add_external_network()
        self.own = self.make(description="the shop's front door")
        self.address = self.own["floating_ip_address"]
        self.allow(externalNetworks=["public"], floatingIPs=[self.address])
        world.add_namespace("shop", team="shop")

    def allow(self, **allowed):
        self._world.put_profile("shop", allowed=allowed)

    def make(self, **fields):
        neutron = self._world.neutron
        return neutron.create(
            "floatingip", **{"floating_network_id": self.network, "project_id": neutron.project} | fields
        )

    def pod(self, wish, node="node1", **details):
        return self._world.create_pod(node, "shop", annotations={FLOATING_IP: wish}, **details)

    def served(self, wish, node="node1", **details):
        pod = self.pod(wish, node, **details)
        self._world.wait_until(lambda: pod.running and pod.floating_ip, seconds=60)
        return pod

    def spend_quota(self):
        store, project = self._world.neutron.store, self._world.neutron.project
        store.quotas[project]["floatingip"] = store.floatingips.count("project_id", project)

    def now(self, floating_ip):
        return self._world.neutron.store.floatingips[floating_ip["id"]]

    def point(self, floating_ip, port_id):
        self._world.neutron.admin("PUT", f"/floatingips/{floating_ip['id']}", {"floatingip": {"port_id": port_id}})

    def allocated(self):
        return [one for one in self._world.neutron.store.floatingips.rows.values() if MARK in one["description"]]

    def leading_to(self, port_id):
        return [one["floating_ip_address"] for one in self._world.neutron.store.floatingips.where("port_id", port_id)]

    def is_as_its_user_left_it(self):
        own = self.now(self.own)
        return (own["port_id"], own["tags"], own["description"]) == (None, [], self.own["description"])
