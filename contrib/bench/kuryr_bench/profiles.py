"""How much of each measurement is taken."""

from collections.abc import Sequence
from dataclasses import dataclass

from .starts import FIRST_PACKET, RUNNING, Work

_SIZES = (1, 5, 10, 20, 30, 40, 50)


@dataclass(frozen=True)
class Profile:
    metal: Work
    nested: Work
    ovs: Work
    churn_seconds: int
    throughput_rounds: int
    policy_rounds: int
    policy_changes: int
    density_pods: int
    footprint_pods: int
    failover_rounds: int
    demand_hours: float
    scale_nodes: Sequence[int]
    standin_nodes: Sequence[int]
    idle_seconds: int


PROFILES = {
    "smoke": Profile(
        metal=Work([(1, 2)], [(2,)], {FIRST_PACKET: 2, RUNNING: 1}, slow=(2,)),
        nested=Work([(1,)], [(1,)], {FIRST_PACKET: 1, RUNNING: 1}, slow=(1,)),
        ovs=Work([(1,)], [], {FIRST_PACKET: 2}, slow=(1,)),
        churn_seconds=4,
        throughput_rounds=1,
        policy_rounds=1,
        policy_changes=4,
        density_pods=5,
        footprint_pods=2,
        failover_rounds=1,
        demand_hours=0.5,
        scale_nodes=(3,),
        standin_nodes=(3,),
        idle_seconds=1,
    ),
    "quick": Profile(
        metal=Work([(1, 50)] * 3, [(1, 50)], {FIRST_PACKET: 10, RUNNING: 3}, slow=(10,)),
        nested=Work([(1, 5)], [(1,)], {FIRST_PACKET: 5, RUNNING: 2}, slow=(1,)),
        ovs=Work([(1, 10)], [], {FIRST_PACKET: 10}, slow=(1, 10)),
        churn_seconds=20,
        throughput_rounds=3,
        policy_rounds=3,
        policy_changes=100,
        density_pods=50,
        footprint_pods=110,
        failover_rounds=1,
        demand_hours=2,
        scale_nodes=(100,),
        standin_nodes=(500,),
        idle_seconds=10,
    ),
    "default": Profile(
        metal=Work([(1, 1, 1, 1, 1, 50)] * 2, [(1, 50)], {FIRST_PACKET: 10, RUNNING: 5}, slow=(1, 1, 1, 50), runs=3),
        nested=Work([(1, 10)], [(1, 5)], {FIRST_PACKET: 5, RUNNING: 2}, slow=(1,)),
        ovs=Work([(1, 1, 1, 20)] * 3, [], {FIRST_PACKET: 10}, slow=(1, 1, 1, 1, 1, 20)),
        churn_seconds=40,
        throughput_rounds=20,
        policy_rounds=6,
        policy_changes=200,
        density_pods=250,
        footprint_pods=110,
        failover_rounds=2,
        demand_hours=6,
        scale_nodes=(100, 1000),
        standin_nodes=(500, 5000),
        idle_seconds=30,
    ),
    "full": Profile(
        metal=Work([_SIZES] * 5, [_SIZES] * 5, {FIRST_PACKET: 20, RUNNING: 10}, slow=_SIZES, runs=3),
        nested=Work([_SIZES] * 3, [_SIZES], {FIRST_PACKET: 10, RUNNING: 5}, slow=_SIZES),
        ovs=Work([_SIZES] * 5, [], {FIRST_PACKET: 20}, slow=_SIZES, runs=3),
        churn_seconds=300,
        throughput_rounds=30,
        policy_rounds=10,
        policy_changes=1000,
        density_pods=250,
        footprint_pods=110,
        failover_rounds=10,
        demand_hours=24,
        scale_nodes=(100, 1000),
        standin_nodes=(500, 5000),
        idle_seconds=300,
    ),
}
