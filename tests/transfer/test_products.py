import json
from datetime import UTC, datetime

import pytest

from tests.support.files import read_conversations
from turnfold.errors import InvalidFile


def outline(messages):
    """Roles and texts, after checking that each call is answered before anything else is said."""
    waiting = []
    for message in messages:
        if message["role"] == "tool":
            waiting.remove(message["tool_call_id"])
        else:
            assert not waiting
            waiting = [call["id"] for call in message.get("tool_calls", [])]
        for call in message.get("tool_calls", []):
            assert isinstance(json.loads(call["function"]["arguments"]), dict)
    assert not waiting
    return [(m["role"], m["content"] or [c["function"]["name"] for c in m["tool_calls"]]) for m in messages]


def node(parent, role, *parts, recipient="all", time=None, **content):
    content = content or {"content_type": "text", "parts": list(parts)}
    message = {"author": {"role": role}, "content": content, "recipient": recipient, "create_time": time}
    return {"parent": parent, "message": message}


def test_sharegpt_function_calls_become_tool_calls_with_their_results(read):
    turns = [
        ("human", "Weather?"),
        ("function_call", '[{"name": "get.weather", "arguments": {"at": "Oslo"}}, {"name": "now"}]'),
        ("observation", '[{"c": 3}, "noon"]'),
        ("gpt", "Cold."),
    ]
    chat = {"conversations": [{"from": a, "value": b} for a, b in turns], "system": "Be brief.", "id": "s"}
    assert outline(read([chat])["s"]) == [
        ("system", "Be brief."),
        ("user", "Weather?"),
        ("assistant", ["get_weather", "now"]),
        ("tool", '{"c": 3}'),
        ("tool", "noon"),
        ("assistant", "Cold."),
    ]
    with pytest.raises(InvalidFile, match="line 4: a function call must be JSON"):
        read([{"conversations": [{"from": "function_call", "value": "search("}]}])


def test_a_chatgpt_conversation_follows_its_current_branch(read_turns):
    mapping = {
        "root": {"parent": None, "message": None},
        "hidden": node("root", "system", ""),
        "rules": node("hidden", "user", content_type="user_editable_context", user_instructions="Be terse."),
        "ask": node("rules", "user", {"content_type": "image_asset_pointer"}, "Sum it", time=1_700_000_100),
        "think": node("ask", "assistant", content_type="thoughts", thoughts=[]),
        "code": node("think", "assistant", recipient="python", content_type="code", text="1+1"),
        "out": node("code", "tool", content_type="execution_output", text="2"),
        "more": node("out", "tool", "done"),
        "kept": node("more", "assistant", "Two.", time=1_700_000_050),
        "newer": node("ask", "assistant", "Dropped.", time=1_700_000_900),
    }
    chat = {
        "mapping": mapping,
        "current_node": "kept",
        "conversation_id": "c",
        "create_time": 1_700_000_000.5,
    }
    turns = read_turns([chat])["c"]
    assert outline([turn.message for turn in turns]) == [
        ("system", "Be terse."),
        ("user", "[image]\nSum it"),
        ("assistant", ["python"]),
        ("tool", "2\ndone"),
        ("assistant", "Two."),
    ]
    assert turns[0].created_at == datetime(2023, 11, 14, 22, 13, 20, 500_000, tzinfo=UTC)

    for change, error in [
        ({"current_node": None}, "no current_node"),
        ({"current_node": "gone"}, "missing message 'gone'"),
        ({"mapping": mapping | {"root": {"parent": "kept"}}}, "loops"),
        ({"mapping": mapping | {"kept": {"message": {"content": {}}}}}, "lacks 'author'"),
    ]:
        with pytest.raises(InvalidFile, match=error):
            read_turns([chat | change])


def said(sender, text, minute, **more):
    return {"uuid": text, "sender": sender, "text": text, "created_at": f"2024-10-17T03:{minute}:00Z", **more}


