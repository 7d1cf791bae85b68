"""What the command says of NetworkProfiles."""


def test_status_doctor_and_explain_name_a_wrong_profile_until_it_is_corrected(cli, world):
    world.add_namespace("shop", team="red")
    world.put_profile("red", securityGroups=["none"])
    cli.start()
    world.create_pod(namespace="shop", name="web")
    world.run(5)

    def levels():
        return [one["level"] for one in cli.run("doctor", "-o", "json").json["findings"] if one["check"] == "profiles"]

    assert levels() == ["error"]
    assert "SecurityGroupNotFound: red: No security group 'none'" in cli.run("status").out
    explained = cli.run("explain", "shop/web").out
    assert ("NetworkProfile red selects its namespace." in explained, "'none'" in explained) == (True, True)

    world.put_profile("red")
    world.run(5)
    assert (levels(), cli.run("status", "-o", "json").json["troubles"]) == (["ok"], [])
