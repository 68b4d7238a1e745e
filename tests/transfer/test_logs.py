import pytest

from tests.support.validity import request_faults
from turnfold.errors import InvalidFile
from turnfold.transfer.branches import OTHER_BRANCHES

LOG = "session.jsonl"


def record(kind, **payload):
    return {"timestamp": "2026-03-01T10:00:00.000Z", "type": kind, "payload": payload}


def item(role, text):
    kind = "output_text" if role == "assistant" else "input_text"
    return record("response_item", type="message", role=role, content=[{"type": kind, "text": text}])


def test_a_codex_log_gives_its_items_and_names_the_other_records(read, read_turns, notes):
    items = [
        item("user", "List the files."),
        record("response_item", type="reasoning", summary=[], content=None, encrypted_content="gAAA"),
        record("response_item", type="function_call", name="shell", arguments="{}", call_id="c1"),
        record("response_item", type="function_call_output", call_id="c1", output="a.py"),
        record("response_item", type="web_search_call", status="completed"),
        item("assistant", "One file."),
    ]
    log = [
        record("session_meta", id="fork", cwd="/src"),
        record("session_meta", id="origin"),
        record("turn_context", model="m"),
        record("event_msg", type="user_message", message="List the files."),
        *items,
        record("response_item", type="ghost_snapshot", ghost_commit={}),
        record("compacted", message="So far: one file."),
        record("a_later_kind", tokens=3),
        record("event_msg", type="token_count"),
    ]
    assert read(log, LOG) == read(log, "array.json") == {"fork": [each["payload"] for each in items]}
    assert read_turns(log, LOG)["fork"][0].created_at.year == 2026
    assert notes(log, LOG)["Records of type 'event_msg' are not messages and were left out"] == 2
    joined = [*log, record("session_meta", id="next"), items[0]]
    assert list(read(joined, LOG)) == ["fork", "next"]


def test_turns_that_codex_took_back_are_left_out_with_a_note(read, notes):
    kept = [item("user", "<environment_context>/src</environment_context>"), item("user", "a")]
    undone = [item("user", "b"), item("assistant", "B"), item("user", "<turn_aborted>x</turn_aborted>")]
    log = [*kept, *undone, record("event_msg", type="thread_rolled_back", num_turns=1), item("user", "c")]
    assert list(read(log, LOG).values()) == [[each["payload"] for each in (*kept, log[-1])]]
    assert notes(log, LOG)[OTHER_BRANCHES] == 3


def line(uuid, parent, role, content=None, reply=None, **more):
    message = {"role": role, "content": content or uuid}
    if role == "assistant":
        message |= {"id": reply or uuid, "model": "claude", "usage": {"output_tokens": 1}}
    own = {"parentUuid": parent, "isSidechain": False, "sessionId": "s", "uuid": uuid}
    return own | {"type": role, "message": message} | more


def event(uuid, parent, kind="system", **more):
    return {"parentUuid": parent, "isSidechain": False, "sessionId": "s", "uuid": uuid, "type": kind} | more


def texts(messages):
    return [message["content"] for message in messages]


@pytest.mark.parametrize("place", [0, 1, 2])
@pytest.mark.parametrize(
    "other",
    [
        {"type": "summary", "summary": "A title", "leafUuid": "a"},
        {"type": "queue-operation", "operation": "enqueue", "content": "q", "sessionId": "s"},
        {"type": "file-history-snapshot", "messageId": "q", "snapshot": {}},
    ],
)
def test_a_claude_code_log_gives_its_messages_and_names_the_other_records(read, notes, other, place):
    log = [line("q", None, "user"), line("a", "q", "assistant")]
    log.insert(place, other)
    assert read(log, LOG) == {"s": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]}
    assert notes(log, LOG)[f"Records of type {other['type']!r} are not messages and were left out"] == 1


