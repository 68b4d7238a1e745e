import json
import sys
import unicodedata

import psycopg
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.chats import chat, user
from turnfold import Policy
from turnfold.tenants import MARK, Tenant, split_key

TENANTS = st.sampled_from(["default", "a", "a b", "a!", "ab", "é", "Default"])
NAMES = st.text(st.sampled_from([MARK, "a", "b", " ", "\x01", "\x1e", "é", "\U0010ffff"]), max_size=5)


def test_keys_in_sql_agree_with_python_and_lie_only_in_their_tenants_ranges(db):
    @given(TENANTS, NAMES, TENANTS)
    def agrees(tenant, name, other):
        key = Tenant(tenant).key(name)
        [row] = db.execute("SELECT turnfold.key_of(%s, %s), turnfold.tenant_of(%s)", (tenant, name, key))
        assert row == (key, tenant)
        assert split_key(key) == (tenant, name)
        ranges = Tenant(other).key_ranges()
        assert any(first <= key and (end is None or key < end) for first, end in ranges) == (other == tenant)

    agrees()


def test_sql_takes_the_characters_in_a_tenants_name_that_python_does(db):
    characters = [chr(n) for n in range(1, sys.maxunicode + 1)]
    printable = "".join(filter(str.isprintable, characters))
    names = [printable[start : start + 128] for start in range(0, len(printable), 128)]
    db.execute("SELECT turnfold.check_tenant(name) FROM unnest(%s::text[]) name", (names,))
    refused = [
        c for c in characters if unicodedata.category(c) in ("Cc", "Cf", "Zl", "Zp", "Zs") and c != " "
    ]
    for character in [*refused, "\ue000", "\U0010fffd"]:
        with pytest.raises(psycopg.Error, match="not printable"):
            db.execute("SELECT turnfold.check_tenant(%s)", (f"a{character}",))


def test_the_public_functions_share_a_tenants_conversations_with_python_and_cross_to_no_other(tf, db):
    acme, crafted = tf.tenant("acme"), Tenant("acme").key("c")
    acme.set_policy(Policy("own"))
    awkward = {"z": "\0 \ud800", "a": 1}
    db.append("c", chat(2), tenant="acme", user_id="ada", metadata=json.dumps(awkward), policy="own")
    db.append("c", chat(2), tenant="acme", metadata='[null, {"b": 2}]')
    db.append("c", [], tenant="acme", metadata="{}")
    assert [turn.metadata for turn in acme.history("c")] == [awkward, awkward, {}, {"b": 2}]
    assert db.context("c", tenant="acme")["messages"] == acme.context("c").messages == chat(2) * 2

    for client, options in ((tf, {}), (tf.tenant("other"), {"tenant": "other"})):
        for id in ("c", crafted):
            assert db.context(id, **options)["messages"] == []
            assert db.append(id, user(id), user_id=Tenant("acme").key("ada"), **options) == 1
            assert db.context(id, **options)["messages"] == client.context(id).messages == [user(id)]
    assert [(each.id, each.last_seq) for each in acme.conversations(user="ada")] == [("c", 4)]

    for state, options in [
        ("TF003", {"policy": "own"}),
        ("TF003", {"policy": Tenant("acme").key("own")}),
        ("TF001", {"tenant": None}),
        ("TF001", {"tenant": " "}),
        ("TF001", {"tenant": f"acme{MARK}"}),
        ("TF004", {"tenant": "x" * 129}),
        ("TF008", {"tenant": "acme", "user_id": "bo"}),
        ("TF001", {"user_id": ""}),
        ("TF004", {"user_id": "x" * 257}),
        ("TF001", {"metadata": '"text"'}),
        ("TF001", {"metadata": "[[]]"}),
        ("TF001", {"metadata": "[{}, {}]"}),
        ("TF001", {"metadata": '{"a": 1e999}'}),
        ("TF001", {"metadata": '{"a": 1e999999999}'}),
        ("TF001", {"metadata": '{"a": 1e999, "a": 1}'}),
        ("TF004", {"metadata": json.dumps({"a": "x" * 2**16})}),
        ("TF004", {"metadata": '{"a":' * 101 + "1" + "}" * 101}),
    ]:
        with pytest.raises(psycopg.Error) as raised:
            db.append("c", user("Hello."), **options)
        assert raised.value.sqlstate == state, options
    for tenant in (None, "", f"acme{MARK}"):
        with pytest.raises(psycopg.Error, match="the tenant is"):
            db.context("c", tenant=tenant)
    assert [client.conversation("c").last_seq for client in (tf, acme)] == [1, 4]
