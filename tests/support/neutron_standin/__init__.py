"""A stateful Neutron with ML2/OVN, in memory, for faults and scale. It passes the same contract as the real one."""

from tests.support.neutron_standin.api import NeutronStandIn

__all__ = ["NeutronStandIn"]
