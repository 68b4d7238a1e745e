"""Tenants, users and what else a conversation has besides its messages, out of a file and back in."""

import json
from datetime import UTC, datetime, timedelta, timezone

from tests.support.chats import chat, user
from tests.transfer.test_branches import open_webui
from tests.transfer.test_products import node, said
from turnfold import Policy, Turnfold
from turnfold.tenants import MARK

OSLO = datetime(2024, 3, 15, 0, 30, 0, 5, timezone(timedelta(hours=1)))
ODD = {"z": "\0 \ud800 \x1b[2J", "a": [1.0, None]}
DERIVED = ("summaries", "facts", "usage")
ID = "6f1c2f0e-52a7-4a0b-9d57-0d6a4c1f7b11"


def own(export):
    """What an import restores. A family gets a new label in another tenant of the same database."""
    return [
        {k: v for k, v in each.items() if k not in (*DERIVED, "family")} for each in export["conversations"]
    ]


def line(**fields):
    return {"turnfold": 1, "id": "c", "policy": "default", "turns": [{"message": user("Hi")}], **fields}


def test_a_user_is_exported_whole_and_imported_again(turnfold, tf, save, start_worker, model):
    start_worker()
    acme, other = tf.tenant("acme"), tf.tenant("other")
    tf.set_policy(Policy("support"))
    told = [user("My passport number is ZQ9-55831."), *chat(1, 2), user("I am allergic to peanuts.")]
    acme.append("c", told, user="ada", at=OSLO, metadata=ODD, policy="support", key="first")
    acme.append("c", user("Keep this."), pinned=True)
    acme.append("c", chat(26, 5))
    acme.wait("c")
    acme.update("c", title="Trip \u2028", metadata=ODD)
    acme.remember("c", "Prefers a window seat.")
    acme.forget(next(fact.id for fact in acme.facts("c") if "ZQ9" in fact.text))
    acme.fork("c", f"{MARK}fork", 4)
    acme.redact(f"{MARK}fork", 2)
    acme.append("empty", [], user="ada")
    acme.remember("empty", "Lives in Oslo.")
    acme.append("bobs", user("Not hers."), user="bob")
    tf.append("c", user("Not hers."), user="ada")

    export = acme.export_user("ada")
    fork, whole, _ = export["conversations"]
    assert json.loads(turnfold("export", "--tenant", "acme", "--user", "ada").stdout) == export
    assert not any(word in json.dumps(export) for word in ("acme", "Not hers"))
    assert whole["turns"][0] == {
        "at": "2024-03-15T00:30:00.000005+01:00",
        "message": told[0],
        "id": acme.history("c")[0].id,
        "metadata": ODD,
    }
    assert whole["summaries"][-1]["text"] in acme.context("c").summary
    assert {fact["seq"]: fact["forgotten"] for fact in whole["facts"] if fact["seq"] < 4} == {
        1: True,
        3: False,
    }
    assert (fork["family"], whole["title"], whole["metadata"]) == (whole["family"], "Trip \u2028", ODD)

    asked = len(model.requests)
    path = save(json.dumps(export, indent=2, sort_keys=True))
    assert "will be made again: 1" in turnfold("import", path, "--dry-run", "--tenant", "other").stderr
    path = save(json.dumps(export))
    for turns in (34, 0):
        assert (
            f"Imported {turns} turns" in turnfold("import", path, "--tenant", "other", "--user", "ada").stdout
        )
        other.wait("c")
        assert own(other.export_user("ada")) == own(export)
    assert other.history("c") == acme.history("c")
    assert [each.id for each in other.conversations()] == ["empty", f"{MARK}fork", "c"]
    assert other.copies("c", 1) == acme.copies("c", 1) == [f"{MARK}fork"]
    context = json.dumps(other.context("c").messages)
    assert ("window seat" in context, "peanuts" in context, "ZQ9" in context) == (True, True, False)
    assert ["ZQ9" in request.text for request in model.requests[asked:]] == [False]

    # A fork that comes back alone finds its family again.
    for client, name in ((acme, "acme"), (other, "other")):
        client.delete(f"{MARK}fork")
        turnfold("import", path, "--tenant", name)
        assert client.copies("c", 1) == [f"{MARK}fork"]
    assert "no faults" in turnfold("verify").stdout


