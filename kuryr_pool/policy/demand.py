"""Which queries the controller is to answer. One namespace's cannot take all its memory."""

from collections.abc import Collection, Mapping

from kuryr_pool.policy.permits import queries
from kuryr_pool.policy.policies import NetworkPolicy, in_force
from kuryr_pool.policy.selectors import PodQuery, Query

LINGER = 30.0  # for which a query is still answered: a node may hear late that its policy has gone
# The addresses that one namespace's selectors may stand for.
MOST_ADDRESSES, MORE_FOR_A_POD = 100_000, 10


class Demand:
    """The caller does the locking."""

    def __init__(self) -> None:
        self._asked: dict[str, dict[NetworkPolicy, frozenset[Query]]] = {}  # by namespace
        self._wanted: dict[str, frozenset[Query]] = {}
        self._users: dict[Query, int] = {}  # how many namespaces
        self._unused: dict[Query, float] = {}  # and since when
        self.refused: Mapping[NetworkPolicy, str] = {}  # until they change; replaced whole

    def __bool__(self) -> bool:
        return bool(self._users)

    @property
    def next_end(self) -> float | None:
        return min(self._unused.values()) + LINGER if self._unused else None

    def follow(self, namespace: str, policies: Collection[NetworkPolicy], now: float) -> list[Query]:
        """These are now all of the namespace's. Return the queries that are new."""
        before = self._asked.pop(namespace, {})
        if asked := {one: before[one] if one in before else queries(one) for one in in_force(policies)}:
            self._asked[namespace] = asked
        self.refused = {one: why for one, why in self.refused.items() if one.namespace != namespace or one in asked}
        return self._count(namespace, now)

    def ended(self, now: float) -> list[Query]:
        """Return those that are no longer to be answered."""
        ended = [query for query, since in self._unused.items() if since + LINGER <= now]
        for query in ended:
            del self._unused[query], self._users[query]
        return ended

    def refuse_excess(self, sizes: Mapping[str, int], pods: int) -> list[NetworkPolicy]:
        """Give up the selectors of the heaviest policies of each namespace that is past its limit, and return those."""
        most, refused = MOST_ADDRESSES + MORE_FOR_A_POD * pods, []

        def weight(asked: frozenset[Query]) -> int:
            return sum(sizes.get(query.key, 0) for query in asked if isinstance(query, PodQuery))

        for namespace in list(self._wanted) if sum(sizes.values()) > most else ():
            policies = self._asked[namespace]
            by_weight = sorted(policies, key=lambda policy: (weight(policies[policy]), policy.name))
            while weight(self._wanted.get(namespace, frozenset())) > most:
                refused.append(heaviest := by_weight.pop())
                policies[heaviest] = frozenset(one for one in policies[heaviest] if not isinstance(one, PodQuery))
                why = f"its namespace's selectors stand for over {most} addresses; only its ipBlocks hold"
                self.refused = {**self.refused, heaviest: why}
                self._count(namespace, -LINGER)
        return refused

    def _count(self, namespace: str, now: float) -> list[Query]:
        wanted = frozenset[Query]().union(*self._asked.get(namespace, {}).values())
        before = self._wanted.pop(namespace, frozenset())
        if wanted:
            self._wanted[namespace] = wanted
        new = [query for query in wanted - before if query not in self._users]
        for query in wanted - before:
            self._users[query] = self._users.get(query, 0) + 1
            self._unused.pop(query, None)
        for query in before - wanted:
            self._users[query] -= 1
            if not self._users[query]:
                self._unused[query] = now
        return new
