import copy
import os
import random

import pytest

from tests.transfer.test_branches import TREE, listed, open_webui
from tests.transfer.test_formats import CHATS
from tests.transfer.test_logs import event, item, line, record
from tests.transfer.test_products import node, said
from turnfold.errors import InvalidFile
from turnfold.settings import Settings
from turnfold.transfer.load import Choices, Import
from turnfold.transfer.read import open_file
from turnfold.transfer.records import ReadOptions

ROUNDS = int(os.environ.get("IMPORT_FUZZ_ROUNDS", "60"))
CALL = {"type": "tool_use", "id": "t", "name": "f", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "t", "content": "ok"}
UUID, TIME = "6f1c2f0e-52a7-4a0b-9d57-0d6a4c1f7b11", "2024-03-15T14:30:00Z"
EXPORTED = {
    "turnfold": 1,
    "tenant": "default",
    "id": "c",
    "policy": "p",
    "user": "u",
    "title": "t",
    "metadata": {"a": 1},
    "family": UUID,
    "created_at": TIME,
    "updated_at": TIME,
    "corrections": [
        {"kind": "added", "id": "0" * 16, "seq": 1, "date": "2024-03-15", "text": "x"},
        {
            "kind": "forgotten",
            "id": "1" * 16,
            "seq": 1,
            "through": 1,
            "digests": ["=abcdef"],
            "at": "2026-03-09T12:00:00Z",
        },
    ],
    "turns": [{"at": TIME, "message": {"role": "user", "content": "q"}, "id": UUID, "metadata": {"a": 1}}],
}
SAMPLES = {
    "codex": [
        record("session_meta", id="s"),
        item("user", "q"),
        record("response_item", type="function_call", name="f", arguments="{}", call_id="c"),
        record("event_msg", type="thread_rolled_back", num_turns=0),
    ],
    "claude code": [
        line("q", None, "user"),
        line("a", "q", "assistant", [{"type": "text", "text": "x"}], "m"),
        line("b", "a", "assistant", [CALL], "m"),
        line("r", "b", "user", [RESULT]),
        event("t", "r", "attachment", attachment={"type": "queued_command", "prompt": "q"}),
    ],
    "open webui": [{"id": "c", "chat": open_webui(None, q1={"files": [{"name": "n"}]})}],
    "chatgpt": [
        {"mapping": {"q": node(None, "user", "q"), "a": node("q", "tool", "a")}, "current_node": "a"}
    ],
    "claude": [
        {
            "chat_messages": [
                said("human", "q", 10),
                said("assistant", "a", 11, parent_message_uuid="q", content=[CALL, RESULT]),
            ]
        }
    ],
    "export": [
        {"turnfold": 1, "tenant": "default", "policy": "p", "definition": {"keep": 4}},
        {"turnfold": 1, "user": "u", "conversations": [EXPORTED]},
    ],
    "links": [{"messages": listed(TREE), "currentId": "7", "system": {"parts": [{"text": "x"}]}}],
    "rows": [{"chat_id": "c", **message} for messages in CHATS.values() for message in messages],
    "formats": [{"contents": messages} for messages in CHATS.values()],
}
ODD = (None, True, -1, 1.5, 10**30, "", "\ud800", "\0", "q", "user", [], {}, [None], [[]], [{}], {"role": []})


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file_is_read_or_refused_and_never_crashes(save, name):
    rng, outcomes = random.Random(name), set()
    for _ in range(ROUNDS):
        content = copy.deepcopy(SAMPLES[name])
        holder, key = rng.choice(list(places(content)))
        if rng.random() < 0.15:
            del holder[key]
        else:
            holder[key] = rng.choice(ODD)
        try:
            with open_file(save(content, "f.jsonl"), ReadOptions()) as file:
                Import(Settings(), None, Choices()).check(file, lambda done, total: None)
            outcomes.add("read")
        except InvalidFile:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}
