"""A Neutron whose bulk creates take time, and go on after the caller has given up."""

from tests.support.fault_rules import FOREVER, ReplyLostError


class SlowCreates:
    """As ML2 does, it stores a batch's ports together when half of the time has passed, and then binds one by one."""

    def __init__(self, world, seconds_a_port, times=FOREVER):
        self._world = world
        self._seconds_a_port = seconds_a_port
        self._under_way = []  # the ids of a batch's ports, once they are stored
        self.sizes = []
        self.spoilt = 0  # batches that someone touched before they were done, which Neutron answers with a 500
        self.most_at_once = 0
        self.rule = world.neutron.faults.on("POST /ports", self._create, times)

    def _create(self, work):
        world = self._world
        count = len(world.neutron.faults.calls[-1].body["ports"])
        takes, batch, answers = count * self._seconds_a_port, {}, []
        self.sizes.append(count)
        self._under_way.append(batch)
        self.most_at_once = max(self.most_at_once, len(self._under_way))

        def store():
            answers.append(answer := work())
            for position, port in enumerate(answer.body.get("ports", ()), 1):
                batch[port["id"]] = port["binding:vif_type"]
                world.neutron.force(port["id"], **{"binding:vif_type": "unbound"})
                world.later(takes / 2 * position / count, lambda port_id=port["id"]: bind(port_id))

        def bind(port_id):
            store = world.neutron.store
            self.spoilt += port_id not in store.ports.rows or port_id in store.trunk_of_subport
            if batch[port_id] != "unbound":  # Neutron leaves a port that was made with no host as it is by then.
                world.neutron.force(port_id, **{"binding:vif_type": batch[port_id]})

        world.later(takes / 2, store)
        world.later(takes + 0.001, lambda: self._under_way.pop(0))
        timeout = world.settings.neutron.timeout
        world.run(min(takes + 0.002, timeout))
        if takes >= timeout:
            raise ReplyLostError
        return answers[0]