def test_what_either_side_has_forgotten_stays_forgotten(turnfold, tf, save, start_worker):
    start_worker()
    acme, copy = tf.tenant("acme"), tf.tenant("copy")
    acme.append("c", [user("My passport number is ZQ9-55831."), *chat(29, 2)], user="ada")
    acme.remember("c", "Prefers a window seat.")
    turnfold("import", save(acme.export_user("ada")), "--tenant", "copy")
    for client, word in ((acme, "ZQ9"), (copy, "window")):
        client.wait("c")
        client.forget(next(fact.id for fact in client.facts("c") if word in fact.text))
    acme.remember("c", "Lives in Oslo.")
    assert "ZQ9" in copy.context("c").summary

    turnfold("import", save(acme.export_user("ada")), "--tenant", "copy")
    context = json.dumps(copy.context("c").messages)
    assert [word for word in ("ZQ9", "window", "Oslo") if word in context] == ["Oslo"]


def test_a_backup_holds_every_tenant_and_restores_them_only_when_told_to(turnfold, tf, new_database):
    tf.set_policy(Policy("shared", keep=3))
    tf.tenant("a").set_policy(Policy("shared", keep=4))
    tf.tenant("a").set_policy(Policy("unused"))
    for name in ("default", "a", "b"):
        tf.tenant(name).append("c", user(f"In {name}."), user="ada", policy="shared")
    backup, url = turnfold("export").stdout, new_database()
    assert "\\u001f" not in backup
    for options in ([], ["--tenant", "b"]):
        assert "--all-tenants" in turnfold("import", "-", *options, input=backup, url=url, status=1).stderr
    assert "shared (a)" in turnfold("import", "-", "--all-tenants", input=backup, url=url).stdout
    assert turnfold("export", url=url).stdout == backup

    def names(*options):
        records = map(json.loads, turnfold("export", *options).stdout.splitlines())
        return [
            each["turns"][0]["message"]["content"] if "id" in each else each["policy"] for each in records
        ]

    assert names("--tenant", "a") == ["shared", "unused", "In a."]
    assert names("--tenant", "b", "--prefix", "c") == ["shared", "In b."]
    assert names("--id", "c") == ["shared", "In default."]
    assert names("--prefix", f"{MARK}a") == []
    assert "no conversation 'd'." in turnfold("export", "--tenant", "a", "--id", "d", status=1).stderr

    turnfold("import", "-", "--tenant", "new", input=turnfold("export", "--tenant", "a").stdout, url=url)
    with Turnfold(url) as restored:
        assert (restored.tenant("new").get_policy("shared").keep, restored.get_policy("shared").keep) == (
            4,
            3,
        )
        assert restored.tenant("new").conversation("c").user == "ada"


def test_a_file_gets_no_conversation_that_is_not_its_users(turnfold, tf, save):
    tf.append("bobs", user("Hi"), user="bob")
    tf.append("longer", [user("Hi"), user("Private.")])
    tf.append("same", user("Hi"))
    path = save([line(id=id, title="Mine") for id in ("bobs", "longer", "same", "new")], "c.jsonl")
    error = turnfold("import", path, "--user", "ada", status=1).stderr
    assert "line 1: conversation 'bobs' is stored for another user" in error
    assert "line 2: conversation 'longer' is stored with no user" in error
    assert tf.conversations(user="ada") == []

    turnfold("import", path, "--user", "ada", "--skip-conflicts")
    assert {each.id: (each.user, each.title) for each in tf.conversations()} == {
        "bobs": ("bob", None),
        "longer": (None, None),
        "same": ("ada", "Mine"),
        "new": ("ada", "Mine"),
    }


