import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.support import provider_errors
from tests.support.asking import ASK, SCHEMA, failure
from tests.support.model import Reply
from turnfold.summarizers import lessons
from turnfold.summarizers.dialect import Dialect
from turnfold.summarizers.endpoint import Endpoint


def like_a_reasoning_model(request):
    if "max_tokens" in request.body:
        message = "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
        return Reply.error(400, message, code="unsupported_parameter", param="max_tokens")
    if "temperature" in request.body:
        return Reply.error(400, "Unsupported value: 'temperature' does not support 0.2 with this model.")
    if request.body.get("reasoning_effort") == "none":
        return Reply.error(400, "Unsupported value: 'none'.", param="reasoning_effort")
    if request.body["max_completion_tokens"] < 1000:
        usage = {"completion_tokens_details": {"reasoning_tokens": 100}}
        return Reply(text="", finish_reason="length", usage=usage)
    return None


def test_it_learns_what_a_reasoning_model_accepts(model, endpoint):
    model.script = like_a_reasoning_model
    assert [failure(endpoint).kind for _ in range(4)] == ["adapted", "adapted", "cut_off", "adapted"]
    assert endpoint.complete(ASK, max_tokens=100).text
    assert model.requests[-1].body["reasoning_effort"] == "low"
    assert endpoint.window + model.requests[-1].body["max_completion_tokens"] - 100 == 16000


@pytest.mark.parametrize("refusal", [*provider_errors.MUST_THINK, Reply.error(400, "No.")])
def test_an_effort_that_was_learned_and_is_refused_is_unlearned(model, endpoint, refusal):
    model.queue(Reply(text="", finish_reason="length"))
    model.script = lambda request: refusal if "reasoning_effort" in request.body else None
    assert [failure(endpoint).kind for _ in range(3)] == ["cut_off", "adapted", "adapted"]
    assert endpoint.complete(ASK, max_tokens=100).text
    assert endpoint.learned() == ["TURNFOLD_REASONING_EFFORT=default", "TURNFOLD_REASONING_TOKENS=2048"]


def test_an_effort_that_has_worked_outlasts_one_conversations_refusal(model, endpoint):
    model.queue(Reply(text="", finish_reason="length"), None, Reply.error(400, "No."))
    failure(endpoint)
    endpoint.complete(ASK, max_tokens=100)
    assert failure(endpoint).kind == "rejected"
    assert "TURNFOLD_REASONING_EFFORT=none" in endpoint.learned()


def test_room_that_the_endpoint_does_not_allow_is_taken_back(model, endpoint):
    refusal = "max_tokens is too large: 2148. This model supports at most 2000 completion tokens."
    model.queue(Reply(text="", finish_reason="length"), Reply.error(400, refusal, param="max_tokens"))
    assert [failure(endpoint).kind for _ in range(2)] == ["cut_off", "adapted"]
    endpoint.complete(ASK, max_tokens=100)
    assert model.requests[-1].body["max_tokens"] == 2000


def test_every_lesson_lapses(model, endpoint, monkeypatch):
    model.queue(Reply.error(400, "This model's maximum context length is 8192 tokens."))
    model.script = like_a_reasoning_model
    for _ in range(5):
        failure(endpoint)
    assert len(endpoint.learned()) == 4
    later = time.monotonic() + lessons.RELEARN_SECONDS
    monkeypatch.setattr(lessons, "time", SimpleNamespace(monotonic=lambda: later))
    assert (endpoint.learned(), endpoint.window) == ([], 16000)
    failure(endpoint)
    assert model.requests[-1].body == model.requests[0].body


def test_an_effort_that_was_set_and_is_refused_names_the_setting(model):
    model.queue(provider_errors.MUST_THINK[0])
    error = failure(Endpoint("m", base_url=model.url, effort="none"))
    assert error.kind == "setup"
    assert "TURNFOLD_REASONING_EFFORT" in str(error)


def test_structured_output_gives_way_step_by_step(model, endpoint):
    refusal = Reply.error(400, "This response_format type is unavailable now")
    model.script = lambda request: refusal if "response_format" in request.body else None
    assert [failure(endpoint, schema=SCHEMA).kind for _ in range(2)] == ["adapted", "adapted"]
    endpoint.complete(ASK, max_tokens=100, schema=SCHEMA)
    forms = [request.body.get("response_format", {}).get("type") for request in model.requests]
    assert forms == ["json_schema", "json_object", None]


def test_a_schema_refused_without_a_reason_is_given_up_once_a_request_without_it_works(model, endpoint):
    model.script = lambda request: Reply.error(400) if "response_format" in request.body else None
    assert failure(endpoint, schema=SCHEMA).kind == "rejected"
    endpoint.complete(ASK, max_tokens=100)
    assert endpoint.complete(ASK, max_tokens=100, schema=SCHEMA).text


def test_instructions_join_the_user_message_where_there_is_no_system_role(model, endpoint):
    model.queue(Reply.error(400, "System role not supported"))
    assert failure(endpoint).kind == "adapted"
    endpoint.complete(ASK, max_tokens=100)
    assert model.requests[-1].messages == [{"role": "user", "content": "Summarize.\n\nmy secret diary"}]


def test_adapting_ends_even_if_every_parameter_is_refused(model, endpoint):
    model.script = lambda _: Reply.error(
        400, "Unsupported: max_completion_tokens max_tokens temperature schema system"
    )
    kinds = [failure(endpoint, schema=SCHEMA).kind for _ in range(8)]
    assert kinds == ["adapted"] * 5 + ["rejected"] * 3


def test_64_threads_that_meet_the_same_refusal_all_adapt(model, endpoint):
    gate = model.hold_all(like_a_reasoning_model)
    with ThreadPoolExecutor(64) as pool:
        errors = [pool.submit(failure, endpoint) for _ in range(64)]
        gate.wait(64)
        gate.release()
    assert {error.result().kind for error in errors} == {"adapted"}
    failure(endpoint)
    assert "max_tokens" not in model.requests[-1].body


def test_openai_models_are_told_not_to_store_the_request(model):
    Endpoint("gpt-6-luna", base_url=model.url).complete(ASK, max_tokens=100)
    assert model.requests[0].body["store"] is False


def test_the_first_request_to_openai_suits_its_default_model():
    body, _ = Dialect.guess("gpt-6-luna", "api.openai.com").request(ASK, 100, None)
    expected = {"max_completion_tokens": 100, "store": False, "reasoning_effort": "none"}
    assert body == {"model": "gpt-6-luna", "messages": ASK, **expected}
