"""SQL and Python read a message alike."""

import json
import re

import psycopg
import pytest

from tests.messages.test_text import SAID
from tests.support.chats import ROUNDS, assistant, system, user
from tests.support.shapes import SHAPES, b64, png
from tests.support.sql_functions import declared
from turnfold.formats import FORMATS, format_of, has_signed_thinking, is_empty_reply, links, role_of
from turnfold.formats.unknown import BOOKKEEPING, REASONING

IMAGE = b64(png(9, 9))
MESSAGES = [
    *(message for round in ROUNDS.values() for message in round("ab", "Found.", True)),
    *(
        message
        for shape in SHAPES.values()
        for message in (
            shape.user("Hi."),
            shape.user("Hi.", png(9, 9) if shape.name != "bedrock" else IMAGE),
            shape.reply("Yes.", thought="Hm."),
            shape.reply("", thought="Hm."),
            shape.reply(""),
            *shape.exchange("ab", "x", "y"),
        )
    ),
    system("Be brief."),
    {"role": "developer", "type": "additional_tools", "tools": []},
    {"type": "compaction", "encrypted_content": "x"},
    {"id": "msg_1"},
    {"parts": [{"text": SAID}]},
    {"role": "user", "text": SAID},
    {"role": "assistant", "text": SAID},
    {"role": "user", "parts": [{"function_response": {"name": "f", "response": {}}, "text": None}]},
    {"role": "function", "parts": [{"functionResponse": {"name": "f"}}]},
    {"id": "a", "role": "assistant", "parts": []},
    {"role": "tool", "content": [{"type": "tool-approval-response", "approvalId": "p", "approved": True}]},
    assistant([{"type": "tool-approval-request", "approvalId": "p", "toolCallId": "a"}]),
    assistant([{"type": "reasoning", "text": "Hm."}]),
    assistant([{"type": "reasoning", "reasoning": "Hm.", "extras": {"signature": "s"}}]),
    assistant([{"reasoningContent": {"redactedContent": "c2ln"}}]),
    {**assistant("Yes."), "thinking_blocks": [{"type": "thinking", "thinking": "Hm.", "signature": "s"}]},
    {**assistant("Yes."), "reasoning_details": [{"type": "reasoning.text", "format": "anthropic-claude-v1"}]},
    {**assistant("Yes."), "reasoning_details": [{"type": "reasoning.text", "format": "openai-responses-v1"}]},
    user([1, None, "text"]),
    {**assistant(""), "toolInvocations": [{"state": "result"}]},
    {**assistant(""), "parts": [{"text": SAID}]},
    {**assistant(None), "refusal": " ", "finish_reason": "abort", "reasoning": "Hm."},
    {"role": "developer", "parts": [{"text": SAID}]},
]
READ = """
SELECT turnfold.format_of(m), turnfold.role_of(m), turnfold.has_signed(m), turnfold.is_empty_reply(m),
    (SELECT coalesce(json_agg(json_build_array(is_call, id)), '[]') FROM turnfold.links(m))
FROM (SELECT %s::jsonb) given (m)
"""


def test_format_role_thinking_emptiness_and_calls_agree(db):
    for message in MESSAGES:
        ours = (
            format_of(message).name,
            role_of(message),
            has_signed_thinking(message),
            is_empty_reply(message),
        )
        assert db.execute(READ, [json.dumps(message)]).fetchone() == (*ours, [*map(list, links(message))]), (
            message
        )
    assert {format_of(message).name for message in MESSAGES} == set(FORMATS)


def test_both_skip_the_same_keys():
    definition = re.sub(r"'\s+'", "", declared()["is_empty_reply"])
    assert f"^({REASONING.pattern}|{BOOKKEEPING.pattern})$" in definition


def test_both_write_the_same_summary_message(db):
    for name, format in FORMATS.items():
        for role in ("user", "system", "developer"):
            [(written,)] = db.execute("SELECT turnfold.write_message(%s, %s, 'Déjà vu.')", [name, role])
            assert json.dumps(written) == json.dumps(format.write(role, "Déjà vu."))


def test_a_format_that_sql_cannot_write_is_refused_by_name(db, tf, sql, start_worker):

    start_worker()
    tf.append("c", [user("Hello.")] * 21)
    tf.wait("c")
    sql("UPDATE turnfold.summaries SET format = 'cohere'")
    with pytest.raises(psycopg.Error, match="cannot write the format cohere"):
        db.context("c")
