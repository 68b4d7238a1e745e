import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import psycopg
import pytest

from tests.integrations.scripting import assistant, chat, doc_blocks, tool_call, user
from tests.support.sql_client import SqlClient
from turnfold import InvalidMessage, Policy, count_message


def refusal(call, *arguments, **options):
    with pytest.raises(psycopg.Error) as caught:
        call(*arguments, **options)
    return caught.value.sqlstate, caught.value.diag.message_primary


def nested(depth):
    return '{"role":"user","content":' + "[" * depth + "]" * depth + "}"


def is_due(db, id):
    return db.execute(
        "SELECT due_at IS NOT NULL FROM turnfold.conversations WHERE id = %s", (id,)
    ).fetchone()[0]


def test_turns_come_back_as_written_in_both_languages(db, tf):
    texts = [
        "a\0b",
        "\ud83d",
        "\udc00\ud83d",
        "😀",
        "\\u0000",
        '\\"',
        "'); DROP TABLE x; --",
        " " * 100_000,
        "",
    ]
    messages = [{"z": 1, "content": text, "role": "user", text + "!": [text, 1.5, 10**30]} for text in texts]
    messages.append({"role": "user", "😀": 1, "😁": 2, "\0": 3, "\ufffd": 4})
    assert db.append("c", messages[0]) == 1
    assert db.append("c", messages[1:]) == len(messages)
    assert db.append("c", []) == len(messages)
    assert json.dumps(db.context("c")["messages"]) == json.dumps(messages)
    assert json.dumps(tf.context("c").messages) == json.dumps(messages)


def test_it_takes_and_refuses_the_same_messages_as_the_client(db, tf):
    roles = [
        "user",
        "assistant",
        "system",
        "developer",
        "tool",
        "function",
        "asistant",
        "",
        None,
        5,
        ["user"],
    ]
    kinds = ["message", "human", "reasoning", "function_call_output", "mcp_approval_response", "", 7, None]
    messages = [
        *({"role": role, "content": "x"} for role in roles),
        *({"type": kind} for kind in kinds),
        *(
            {"role": "user", "content": c}
            for c in ([{"type": "tool_result"}], {"type": "tool_result"}, [1, None])
        ),
        *({}, {"id": "x"}, {"id": "x", "content": "y"}, "text", 5, None, True, [user("x")]),
        *(json.loads(nested(depth)) for depth in (99, 100)),
    ]
    for number, message in enumerate(messages):
        try:
            tf.append(f"py{number}", [user("first"), message])
        except InvalidMessage:
            state, text = refusal(db.append, f"sql{number}", [user("first"), message])
            assert state in ("TF001", "TF004"), message
            assert text.startswith("message 2 of 2 ")
        else:
            db.append(f"sql{number}", [user("first"), message])
        python, other = (
            db.execute(
                "SELECT role, pinned FROM turnfold.turns WHERE conversation_id = %s ORDER BY seq", (id,)
            ).fetchall()
            for id in (f"py{number}", f"sql{number}")
        )
        assert python == other, message


def test_what_would_break_a_reader_is_refused_and_nothing_is_stored(db):
    hello = user("a secret")
    for id, messages, options, expected in [
        (None, hello, {}, "TF001"),
        (" \n", hello, {}, "TF001"),
        ("c", None, {}, "TF001"),
        ("c", hello, {"key": ""}, "TF001"),
        ("c", hello, {"at": "infinity"}, "TF001"),
        ("c", hello, {"at": "0001-01-01"}, "TF001"),
        ("c", '{"role":"user","n":1e400}', {}, "TF001"),
        ("c", '{"role":"user","n":1e999999}', {}, "TF001"),
        ("c", '{"role":"user","n":' + "9" * 5000 + ',"n":1}', {}, "TF001"),
        ("c", '{"role":"user","n":' + nested(2000) + ',"n":1}', {}, "TF001"),
        ("c", '{"role":"user"', {}, "22P02"),
        ("c", hello, {"policy": "missing"}, "TF003"),
        ("c" * 257, hello, {}, "TF004"),
        ("c", hello, {"key": "k" * 257}, "TF004"),
        ("c", [hello] * 10_001, {}, "TF004"),
    ]:
        state, text = refusal(db.append, id, messages, **options)
        assert state == expected, text
        assert "secret" not in text
    assert refusal(db.context, None)[0] == refusal(db.context, "")[0] == "TF001"
    assert db.execute("SELECT count(*) FROM turnfold.conversations").fetchone() == (0,)


