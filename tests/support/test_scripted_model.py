from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.support.model import Reply


@pytest.fixture
def ask(model):
    with openai.OpenAI(base_url=model.url, api_key=model.api_key, max_retries=0) as client:
        messages = [{"role": "user", "content": "Hello."}]
        yield lambda: client.chat.completions.create(model=model.name, messages=messages)


def test_queued_replies_come_in_order_and_then_the_script(model, ask):
    model.queue(Reply.error(429, headers={"Retry-After": 3}), Reply(text="Half", finish_reason="length"))
    model.queue(Reply(drop=True))
    model.script = lambda request: Reply(text=f"Call {request.number}: {request.text}")
    with pytest.raises(openai.RateLimitError) as refused:
        ask()
    assert refused.value.response.headers["retry-after"] == "3"
    assert ask().choices[0].finish_reason == "length"
    with pytest.raises(openai.APIConnectionError):
        ask()
    assert ask().choices[0].message.content == "Call 4: Hello."
    assert model.requests[0].client_port == model.requests[1].client_port


def test_a_gate_holds_64_calls_at_once(model, ask):
    gate = model.hold_all()
    with ThreadPoolExecutor(64) as pool:
        calls = [pool.submit(ask) for _ in range(64)]
        try:
            gate.wait(64)
            assert not any(call.done() for call in calls)
        finally:
            gate.release()
    assert len({call.result().choices[0].message.content for call in calls}) == 64
