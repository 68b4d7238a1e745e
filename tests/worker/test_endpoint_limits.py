"""Thinking models, size limits and slow models, through a real worker."""

import re

import pytest

from tests.support import provider_errors
from tests.support.model import Gate, Reply

THINKING = 1200


def long_chat(word, count=50):
    return [
        {"role": ("user", "assistant")[n % 2], "content": f"<{word} {n}> " + "and so on " * 30}
        for n in range(count)
    ]


def markers(requests, word):
    return [int(n) for request in requests for n in re.findall(rf"<{word} (\d+)>", request.text)]


def thinks_unseen(request, cut_off):
    if request.body.get("reasoning_effort") == "none":
        return provider_errors.MUST_THINK[0]
    usage = {"completion_tokens": 20, "total_tokens": request.prompt_tokens + 20 + THINKING}
    if request.body["max_tokens"] > THINKING + 100:
        return Reply(usage=usage)
    return cut_off or Reply(text="They went", finish_reason="length", usage=usage)


@pytest.mark.parametrize("cut_off", [None, provider_errors.OUTPUT_LIMIT], ids=["in the total", "as a 400"])
def test_a_model_that_must_think_gets_room_and_its_thinking_is_counted(
    cut_off, tf, chat, model, start_worker, sql
):
    model.script = lambda request: thinks_unseen(request, cut_off)
    start_worker()
    for id in ("first", "second"):
        tf.append(id, chat("tea"))
        tf.wait(id)
    assert [request.body.get("reasoning_effort") for request in model.requests] == [
        None,
        "none",
        "low",
        "low",
    ]
    assert sql("SELECT completion_tokens FROM turnfold.conversations WHERE id = 'second'") == [(1220,)]


def test_settings_spare_a_worker_its_lessons_also_at_an_azure_deployment(tf, chat, model, start_worker):
    model.script = lambda request: thinks_unseen(request, None)
    start_worker(
        OPENAI_BASE_URL=f"{model.url}/deployments/small?api-version=2024-10-21",
        TURNFOLD_REASONING_EFFORT="minimal",
        TURNFOLD_REASONING_TOKENS=3000,
        TURNFOLD_MODEL_OMIT="temperature, json_schema",
    )
    tf.append("chat", chat("tea"))
    tf.wait("chat")
    (request,) = model.requests
    assert request.path == "/v1/deployments/small/chat/completions?api-version=2024-10-21"
    assert request.body["reasoning_effort"] == "minimal"
    assert 3000 < request.body["max_tokens"] < 4000
    assert request.body["response_format"] == {"type": "json_object"}
    assert "temperature" not in request.body


def test_a_413_shrinks_only_that_conversations_pieces(tf, count, model, start_worker):
    def is_refused(request):
        return "nettles" in request.text and request.prompt_tokens > 1500

    model.script = lambda request: Reply(status=413, body="<html>") if is_refused(request) else None
    start_worker(TURNFOLD_RETRY_SECONDS=0.02, TURNFOLD_SWEEP_SECONDS=0.02)
    for word in ("nettles", "tea"):
        tf.append(word, long_chat(word))
        tf.wait(word)
    assert markers([r for r in model.requests if not is_refused(r)], "nettles") == list(range(40))
    assert sum(map(is_refused, model.requests)) <= 3
    assert markers(model.requests[-1:], "tea") == list(range(40))
    assert count("piece_window IS NOT NULL") == 0


def test_a_missed_deadline_is_followed_by_smaller_pieces(tf, model, start_worker):
    never = Gate()
    model.script = lambda request: Reply(gate=never) if request.prompt_tokens > 3500 else None
    start_worker(TURNFOLD_CALL_SECONDS=1)
    tf.append("chat", long_chat("tea"))
    tf.wait("chat", timeout=30)
    assert never.count == 1
    assert sorted(set(markers(model.requests[1:], "tea"))) == list(range(40))