def test_a_reply_over_several_lines_is_one_message_with_all_its_results(read, notes):
    thinking = {"type": "thinking", "thinking": "hm", "signature": "sig"}
    calls = [{"type": "tool_use", "id": id, "name": "Read", "input": {}} for id in ("t1", "t2")]
    results = [{"type": "tool_result", "tool_use_id": id, "content": "ok"} for id in ("t1", "t2")]
    log = [
        line("q", None, "user"),
        line("a1", "q", "assistant", [thinking], "m1"),
        line("a2", "a1", "assistant", calls[:1], "m1"),
        line("r1", "a2", "user", results[:1]),
        line("a3", "a2", "assistant", calls[1:], "m1"),
        line("r2", "a3", "user", results[1:]),
        event("p", "a2", "progress"),
        line("done", "p", "assistant"),
    ]
    messages = read(log, LOG)["s"]
    assert texts(messages) == ["q", [thinking, *calls], results, "done"]
    assert request_faults(messages) == []
    assert OTHER_BRANCHES not in notes(log, LOG)


def test_a_claude_code_log_follows_its_last_branch_across_compactions_and_gaps(read, notes):
    log = [
        line("q1", None, "user"),
        line("a1", "q1", "assistant"),
        line("rewound", "a1", "user"),
        line("lost", "rewound", "assistant"),
        line("q2", "a1", "user"),
        event("cut", None, subtype="compact_boundary", logicalParentUuid="q2"),
        line("summary", "cut", "user", isCompactSummary=True),
        line("caveat", "summary", "user", isMeta=True),
        event("typed", "caveat", "attachment", attachment={"type": "queued_command", "prompt": "q3"}),
        line("task", None, "user", isSidechain=True),
        line("a2", "never written", "assistant"),
        line("report", "task", "assistant", isSidechain=True),
    ]
    assert texts(read(log, LOG)["s"]) == ["q1", "a1", "q2", "q3", "a2"]
    found = notes(log, LOG)
    assert (found[OTHER_BRANCHES], found["Messages of subagents were left out"]) == (2, 2)


def test_a_subagents_own_log_does_not_take_its_sessions_id(read):
    assert list(read([line("q", None, "user", isSidechain=True, agentId="a7")], LOG)) == ["s:a7"]


@pytest.mark.parametrize(
    ("log", "error"),
    [
        ([line("q", "a", "user"), line("a", "q", "assistant")], "loops at"),
        ([line("q", None, "user"), event("a", "q", "assistant")], "line 2: .*holds no message"),
        ([line("q", None, "user"), item("user", "q")], "line 2: a Codex log starts inside"),
        ([item("user", "q"), item("usr", "q")], "line 2: .*a known role"),
        ([item("user", "q"), {"role": "user", "content": "q"}], "line 2: .*not a record of a Codex log"),
        ([record("session_meta", id="s"), record("event_msg", type="token_count")], "holds no messages"),
        ([{"type": "summary", "summary": "x"}, {"role": "user", "content": "q"}], "line 1: .*neither"),
    ],
)
def test_a_broken_log_is_refused(read, log, error):
    with pytest.raises(InvalidFile, match=error):
        read(log, LOG)


@pytest.mark.parametrize(
    "other",
    [
        {"type": "page_view", "url": "/"},
        {"type": "phone_call", "call_id": "7", "seconds": 30},
        {"type": "function_call", "payload": {"name": "f"}},
        {"type": "audit_event", "session_id": "s", "data": {"ok": True}},
        {"type": "order_placed", "message": {"type": "stock_low"}},
        {"type": "log_line", "message": "started"},
        {"type": "account", "role": "user", "email": "a@example.com"},
        {"role": {"name": "admin"}, "content": "x"},
        {"order": 7, "parts": [{"sku": "bolt"}]},
        {"parts": ["bolt"]},
        {"input": {"a": 1}, "output": {"b": 2}},
    ],
    ids=str,
)
def test_records_that_are_not_messages_are_refused_wherever_they_stand(read, other):
    ask = {"role": "user", "content": "q"}
    for content in ([other, other], [ask, other], [{"id": "a", "messages": [ask, other]}]):
        with pytest.raises(InvalidFile, match=r"line \d: "):
            read(content, LOG)
