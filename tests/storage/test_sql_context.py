"""turnfold.context in SQL gives what Turnfold.context gives."""

import json
import random

import pytest

from tests.integrations.scripting import assert_valid, assistant, chat, tool_call, user
from turnfold import Policy, Turn
from turnfold.formats import role_of
from turnfold.messages.groups import group

SYSTEM = {"role": "system", "content": "Be brief."}
THINKING = {"type": "thinking", "thinking": "Hm \0 \ud83d \\u.", "signature": "c2ln"}


@pytest.fixture
def same(db, tf):
    def compare(id):
        ours, theirs = db.context(id), tf.context(id)
        report = theirs.report
        assert ours == {
            "seqs": report.seqs,
            "left_out": [[numbers[0], numbers[-1]] for numbers in report.left_out.ranges],
            "messages": theirs.messages,
            "summary": theirs.summary,
            "summarized_through": theirs.summarized_through,
            "last_seq": report.last_seq,
            "cleared": list(report.cleared),
            "shortened": list(report.shortened),
        }, id
        assert json.dumps(ours["messages"]) == json.dumps(theirs.messages)  # key order too
        return ours

    return compare


def exchange(form, ids, result="Found \0 it \ud83d. " * 20):
    if form == "chat":
        calls = {"role": "assistant", "content": None, "tool_calls": [tool_call(id) for id in ids]}
        return [calls, *({"role": "tool", "tool_call_id": id, "content": result} for id in ids)]
    if form == "responses":
        return [
            {"type": "reasoning", "id": "rs", "summary": []},
            *({"type": "function_call", "call_id": id, "name": "lookup", "arguments": "{}"} for id in ids),
            *({"type": "function_call_output", "call_id": id, "output": result} for id in ids),
        ]
    return [
        assistant([THINKING, *({"type": "tool_use", "id": id, "name": "lookup", "input": {}} for id in ids)]),
        user([{"type": "tool_result", "tool_use_id": id, "content": result} for id in ids]),
    ]


def random_turns(form, rng, count):
    """Tool rounds with reused ids, calls that get no result, and results that come late or twice."""
    turns = []
    while len(turns) < count:
        round = exchange(form, rng.sample("abcd", rng.randint(1, 3)))
        reply = assistant([THINKING, {"text": "é\0", "type": "text"}] if form == "anthropic" else "Done.")
        odd = [
            [SYSTEM],
            round[:-1],
            round[-1:],
            [assistant([THINKING])] if form == "anthropic" else round[:1],
        ]
        turns += rng.choice([[user(f"Question {len(turns)}.")], [reply], round, round, rng.choice(odd)])
    return turns


def test_an_unknown_conversation_is_empty(same):
    assert same("nobody")["messages"] == []


def test_groups_have_the_same_bounds(db):
    odd = [
        {"role": "assistant", "content": None, "function_call": {"name": "f"}},
        {"role": "function", "name": "f", "content": "x"},
        {"role": "system", "content": [{"type": "text", "text": "x"}]},
        {"role": "assistant", "content": [1, None], "tool_calls": "a"},
        {"type": "message", "role": "assistant", "content": []},
        {"type": "mcp_approval_request", "id": "a"},
        {"type": "mcp_approval_response", "approval_request_id": "a"},
        assistant([{"type": "server_tool_use", "id": "s"}, {"type": "x_tool_result", "tool_use_id": "s"}]),
        assistant([THINKING]),
        *chat(4),
    ]
    rounds = [exchange(form, [id], "x") for form in ("chat", "responses", "anthropic") for id in "ab"]
    pool, rng = odd + [message for round in rounds for message in round], random.Random(1)
    statement = """
        SELECT turnfold.whole_groups(
            0, ARRAY(SELECT turnfold.inspect(unnest(%s::text[]))), %s, %s, false, false
        )"""
    for _ in range(400):
        messages, place = rng.choices(pool, k=4), rng.randrange(4)
        groups = [[t.seq for t in members] for members in group([*map(Turn, range(4), messages)])]
        params = [*map(json.dumps, messages)], [*map(role_of, messages)], [n == place for n in range(4)]
        assert sorted(seq for (seq,) in db.execute(statement, params)) in groups, messages


