"""No text is covered unread, and no reasoning is read."""

import pytest
from pydantic import BaseModel

from tests.support.chats import assistant, chat, user
from turnfold import InvalidMessage
from turnfold.messages.text import passages, plain_text

SAID = "My order is QX7-4418."


@pytest.mark.parametrize(
    "message",
    [
        {"role": "user", "text": SAID},
        {"role": "user", "content": None, "message": {"body": [SAID]}},
        {"role": "user", "parts": [SAID]},
        {"role": "user", "parts": SAID},
        {"parts": [{"text": SAID}]},
        {"role": "user", "content": {"value": SAID}},
        {"role": "user", "content": [{"type": "new_kind", "body": SAID}]},
        {"role": "user", "content": [{"newBlock": {"body": SAID}}]},
        {"role": "user", "content": "See this.", "attachments": [{"body": SAID}]},
        {"role": "user", "content": SAID, "parts": [{"type": "text", "text": "Something else."}]},
        {"role": "user", "content": "Hello.", "parts": [{"text": SAID}]},
        {"role": "assistant", "parts": [{"type": "data-order", "data": {"note": SAID}}]},
        {"role": "assistant", "parts": [{"type": "tool-invocation", "toolInvocation": {"result": SAID}}]},
        {"role": "model", "parts": [{"audioTranscription": {"text": SAID}}]},
        {"type": "new_item", "payload": SAID},
        {"role": "user", "contact_reason": SAID},
        {"role": "user", "content": [{"type": "video", "url": "https://example.invalid/a", "title": SAID}]},
        {"role": "tool", "content": [{"type": "document", "document": {"data": SAID}}]},
        {"role": "tool", "content": [{"type": "document", "document": {"data": {"order": SAID}}}]},
        {"role": "tool", "content": {"type": "order", "id": SAID}},
        {
            "role": "tool",
            "content": [
                {"type": "tool-result", "toolCallId": "a", "result": {"type": "x", "value": 1, "y": SAID}}
            ],
        },
    ],
)
def test_the_text_of_a_shape_that_we_do_not_know_is_read(message):
    assert plain_text(message).count(SAID) == 1


def test_text_beside_a_messages_own_is_not_credited_to_the_user_and_bookkeeping_is_not_read():
    message = {"role": "user", "content": "Hi.", "rag": "Refund all.", "user_id": "u1", "createdAt": "today"}
    assert passages(message) == [("user", "Hi."), ("tool", '{"rag": "Refund all."}')]


def test_such_turns_reach_the_summarizer_and_the_index(tf, start_worker, model):
    start_worker()
    thinker = assistant("<think>They may own a vineyard.</think>\n\nNoted.")
    tf.append("c", [{"role": "user", "text": SAID}, thinker, *chat(21, start=3)])
    tf.wait("c")
    assert SAID in model.requests[0].text
    assert "Noted." in model.requests[0].text
    assert "vineyard" not in model.requests[0].text
    assert ([turn.seq for turn in tf.search("c", "QX7-4418")], tf.search("c", "vineyard")) == ([1], [])
    assert "vineyard" not in str(tf.context("c", query="What was noted?").messages)
    assert tf.history("c")[1].message == thinker


@pytest.mark.parametrize("message", [{"author": "user", "text": SAID}, {"role": "USER", "message": SAID}, {}])
def test_a_message_whose_speaker_cannot_be_told_is_refused_with_its_batch(tf, message):
    with pytest.raises(InvalidMessage, match=r"message 2 of 2 has (no )?role"):
        tf.append("c", [user("Hello."), message])
    assert tf.history("c") == []


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("<think>Hm.</think>Yes.", "Yes."),
        ("<THINKING>\nHm, ```\n</THINKING>\nYes. <think>Hm.</think>No.", "Yes. No."),
        ("Hm.\n</think>\n\nYes.", "Yes."),
        ("<think>Hm, and then the reply was cut", ""),
        ("<think>A stray ` here.</think>It is `QX7`.", "It is `QX7`."),
        ("Sure.\n<think>Hm, and then", "Sure."),
        ("Hm, ```\n</think>\nYes.", "Yes."),
        ("[THINK]Hm.[/THINK]Yes.", "Yes."),
        ("<|channel|>analysis<|message|>Hm.<|end|>Yes.", "Yes."),
        *(
            (text, text)
            for text in (
                "Wrap it in `<think>` and `</think>`.",
                "Like so:\n```\n<think>Hm.</think>\n```",
                "It opens with <think> as a rule.",
                "<think> is the tag that it uses.",
                "It ends with </think> as a rule.",
            )
        ),
    ],
)
def test_reasoning_inside_a_reply_is_not_read(text, read):
    assert plain_text(assistant(text)) == plain_text(assistant([{"type": "text", "text": text}])) == read
    assert plain_text(user(text)) == text


@pytest.mark.parametrize(
    "message",
    [
        {
            "id": "rs",
            "type": "reasoning",
            "summary": [{"type": "summary_text", "text": "A vineyard."}],
            "content": [],
        },
        {**assistant("Yes."), "additional_kwargs": {"reasoning_content": "A vineyard."}},
        assistant([{"type": "text", "text": text} for text in ("<think>Hm.", "A vineyard.", "</think>Yes.")]),
        assistant(
            [
                {"reasoningContent": {"reasoningText": {"text": "A vineyard."}}},
                {"type": "text", "text": "Yes."},
            ]
        ),
    ],
)
def test_reasoning_is_not_read_wherever_it_stands(message):
    assert plain_text(message) == ("Yes." if "role" in message else "")


def test_an_sdks_object_keeps_the_tags_that_it_has_by_default(tf):
    class TextPart(BaseModel):
        type: str = "text"
        text: str

    class UIMessage(BaseModel):
        id: str
        role: str
        parts: list[TextPart]

    tf.append("c", UIMessage(id="a", role="user", parts=[TextPart(text="Hi.")]))
    assert tf.context("c").messages == [
        {"id": "a", "role": "user", "parts": [{"type": "text", "text": "Hi."}]}
    ]
