"""What the controller checks before it starts."""

import pytest

from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.kube.client import KubeClient
from kuryr_pool.neutron.api import Api
from kuryr_pool.neutron.cloud import Cloud
from kuryr_pool.neutron.mark import Mark
from kuryr_pool.startup.checks import check_surroundings


def check(world):
    kube = KubeClient(world.kube, "http://kubernetes.invalid", dict, connect_timeout=1)
    check_surroundings(world.settings, kube, Cloud(Api(world.neutron), Mark("")))


@pytest.mark.parametrize("mode", [{"ipv6_address_mode": "slaac"}, {"ipv6_ra_mode": "dhcpv6-stateless"}])
def test_a_subnet_that_gives_every_port_an_address_must_be_a_pod_subnet(world, mode):
    neutron = world.neutron
    network = neutron.store.subnets[neutron.subnet]["network_id"]
    neutron.create("subnet", network_id=network, cidr="fd01::/64", ipv6_address_mode="dhcpv6-stateful")
    check(world)
    automatic = neutron.create("subnet", network_id=network, cidr="fd00::/64", **mode)["id"]
    with pytest.raises(ConfigError, match=f"{automatic}.*pod_subnets"):
        check(world)
    world.configure(pod_subnets=(neutron.subnet, automatic))
    check(world)
