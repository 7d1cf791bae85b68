"""One controller process for the length of its lead: the real Term, with its threads replaced by turns."""

import contextlib
import json
import math

from kuryr_pool.controller.metrics import Metrics
from kuryr_pool.controller.term import Term
from kuryr_pool.kube.client import KubeClient, KubeError
from kuryr_pool.model.trouble import NotYetError
from kuryr_pool.startup.checks import check_options
from kuryr_pool.startup.identity import cluster_id
from tests.support.fault_rules import Crash
from tests.support.kube_standin import Feed

CLUSTER_ID = "this-cluster"
SERVICE_RANGE = "10.96.0.0/16"


def _due(queue):
    """Unlike `next_due`, this leaves out a key that is running further up the stack."""
    return min((when for key, when in queue._due.items() if key not in queue._running), default=math.inf)


class Leader:
    def __init__(self, world):
        check_options(world.settings)
        self._world = world
        self._busy = []
        self.dead = False
        self.leading = True  # as far as it knows
        self.metrics = Metrics()
        kube = KubeClient(self, "http://kubernetes.invalid", dict, connect_timeout=1)
        clocks = (world.clock, world.clock)
        self.term = Term(world.settings, self._identify(kube), kube, self, self._check_leading, self.metrics, *clocks)
        self.feeds = {feed.resource: feed for feed in (Feed(world.kube, one) for one in self.term.informers)}

    def _identify(self, kube):
        """The program tries until the API server answers. An outage is left to the recovery."""
        with contextlib.suppress(KubeError):
            return cluster_id(self._world.settings, kube)
        return cluster_id(self._world.settings, self._world.kube.flawless_client)

    def turns(self):
        """Return what its threads could do next. Each returns whether it did anything."""
        if not self.term.recovered:
            return [self._recover]
        feeds = [feed.deliver for feed in self.feeds.values() if feed.behind and not feed.paused]
        now = self._world.now
        return feeds + [lambda queue=queue: self._work(queue) for queue in self._idle() if _due(queue) <= now]

    def next_due(self):
        if not self.term.recovered:
            return self._world.now + 1
        return min((_due(queue) for queue in self._idle()), default=math.inf)

    def _idle(self):
        """The queues with a free worker. A worker is busy while the world goes on during its call."""
        waits_for_audit = None if self.term.auditor.tried.is_set() or self._busy else self.term.pods.queue
        queues = [one for one in self.term.queues if one._due and one is not waits_for_audit]
        return [one for one in queues if self._busy.count(one) < len(one._threads)]

    def _recover(self):
        try:
            for feed in self.feeds.values():
                feed.relist()
        except KubeError:
            return False
        self._world.judge.took_over(self)
        self.term.recover()
        return True

    def _work(self, queue):
        self._busy.append(queue)
        try:
            return queue.run_due()
        finally:
            self._busy.pop()

    def _check_leading(self):
        if not self.leading:
            raise NotYetError("the Lease has run out")

    # Its connections

    def send(self, *request):
        return self._while_alive(self._world.neutron.send, *request)

    def project_exists(self, project):
        return self._while_alive(self._world.neutron.project_exists, project)

    def project_name(self, project):
        return self._while_alive(self._world.neutron.project_name, project)

    def projects_named(self, name):
        return self._while_alive(self._world.neutron.projects_named, name)

    def urlopen(self, method, url, body, headers, **_):
        if "/kube-node-lease/" in url:
            self._world.renew_node_leases()
        if method == "PATCH" and "/pods/" in url and isinstance(json.loads(body), list):
            self._world.judge.offered(self, json.loads(body))
        return self._while_alive(self._world.kube.urlopen, method, url, body, headers)

    def _while_alive(self, call, *arguments):
        try:
            return call(*arguments)
        finally:
            if self.dead:  # killed while it waited for the answer
                raise Crash