def test_claude_messages_are_sorted_by_time_with_each_question_before_its_answer(read):
    blocks = [
        {"type": "thinking", "thinking": "hm"},
        {"type": "text", "text": "Searching."},
        {"type": "tool_use", "name": "search", "input": {"q": "x"}},
        {"type": "tool_result", "content": [{"type": "text", "text": "found"}]},
        {"type": "text", "text": "a2"},
    ]
    notes = [{"file_name": "n.txt", "extracted_content": "notes"}]
    messages = [
        said("assistant", "a2", 20, content=blocks),
        said("human", "q2", 20, attachments=notes, files=[{"file_name": "p.png"}]),
        said("assistant", "a1", 10),
        said("human", "q1", 10),
    ]
    assert outline(read([{"uuid": "c", "chat_messages": messages}])["c"]) == [
        ("user", "q1"),
        ("assistant", "a1"),
        ("user", "q2\n\n[file: p.png]\n\n[file: n.txt]\nnotes"),
        ("assistant", "Searching."),
        ("tool", "found"),
        ("assistant", "a2"),
    ]


def test_a_claude_conversation_with_links_follows_its_newest_branch(read):
    messages = [
        said("human", "q", 10, parent_message_uuid="root"),
        said("assistant", "retried", 12, parent_message_uuid="q"),
        said("assistant", "first try", 11, parent_message_uuid="q"),
    ]
    assert outline(read([{"uuid": "c", "chat_messages": messages}])["c"]) == [
        ("user", "q"),
        ("assistant", "retried"),
    ]


@pytest.mark.parametrize(
    ("name", "conversations", "turns"), [("chatgpt", 2, 33), ("claude", 1, 20), ("sharegpt", 20, 136)]
)
def test_real_exports_become_valid_requests(shared_data, name, conversations, turns):
    found = [
        outline([t.message for t in c.turns])
        for c in read_conversations(shared_data / f"exports/{name}.json")
    ]
    assert (len(found), sum(map(len, found))) == (conversations, turns)
    if name == "claude":
        assert [role for role, _ in found[0]] == ["user", "assistant"] * 10


@pytest.mark.parametrize(
    ("written", "wanted"),
    [
        ("It rains. \ue200cite\ue202turn0search1\ue202turn0news2\ue201 Go.", "It rains. Go."),
        ("\ue203It rains.\ue204\ue200filecite\ue202turn0file0\ue201", "It rains."),
        ('See \ue200entity\ue202["city","Oslo","capital"]\ue201.', "See Oslo."),
        ("At \ue200url\ue202Yr\ue202https://example.com\ue201", "At Yr (https://example.com)"),
        ('A \ue200image_group\ue202{"query": ["fjord"]}\ue201view', "A view"),
        ("It rains【4:0†source】.", "It rains."),
        ("Stopped \ue200cite\ue202turn0sea", "Stopped"),
    ],
)
def test_chatgpts_marks_are_removed_and_the_names_in_them_stay(read, notes, written, wanted):
    mapping = {"q": node(None, "user", "My prompt shows \ue201"), "a": node("q", "assistant", written)}
    chat = [{"id": "c", "mapping": mapping}]
    assert [message["content"] for message in read(chat)["c"]] == ["My prompt shows \ue201", wanted]
    assert notes(chat)["ChatGPT's marks for citations and widgets were removed"] == 1


def test_claudes_manifest_is_named_and_its_links_are_not_shown(read):
    files = [
        {"export_url": f"https://example.com/secret/{n}", "category": name, "filename": f"{name}-00{n}.zip"}
        for n, name in enumerate(("projects", "conversations"))
    ]
    manifest = {"instructions": "Download each file.", "created_at": "2026-09-10", "data_files": files}
    with pytest.raises(InvalidFile, match=r"manifest of download links.*conversations-001\.zip") as error:
        read(manifest)
    assert "secret" not in str(error.value)