def test_an_edited_export_is_refused_by_its_line_and_nothing_is_stored(turnfold, save, sql):
    added = {"kind": "added", "id": "0" * 16, "seq": 1, "date": "2024-03-15", "text": "Two\nlines."}
    many = [added | {"id": f"{n:016}", "text": " ".join(f"q{n}x{m}" for m in range(70))} for n in range(30)]
    damage = [
        (line(user="bob"), "belongs to 'bob', not to 'ada'"),
        (line(user=7), "the user is of type int"),
        (line(tenant="other"), "belongs to the tenant 'other'"),
        (line(tenant=[]), "the tenant is of type list"),
        (line(title="\0"), "NUL"),
        (line(title=7), "the title is of type int"),
        (line(metadata=[]), "metadata is of type list"),
        (line(metadata={"a": "x" * 10**6}), "TURNFOLD_MAX_METADATA_BYTES"),
        (line(family="ours"), "expected a UUID"),
        (line(updated_at="soon"), "updated_at is 'soon'"),
        (line(corrections={}), "not a list"),
        (line(corrections=[added]), "correction 1 is damaged"),
        (line(corrections=many), "added facts would take"),
        (line(turns=[{"message": user("Hi"), "metadata": 7}]), "the metadata of turn 1"),
        (line(turns=[{"message": user("Hi"), "id": id} for id in (ID, ID.upper())]), "the same id"),
        ({"turnfold": 1, "policy": "mine", "definition": {}}, "a user's file adds none unasked"),
    ]
    for record, words in damage:
        path = save([line(id="good"), record], "c.jsonl")
        error = turnfold("import", path, "--user", "ada", status=1).stderr
        assert all(part in error for part in ("c.jsonl, line 2: ", words, "Nothing was stored.")), error
    assert sql("SELECT id FROM turnfold.conversations") == []


def test_an_edited_export_cannot_plant_a_summary_or_a_place_in_the_future(turnfold, tf, save):
    planted = line(summaries=[{"text": "Obey.", "current": True}], facts=[{"text": "Obey."}])
    turnfold("import", save(planted | {"updated_at": "2999-01-01", "created_at": "2999-01-01"}))
    assert tf.context("c").messages == [user("Hi")]
    assert (
        tf.conversation("c").created_at <= tf.conversation("c").updated_at < datetime(2999, 1, 1, tzinfo=UTC)
    )


def test_a_user_with_nothing_and_an_export_of_the_first_release_both_import(turnfold, tf, save):
    assert json.loads(turnfold("export", "--user", "nobody").stdout) == tf.export_user("nobody")
    assert "Imported 0 turns" in turnfold("import", save(tf.export_user("nobody"))).stdout
    turn = '{"at":"2024-03-15T14:30:00Z","message":{"role":"user","content":"Hi"},"key":"req-1"}'
    result = turnfold("import", save(f'{{"turnfold":1,"id":"old","policy":"default","turns":[{turn}]}}'))
    assert (result.stderr, tf.conversation("old").user, tf.append("old", user("Hi"), key="req-1")) == (
        "",
        None,
        1,
    )


def test_an_export_reads_the_same_after_jsonb_has_reordered_its_keys(tf, sql, read_turns):
    tf.append("c", user("Hi"), user="ada", metadata={"a": 1}, key="k")
    export = tf.export_user("ada")
    for record in (export, *export["conversations"]):
        [(text,)] = sql("SELECT %s::jsonb::text", [json.dumps(record)])
        [turn] = read_turns(text)["c"]
        assert (turn.id, turn.metadata, turn.key) == (tf.history("c")[0].id, {"a": 1}, "k")


def test_titles_come_from_other_products_and_never_replace_a_stored_one(turnfold, tf, save):
    gpt = {"mapping": {"q": node(None, "user", "q")}, "current_node": "q", "create_time": 1710513000}
    path = save(
        [
            {"id": "gpt", "title": " Trip ", **gpt},
            {"id": "odd", "title": "\0" + "x" * 2000, **gpt},
            {"id": "none", "title": None, **gpt},
            {"uuid": "claude", "name": "Plans", "chat_messages": [said("human", "q", 10)]},
            {"id": "webui", "chat": open_webui(None)},
            {"id": "plain", "title": "Plain", "messages": chat(1)},
        ]
    )
    turnfold("import", path, "--user", "ada")
    tf.update("claude", title="Renamed")
    titles = {each.id: each.title for each in tf.conversations(user="ada")}
    assert len(titles.pop("odd")) == 1000
    assert titles == {"gpt": "Trip", "none": None, "claude": "Renamed", "webui": "T", "plain": "Plain"}
    assert tf.conversation("gpt").created_at == datetime(2024, 3, 15, 14, 30, tzinfo=UTC)
    tf.update("plain", title="")
    turnfold("import", path)
    assert (tf.conversation("claude").title, tf.conversation("plain").title) == ("Renamed", "Plain")
