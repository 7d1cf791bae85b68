"""A node whose daemon cannot write its records."""


def test_a_full_disk_starts_no_pod_and_frees_no_port_until_there_is_room(world, node):
    world.start()
    ended, machine = world.start_pod(node), world.nodes[node]
    port_id = ended.port_id
    machine.disk_full = True
    ended.delete()
    waiting = world.create_pod(node)
    world.run(60)
    assert (ended.running, waiting.running) == (False, False)
    assert machine.inventory.spec.ports[port_id].release
    assert port_id not in machine.inventory.status.free

    machine.disk_full = False
    world.wait_for(waiting, seconds=10)
    world.wait_until(lambda: not machine.inventory.spec.ports[port_id].release, seconds=30)
    world.settle()
