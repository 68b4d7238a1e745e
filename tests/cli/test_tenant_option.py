from tests.support.chats import chat, user
from turnfold import Policy
from turnfold.storage.batches import batches
from turnfold.tenants import Tenant


def shows_no_key(text):
    return "\x1f" not in text and "x1f" not in text and "u001f" not in text


def test_conversations_are_listed_by_tenant_and_user_a_page_at_a_time(tf, cli):
    acme = tf.tenant("acme")
    tf.append("other", user("Hello."), user="ada")
    for id, owner in (("a", "ada"), ("b", "bo"), ("c", "ada")):
        acme.append(id, user("Hello."), user=owner)
    acme.update("c", title="[red]Refund\x1b[2J", metadata={"n": 1})

    first = cli("conversations", "--tenant", "acme", "--user", "ada", "--limit", 1)
    assert "[red]Refund\\x1b[2J" in first
    assert shows_no_key(first)
    [second] = cli("conversations", "--tenant", "acme", "--user", "ada", first.split()[-1], "--json")
    assert (second["tenant"], second["id"], second["user"], second["last_seq"]) == ("acme", "a", "ada", 1)
    assert [each["id"] for each in cli("conversations", "--json")] == ["other"]
    assert "no conversations of the user bo" in cli("conversations", "--user", "bo")
    assert "another tenant" in cli("conversations", first.split()[-1], code=1)
    assert "printable" in cli("conversations", "--tenant", "a\x1f", code=1)


def test_policies_are_applied_listed_explained_and_reset_for_one_tenant(tf, cli):
    for client in (tf, tf.tenant("acme"), tf.tenant("other")):
        client.append("c", chat(4))
    own = ("--tenant", "acme")
    assert cli("policy", "apply", "-", *own, input='name = "default"') == "default (tenant acme): created\n"
    assert "threshold 20 -> 30" in cli("policy", "apply", "-", *own, input='name = "default"\nthreshold = 30')

    def listed(*options):
        return [
            (p["tenant"], p["threshold"], p["conversations"])
            for p in cli("policy", "list", "--json", *options)
        ]

    assert listed() == [("default", 20, 2), ("acme", 30, 1)]
    assert (listed(*own), listed("--tenant", "other")) == ([("acme", 30, 1)], [("default", 20, 1)])
    assert "default (tenant acme)" in cli("policy", "list")
    assert [cli("policy", "show", "default", "--json", *each)["threshold"] for each in (own, ())] == [30, 20]
    assert cli("policy", "explain", "c", "--json", *own)["fold"]["threshold"] == 30
    assert cli("policy", "explain", "c", *own).startswith("c (tenant acme) follows the policy default")
    assert "no conversation 'd' in the tenant 'acme'" in cli("policy", "explain", "d", *own, code=1)

    tf.tenant("acme").set_policy(Policy("only"))
    assert "no shared policy" in cli("policy", "reset", "only", *own, code=1)
    cli("policy", "reset", "default", "--tenant", "default", code=2)
    assert "now the shared" in cli("policy", "reset", "default", *own)
    assert "already the shared" in cli("policy", "reset", "default", *own)
    assert tf.tenant("acme").get_policy().threshold == 20


def test_status_retry_rebuild_and_prune_keep_to_the_tenant_that_is_named(tf, cli, sql, start_worker):
    clients, own = [tf, tf.tenant("acme"), tf.tenant("acme 2")], ("--tenant", "acme")
    worker = start_worker()
    for client in clients:
        client.append("c", chat(22))
        client.wait("c")
    worker.kill()
    sql(
        "UPDATE turnfold.conversations SET due_at = now(), sweep_at = now(), failed_at = now(), "
        "parked = true, error_kind = 'rejected', error = 'No.', "
        "updated_at = now() - interval '9 days', listed_at = NULL"
    )

    def errors(*options):
        return sorted((e["tenant"], e["conversation"]) for e in cli("status", "--json", *options)["errors"])

    assert (errors(*own), len(errors())) == ([("acme", "c")], 3)
    assert cli("status", "--json", *own)["totals"]["turns"] == 22
    assert "c (tenant acme 2)" in (printed := cli("status"))
    assert shows_no_key(printed)

    cli("retry", Tenant("acme").key("c"), code=1)
    assert "Retrying 1 " in cli("retry", "--all", *own)
    assert "Retrying 1 " in cli("retry", "c")
    assert sql("SELECT turnfold.tenant_of(id) FROM turnfold.conversations WHERE parked") == [("acme 2",)]

    assert "Would rebuild 3 " in cli("rebuild", "--all", "--dry-run")
    assert "Rebuilding 1 " in cli("rebuild", "--all", *own)
    assert "Rebuilding 1 " in cli("rebuild", "c", *own)
    rebuilding = "SELECT turnfold.tenant_of(id) FROM turnfold.conversations WHERE draft_generation > 0"
    assert sql(rebuilding) == [("acme",)]

    assert cli("prune", "--idle-days", 7, "--json", "--tenant", "default")["conversations"] == 1
    assert cli("prune", "--idle-days", 7, "--json", *own)["conversations"] == 1
    assert [len(client.conversations()) for client in clients] == [0, 0, 1]


def test_a_tenants_batches_hold_its_keys_and_no_other(tf):
    tenants = [Tenant(name) for name in ("default", "a", "a b", "ab")]
    ids = ["\x01", "\x1e\U0010ffff", "\x1f", "\x1fa\x1fc", " c", "c", "\U0010ffff" * 200]
    keys = [tenant.key(id) for tenant in tenants for id in ids]
    for tenant in tenants:
        for id in ids:
            tf.tenant(tenant.name).append(f"{id}.", [])
    for tenant in tenants:
        found = list(batches(tf._database, 2, tenant=tenant))
        held = [
            key for key in keys for first, last in found if first <= key and (last is None or key <= last)
        ]
        assert held == [tenant.key(id) for id in ids]
