"""What explain makes of a word that is no pod's name and no pooled port's address."""


def test_an_id_that_is_cut_short_finds_its_port(cli, world):
    cli.start()
    pod = world.start_pod()

    for word in (pod.port_id[:8], pod.port_id[:13].upper(), pod.port_id[:-1]):
        assert cli.ask("explain", word)["summary"] == f"Pod default/{pod.name} holds it."
    assert "0 of our ports' ids begin so" in cli.run("explain", "00000000").err


def test_a_pod_whose_name_looks_like_an_id_or_an_address_is_still_found(cli, world):
    cli.start()
    for name in ("deadbeef", "1.2"):
        pod = world.start_pod(name=name)
        assert cli.ask("explain", name)["ports"][0]["id"] == pod.port_id


def test_a_malformed_address_is_called_so(cli):
    cli.start()
    for word in ("10.10.0.999", "10.10.0", "fd00:::1", "fa:16:3e:00:00", "10.10.0.999/24", "10.10.0.9/33"):
        outcome = cli.run("explain", word)
        assert (outcome.status, f"{word!r} is not an address" in outcome.err) == (1, True), outcome


def test_the_routers_interface_is_ours_only_on_a_namespaces_subnet(cli, world):
    world.add_namespace("shop")
    cli.start(pod_subnets_driver="namespace")
    subnet = world.start_pod(namespace="shop").port["fixed_ips"][0]["subnet_id"]
    made, given = (world.neutron.store.subnets[one]["gateway_ip"] for one in (subnet, world.neutron.subnet))

    assert "that this cluster made for namespace shop" in cli.ask("explain", made)["summary"]
    assert "not this cluster's" in cli.ask("explain", given)["summary"]


def test_a_floating_ip_leads_to_the_pod_behind_it(cli, world):
    cli.start()
    pod = world.start_pod()
    world.run(15)
    unused, used = (world.neutron.create("floatingip", port_id=one) for one in (None, pod.port_id))

    answer = cli.ask("explain", used["floating_ip_address"])

    assert answer["summary"].endswith(f"Pod default/{pod.name} holds it.")
    assert [port["id"] for port in answer["ports"]] == [pod.port_id]
    assert "leads to no port" in cli.ask("explain", unused["floating_ip_address"])["summary"]