def test_random_conversations_agree_through_folds_trims_pins_and_backlogs(tf, same, start_worker):
    small = {"threshold": 6, "keep": 3, "max_read_turns": 12}
    policies = [
        Policy(name="extract", steps=["extract"], **small),
        Policy(name="thin", steps=["extract"], drop_old_thinking=True, summary_role="developer", **small),
        Policy(name="clear", steps=["clear_tool_results"], drop_old_thinking=True, **small),
        Policy(name="drop", steps=["drop_oldest"], **small),
    ]
    rng = random.Random(7)
    waiting = {}
    for policy in policies:
        tf.set_policy(policy)
        for form in ("chat", "responses", "anthropic"):
            tf.append(id := f"{policy.name}-{form}", [SYSTEM] * rng.randint(0, 2), policy=policy.name)
            waiting[id] = iter(random_turns(form, rng, 200))

    def advance(count):
        for id, turns in waiting.items():
            for _ in range(count):
                tf.append(id, next(turns), pinned=rng.random() < 0.06)

    worker, seen = start_worker(), []
    for _ in range(4):
        advance(8)
        for id in waiting:
            tf.wait(id)
            seen.append(same(id))
    worker.kill()
    for count in (1, 1, 11, 101, 1, 1, 1):
        advance(count)
        seen += map(same, waiting)
    for field in ("summary", "left_out", "cleared", "shortened"):
        assert any(context[field] for context in seen), field


def test_real_transcripts_agree_before_and_after_a_fold(db, tf, same, shared_data, start_worker):
    tf.set_policy(Policy(threshold=3, keep=2, steps=["extract"]))
    ids = []
    for path in sorted((shared_data / "transcripts").glob("*.jsonl")):
        conversations = [json.loads(line)["messages"][:30] for line in path.read_text("utf-8").splitlines()]
        for messages in sorted(conversations, key=len)[-8:]:
            db.append(id := f"{path.stem}-{len(ids)}", messages)
            same(id)
            ids.append(id)
    start_worker()
    for id in ids:
        tf.wait(id)
    assert sum(bool(same(id)["summary"]) for id in ids) > len(ids) / 2


def test_pins_late_results_and_the_summarys_role(db, tf, same, start_worker):
    blocks = assistant([{"type": "text", "text": "A promise."}])
    for id, pinned in (("openai", assistant("A promise.")), ("anthropic", blocks)):
        db.append(id, [SYSTEM, user("Hello.")])
        db.append(id, pinned, pinned=True)
        db.append(id, [exchange("chat", ["late"])[0], *chat(21)])
    start_worker()
    for id in ("openai", "anthropic"):
        tf.wait(id)
    db.append("openai", [{"role": "tool", "tool_call_id": "late", "content": "At last."}])
    openai, anthropic = same("openai"), same("anthropic")
    assert (openai["seqs"][:3], openai["messages"][2]["role"]) == ([1, 3, None], "system")
    assert openai["left_out"] == [[26, 26]]
    assert (anthropic["seqs"][:3], anthropic["messages"][1]["role"]) == ([1, None, 3], "user")


def test_a_long_backlog_gives_a_bounded_valid_request_that_names_what_it_leaves_out(db, tf, same):
    tf.set_policy(Policy(max_read_turns=50))
    rounds = [turn for n in range(150) for turn in exchange("chat", [f"{n}a", f"{n}b"], "Found.")]
    db.append("c", [SYSTEM, *chat(2), *rounds[:211]])
    pin = db.append("c", rounds[211], pinned=True)
    db.append("c", [rounds[212], user("The newest question."), *rounds[213:]])
    context = same("c")
    assert_valid(context["messages"])
    assert len(context["messages"]) <= 100 + 50 + 4
    assert {1, pin - 1, pin, pin + 1, pin + 2, context["last_seq"]} <= set(context["seqs"])
    left_out = [seq for first, last in context["left_out"] for seq in range(first, last + 1)]
    assert sorted(left_out + context["seqs"]) == list(range(1, context["last_seq"] + 1))
