import copy

import openai
import pytest

from tests.support.chats import assistant, call, chat, result, system, user
from tests.support.model import Reply
from tests.support.validity import SUMMARY, request_faults
from turnfold import (
    InvalidMessage,
    InvalidPolicy,
    InvalidSettings,
    ModelError,
    Policy,
    compact_history,
    count_message,
)


@pytest.fixture
def configured(model, monkeypatch):
    for name, value in model.env.items():
        monkeypatch.setenv(name, value)
    return model


def test_a_short_history_comes_back_as_it_is_and_needs_no_model():
    assert compact_history(chat(20)) == chat(20)
    assert compact_history([]) == []


def test_a_long_history_becomes_a_summary_and_the_last_ten(configured):
    configured.queue("They exchanged greetings.")
    messages = [system("Be kind."), *chat(25)]
    before = copy.deepcopy(messages)
    assert compact_history(messages) == [
        messages[0],
        system(SUMMARY + "They exchanged greetings."),
        *messages[-10:],
    ]
    assert messages == before


def test_the_callers_own_client_and_numbers_are_used(model):
    client = openai.OpenAI(base_url=model.url, api_key="own")
    messages = [*chat(3), call("x"), result("x"), assistant("Done.")]
    assert compact_history(messages, 4, 2, client=client, model="theirs")[1:] == messages[2:]
    assert model.requests[0].body["model"] == "theirs"


def test_its_own_output_can_be_fed_back_without_losing_facts(configured):
    messages = [system("Be kind."), user("My name is Ada. My locker code is QX7-4418.")]
    for message in chat(100, start=2):
        messages = compact_history([*messages, message])
        assert not request_faults(messages)
    [summary] = [message["content"] for message in messages if message["content"].startswith(SUMMARY)]
    assert summary.count("QX7-4418") == summary.count("My name is Ada.") == 1
    assert len(messages) <= 22
    assert len(configured.requests) <= 9


def test_a_budget_applies_after_the_fold():
    compacted = compact_history(chat(40, size=50), model="local", max_tokens=300)
    assert sum(map(count_message, compacted)) <= 300
    assert compacted[-1] == chat(1, start=40, size=50)[0]


def test_a_cut_reply_is_retried_and_a_failure_is_raised(configured):
    configured.queue(
        Reply(text="The user", finish_reason="length"), "They exchanged greetings.", Reply.error(500)
    )
    assert compact_history(chat(21))[0] == system(SUMMARY + "They exchanged greetings.")
    with pytest.raises(ModelError):
        compact_history(chat(21))


def test_bad_input_is_refused():
    with pytest.raises(InvalidMessage, match="message 2 of 2"):
        compact_history([user("a"), "b"])
    with pytest.raises(InvalidPolicy, match="keep"):
        compact_history([], threshold=5, keep=5)
    with pytest.raises(InvalidSettings, match="no model is configured"):
        compact_history(chat(21))


def test_a_summary_that_follows_pinned_turns_is_taken_back():
    earlier = [user("Rule: be brief."), system(SUMMARY + "Ada's locker code is QX7-4418.")]
    compacted = compact_history([*earlier, *chat(25, start=2)], model="local")
    assert compacted[0] == earlier[0]
    assert "QX7-4418" in compacted[1]["content"]
    assert len(compacted) == 12


def test_a_summary_behind_an_item_that_sets_a_state_is_read_back():
    item = {"type": "compaction", "encrypted_content": "x"}
    options = {"model": "local", "policy": Policy(summary_role="user")}
    messages = compact_history([*compact_history([item, *chat(23)], **options), *chat(12, 24)], **options)
    assert messages[0] == item
    assert messages[1]["content"].count("[Earlier conversation summary]") == 1


def test_a_request_that_is_too_large_is_sent_again_in_pieces(model):
    model.script = lambda request: Reply(status=413, body="") if request.prompt_tokens > 2500 else None
    turns = [{"role": ("user", "assistant")[n % 2], "content": f"<{n}> " + "word " * 200} for n in range(30)]
    with openai.OpenAI(base_url=model.url, api_key="k") as client:
        assert compact_history(turns, client=client)[1:] == turns[20:]
    read = " ".join(request.text for request in model.requests if request.prompt_tokens <= 2500)
    assert all(f"<{n}>" in read for n in range(20))