def test_limits_are_postgres_settings(db):
    for name in ("max_message_bytes", "max_batch_bytes", "max_batch_messages", "max_id_length", "max_depth"):
        messages = [user([{"type": "text", "text": "Hello."}])] * 3
        db.execute(f"SET turnfold.{name} = 2")
        state, text = refusal(db.append, "chat", messages)
        assert (state, f"turnfold.{name}" in text) == ("TF004", True)
        db.execute(f"RESET turnfold.{name}")
    assert db.append("chat", messages) == 3


def test_a_key_makes_a_retry_harmless_even_when_the_retries_race(db, database_url):
    def append(number):
        with psycopg.connect(database_url, autocommit=True) as connection:
            client = SqlClient(connection)
            return client.append("c", chat(2), key="k"), client.append("c", user(str(number)))

    with ThreadPoolExecutor(6) as pool:
        keyed, plain = zip(*pool.map(append, range(6)), strict=True)
    assert (set(keyed), sorted(plain)) == ({2}, [3, 4, 5, 6, 7, 8])
    assert refusal(db.append, "c", user("Other."), key="k")[0] == "TF002"
    assert db.append("other", user("Other."), key="k") == 1


def test_it_joins_the_callers_transaction_and_keeps_time_pin_and_policy(db, tf):
    db.execute("BEGIN")
    db.append("c", chat(3))
    db.execute("ROLLBACK")
    tf.set_policy(Policy(name="short", threshold=2, keep=1))
    at = datetime(2024, 3, 3, tzinfo=UTC)
    assert db.append("c", chat(3), at=at, pinned=True, policy="short") == 3
    assert {(turn.created_at, turn.pinned) for turn in tf.history("c")} == {(at, True)}
    assert is_due(db, "c")


def test_the_sweep_alone_finds_a_fold_at_the_same_threshold(db, tf, start_worker):
    db.append("c", chat(20))
    assert not is_due(db, "c")
    db.append("c", user("A NUL \0 and half an emoji \ud83d."))
    db.append("big", [user("Read this."), assistant("你好世界，" * 4000), user("Thanks.")])
    db.append(
        "image", user([{"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 10**6}}])
    )
    assert (is_due(db, "c"), is_due(db, "big"), is_due(db, "image")) == (True, True, False)
    start_worker()
    tf.wait("c")
    context = db.context("c")
    assert context["summarized_through"] in (10, 11)
    assert context["messages"][0]["content"].startswith("[Earlier conversation summary]: ")


def test_the_documented_celery_call_starts_a_fold(db, tf, redis_url, start_worker, monkeypatch):
    start_worker(TURNFOLD_SWEEP_SECONDS=3600)
    monkeypatch.setenv("TURNFOLD_REDIS_URL", redis_url)
    [send] = doc_blocks("sql.md", "python")
    exec(send, {})  # too early, which is harmless
    db.execute("BEGIN")
    db.append("chat-42", chat(21))
    db.execute("UPDATE turnfold.conversations SET sweep_at = now() + interval '1 hour'")
    db.execute("COMMIT")
    exec(send, {})
    exec(send, {})
    tf.wait("chat-42", timeout=20)
    assert db.execute("SELECT count(*) FROM turnfold.summaries").fetchone() == (1,)


def estimate_ratio(db, id, messages):
    db.append(id, messages)
    [estimate] = db.execute(
        "SELECT sum(tokens) FROM turnfold.turns WHERE conversation_id = %s", (id,)
    ).fetchone()
    return estimate / sum(map(count_message, messages))


def test_the_token_estimate_holds_for_prose_json_and_other_scripts(db):
    rows = json.dumps([{"order_id": f"W{n * 7919}", "price": n * 1.37, "in_stock": True} for n in range(200)])
    for number, message in enumerate(
        [
            user("We talked about the delivery date, and agreed to ship it on Friday. " * 40),
            user("我们讨论了交货日期，并同意在星期五发货。" * 40),
            user("Мы обсудили дату доставки и договорились отправить заказ в пятницу. " * 40),
            {"role": "tool", "tool_call_id": "a", "content": rows},
            {"role": "assistant", "content": None, "tool_calls": [tool_call("a", rows=rows)]},
            {"type": "reasoning", "encrypted_content": "gAAAA" * 2000},
        ]
    ):
        assert 0.65 < estimate_ratio(db, str(number), [message]) < 1.6, number


def test_the_token_estimate_is_close_on_real_transcripts(db, shared_data):
    for path in sorted((shared_data / "transcripts").glob("*.jsonl")):
        lines = path.read_text(encoding="utf-8").splitlines()
        messages = [message for line in lines for message in json.loads(line)["messages"]][:300]
        ratio = estimate_ratio(db, path.stem, messages)
        print(path.stem, round(ratio, 2))
        assert 0.8 < ratio < 1.2, path.stem
