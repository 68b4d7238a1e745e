from tests.support.chats import user

HOSTILE = "Likes \x1b[31m[bold]tea[/bold]."


def test_an_operator_lists_adds_and_forgets_a_tenants_facts(tf, cli):
    acme = tf.tenant("acme")
    said = ["I am vegan.", "Ship the order to Oslo.", "Ship it to Bergen instead."]
    acme.append("c", list(map(user, said)), user="ada")
    acme.update("c", title="Crates\x1b[2J")
    tenant = ("--tenant", "acme")

    id = cli("facts", "add", "c", HOSTILE, *tenant).strip()
    listed = cli("facts", "list", "--user", "ada", "--json", *tenant)
    assert [fact["id"] for fact in listed] == [fact.id for fact in acme.facts("c")]
    shown = cli("show", "c", "--json", *tenant)
    assert (shown["facts"], shown["user"], shown["conversation"]) == (listed, "ada", "c")
    printed = cli("facts", "list", "c", *tenant), cli("show", "c", *tenant)
    for each in printed:
        assert "Oslo. (replaced by turn 3)" in each and r"\x1b[31m[bold]tea" in each
        assert "\x1b" not in each and "\x1f" not in each
    assert id in printed[0] and "Crates" in printed[1]
    assert "(not in the context: over the budget)" in cli("show", "c", "--max-tokens", 20, *tenant)

    assert "no fact has that id" in cli("facts", "forget", id, code=1)
    assert "forgotten" in cli("facts", "forget", id, *tenant)
    assert [fact.text for fact in acme.facts("c")] == said
    for command in (("show", "c"), ("facts", "list", "c")):
        assert "there is no conversation 'c'" in cli(*command, code=1)
    assert "one of the two" in cli("facts", "list", code=2)
