import pytest

from tests.support.asking import ASK, LONG, failure
from tests.support.model import Reply
from turnfold.summarizers.narrowing import Narrowed


@pytest.mark.parametrize(
    ("reply", "at_least", "below"),
    [
        (Reply.error(400, "Too long.", code="context_length_exceeded"), 3000, 4000),
        (Reply.error(400, "This model's maximum context length is 4096 tokens. However, you..."), 3000, 4096),
        (
            Reply(
                status=400,
                body={
                    "error": {"type": "exceed_context_size_error", "n_ctx": 4096, "n_prompt_tokens": 12000}
                },
            ),
            1500,
            2048,
        ),
        (Reply.error(400, "prompt is too long: 6100 tokens > 3000 maximum"), 2500, 3000),
        (Reply(status=413, body="<html>"), 3000, 4000),
        (Reply.error(413, "Body too large: 2000000 > 1048576 bytes"), 3000, 4000),
        (Reply(usage={"prompt_tokens": 2048}), 1500, 2048),  # Ollama cuts the prompt and answers 200
    ],
)
def test_an_overflow_in_any_spelling_shrinks_the_conversations_window(
    model, endpoint, reply, at_least, below
):
    model.queue(reply)
    narrowed = Narrowed(endpoint, None, 120)
    assert failure(narrowed, LONG).kind == "overflow"
    assert at_least <= narrowed.window < below


@pytest.mark.parametrize(
    ("reply", "at_least"),
    [
        (Reply(status=413, body="<html>"), 16000),
        (Reply.error(413, "Body too large: 9000 > 8192 bytes"), 16000),
        (Reply.error(413, "Too many tokens for this key: 9000 > 6000"), 16000),
        (Reply.error(400, "Too long.", code="context_length_exceeded"), 16000),
        (Reply.error(429, "Request too large for this model on tokens per min."), 16000),
        (Reply(usage={"prompt_tokens": 900}), 16000),
        (Reply.error(400, "prompt is too long: 60000 tokens > 8000 maximum"), 6800),  # a very dense text
    ],
)
def test_others_lose_no_more_of_the_window_than_the_endpoint_states(model, endpoint, reply, at_least):
    model.queue(reply)
    assert failure(endpoint, LONG).kind == "overflow"
    assert endpoint.window >= at_least


def test_a_narrowed_window_leaves_room_beside_the_summary_and_widens_again(endpoint):
    narrowed = Narrowed(endpoint, "word " * 1000, 120, limit=1)
    windows = []
    while narrowed.limit:
        windows.append(narrowed.window)
        narrowed.complete(ASK, max_tokens=100)
    assert windows[0] > 2000
    assert windows == sorted(set(windows))
    assert narrowed.window == 16000
