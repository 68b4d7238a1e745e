from tests.support.chats import chat
from turnfold import Policy


def test_a_user_or_a_tenant_is_erased_only_after_a_yes(tf, cli):
    acme = tf.tenant("acme")
    acme.set_policy(Policy("own"))
    for client in (tf, acme):
        client.append("a", chat(3), user="ada\x1b[2J")
        client.append("b", chat(2), user="bob")
    ada = ("erase", "user", "ada\x1b[2J", "--tenant", "acme")
    whose = r"of the user 'ada\x1b[2J' in the tenant 'acme'"

    assert cli(*ada, "--dry-run", "--yes") == f"Would erase 1 conversation and 3 turns {whose}.\n"
    for answer in ("n\n", "\n", ""):
        assert "This cannot be undone." in cli(*ada, input=answer, code=1)
        cli("erase", "tenant", "acme", input=answer, code=1)
    assert "the user is empty" in cli("erase", "user", "", "--yes", code=1)
    assert "the tenant is ''" in cli("erase", "tenant", "", "--yes", code=1)
    assert len(acme.conversations()) == 2

    assert cli(*ada, input="y\n").endswith(f"Erased 1 conversation {whose}.\n")
    assert [each.id for each in acme.conversations()] == ["b"]
    assert "Erased 1 conversation of the tenant 'acme'" in cli("erase", "tenant", "acme", "--yes")
    assert (len(acme.conversations()), len(tf.conversations())) == (0, 2)
