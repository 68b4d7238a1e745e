import socket
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import openai
import pytest

from tests.support import provider_errors
from tests.support.model import Reply
from turnfold.errors import InvalidSettings, ModelError
from turnfold.summarizers import lessons
from turnfold.summarizers.dialect import Dialect
from turnfold.summarizers.endpoint import Endpoint
from turnfold.summarizers.narrowing import Narrowed

ASK = [{"role": "system", "content": "Summarize."}, {"role": "user", "content": "my secret diary"}]
LONG = [{"role": "user", "content": "word " * 6000}]
SCHEMA = {"type": "object"}
ECHO = "you sent: my secret diary, with sk-scripted-key"
HALF = {"message": {"content": "Half a sen"}, "finish_reason": "stop"}
OTHER_SETUP_WORDINGS = [
    "Your API key was reported as leaked. Please use another API key.",
    "The API key you provided has been revoked.",
    "No API key provided",
    "Access denied due to invalid subscription key or wrong API endpoint.",
    "The security token included in the request is invalid.",
    "Unauthorized",
    "This organization has been disabled.",
    "Monthly budget exhausted",
    "Key limit exceeded (monthly limit)",
    "Your prepayment credits are depleted.",
]


@pytest.fixture
def endpoint(model):
    endpoint = Endpoint(model.name, base_url=model.url, api_key=model.api_key)
    yield endpoint
    endpoint.close()


def failure(endpoint, messages=ASK, **options):
    with pytest.raises(ModelError) as caught:
        endpoint.complete(messages, max_tokens=100, **options)
    return caught.value


def test_a_whole_reply_comes_back_with_its_usage(model, endpoint):
    model.queue(Reply(text=" Fine. "))
    reply = endpoint.complete(ASK, max_tokens=100, schema=SCHEMA)
    (request,) = model.requests
    assert (reply.text, reply.prompt_tokens) == ("Fine.", request.prompt_tokens)
    assert request.headers["authorization"] == f"Bearer {model.api_key}"
    assert request.body["max_tokens"] == 100
    assert request.body["response_format"]["json_schema"]["schema"] == SCHEMA
    assert "store" not in request.body


@pytest.mark.parametrize(
    "reply",
    [
        Reply(text="Fine.", usage=False),
        Reply(text="Fine.", usage={"prompt_tokens": 10}, finish_reason=None),
        Reply(text="<think>Hmm.</think>\nFine."),
        Reply(text="Hmm.</think>Fine."),
        *(Reply(text="Fine.", finish_reason=reason) for reason in ("STOP", "end_turn", "eos", "eos_token")),
        Reply(message={"content": [{"type": "thinking", "text": "Hmm."}, {"type": "text", "text": "Fine."}]}),
    ],
)
def test_harmless_oddities_are_accepted(model, endpoint, reply):
    model.queue(reply)
    assert endpoint.complete(LONG, max_tokens=100).text == "Fine."


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (Reply(text=""), "bad_reply"),
        (Reply(message={"content": None, "reasoning_content": ECHO}), "bad_reply"),
        (Reply(text=f"<think>{ECHO}"), "bad_reply"),
        (Reply(message={"refusal": ECHO}), "bad_reply"),
        (Reply(finish_reason="content_filter"), "bad_reply"),
        *(
            (Reply(text="Half a sen", finish_reason=reason), "bad_reply")
            for reason in (
                "content_filter: RECITATION",
                "SAFETY",
                "refusal",
                "tool_calls",
                "other",
                ECHO,
                None,
            )
        ),
        (Reply(body={"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]}), "bad_reply"),
        (Reply(body={"choices": [{**HALF, "native_finish_reason": "RECITATION"}]}), "bad_reply"),
        (Reply(body={"choices": [{**HALF, "error": {"code": 502}}]}), "unavailable"),
        (Reply(finish_reason="insufficient_system_resource"), "unavailable"),
        (Reply(finish_reason="MAX_TOKENS"), "cut_off"),
        (Reply(finish_reason="model_context_window_exceeded"), "cut_off"),
        (provider_errors.OUTPUT_LIMIT, "cut_off"),
        *((reply, "setup") for reply in provider_errors.SETUP.values()),
        *((Reply.error(400, message), "setup") for message in OTHER_SETUP_WORDINGS),
        (Reply.error(400, "Invalid token at position 12 of the prompt."), "rejected"),
        (Reply.error(429, "You exceeded your current quota. Please retry in 41.5s."), "rate_limited"),
        (
            Reply.error(429, f"You exceeded your current quota. {'* A metric. ' * 60} Please retry in 4s."),
            "rate_limited",
        ),
        (Reply(message={"tool_calls": [{"id": "1"}]}), "bad_reply"),
        (Reply(text="Half a sen", finish_reason="length"), "cut_off"),
        (Reply(body={"choices": None}), "unavailable"),
        (Reply(body={"choices": [None]}), "unavailable"),
        (Reply(body="[]"), "unavailable"),
        (Reply(body=f"<html>{ECHO}</html>", headers={"content-type": "text/html"}), "unavailable"),
        (Reply(body=b"\xff\xfe\xff"), "unavailable"),
        (Reply(body=" " * 9_000_000), "unavailable"),
        (Reply(body={"error": {"code": 429, "message": ECHO}}), "rate_limited"),
        (Reply(drop=True), "unavailable"),
        (Reply(status=502, body=f"<html>{ECHO}</html>"), "unavailable"),
        (Reply.error(500, ECHO), "unavailable"),
        (Reply.error(408, ECHO), "unavailable"),
        (Reply.error(429, ECHO), "rate_limited"),
        (Reply.error(429, ECHO, code="insufficient_quota"), "setup"),
        (Reply.error(401, ECHO), "setup"),
        (Reply.error(402, ECHO), "setup"),
        (Reply.error(404, ECHO, code="model_not_found"), "setup"),
        (Reply(status=307, headers={"location": "/v2/chat/completions"}), "setup"),
        (Reply.error(400, ECHO), "rejected"),
        (Reply.error(400, f"Invalid temperature talk: {ECHO}", code="content_filter"), "rejected"),
    ],
)
def test_each_failure_is_classified_after_one_request_and_quotes_nothing(model, endpoint, reply, kind):
    model.queue(reply)
    error = failure(endpoint)
    assert (error.kind, len(model.requests)) == (kind, 1)
    shown = "".join(traceback.format_exception(error))
    assert "diary" not in shown
    assert model.api_key not in shown


def test_a_refused_reply_reports_what_was_billed(model, endpoint):
    model.queue(Reply(finish_reason="length", usage={"prompt_tokens": 20, "completion_tokens": 100}))
    assert failure(endpoint).usage == (20, 100)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "7"}, 7),
        ({"retry-after": "7", "retry-after-ms": "1500"}, 1.5),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"retry-after": "99999999"}, 3600),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "soon"}, None),
    ],
)
def test_the_wait_comes_from_the_headers(model, endpoint, headers, seconds):
    model.queue(Reply.error(429, headers=headers))
    assert failure(endpoint).retry_after == seconds


@pytest.mark.parametrize("status", [200, 500])
def test_the_deadline_holds_against_a_reply_that_drips(model, status):
    model.queue(Reply(status=status, body=" " * 100_000, drip=0.02))
    error = failure(Endpoint("m", base_url=model.url, deadline=0.2))
    assert error.kind == "unavailable"
    assert "deadline" in str(error)


def test_a_call_past_its_deadline_leaves_no_thread_behind(model, eventually):
    before = set(threading.enumerate())
    model.queue(Reply(body=" " * 100_000, drip=0.02))
    failure(Endpoint("m", base_url=model.url, deadline=0.1))
    eventually(lambda: all(t.name != "turnfold-model-call" for t in set(threading.enumerate()) - before))


def test_an_endpoint_that_is_down_is_unavailable():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        error = failure(Endpoint("m", base_url=f"http://127.0.0.1:{closed.getsockname()[1]}/v1"))
    assert error.kind == "unavailable"
    assert "OPENAI_BASE_URL" in str(error)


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


@pytest.mark.parametrize("tail", ["", "/", "/chat/completions"])
@pytest.mark.parametrize(("key", "header"), [("k", "k"), ("eyJhbGci.token", None)])
def test_an_azure_deployment_url_keeps_its_query_after_the_path(model, tail, key, header):
    url = f"{model.url}/deployments/small{tail}?api-version=2024-10-21"
    Endpoint("m", base_url=url, api_key=key).complete(ASK, max_tokens=100)
    assert model.requests[0].path == "/v1/deployments/small/chat/completions?api-version=2024-10-21"
    assert model.requests[0].headers.get("api-key") == header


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


def test_a_base_url_needs_no_key(model, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    monkeypatch.setenv("OPENAI_API_KEY", "")
    assert Endpoint("m").complete(ASK, max_tokens=100).text


def test_the_callers_client_neither_retries_nor_is_closed(model):
    with openai.OpenAI(base_url=model.url, api_key="k", max_retries=5) as client:
        endpoint = Endpoint("m", client=client)
        model.queue(Reply.error(500))
        assert (failure(endpoint).kind, len(model.requests)) == ("unavailable", 1)
        endpoint.close()
        assert not client.is_closed()


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({}, "TURNFOLD_MODEL=local"),
        ({"base_url": "localhost:11434"}, "OPENAI_BASE_URL"),
        ({"base_url": "http://127.0.0.1:port"}, "OPENAI_BASE_URL"),
        ({"api_key": "sk-é"}, "OPENAI_API_KEY"),
        ({"api_key": "k", "window": 100}, "window"),
        ({"api_key": "k", "deadline": 0}, "deadline"),
        ({"api_key": "k", "effort": "very low"}, "TURNFOLD_REASONING_EFFORT"),
        ({"api_key": "k", "thinking_room": 15500}, "TURNFOLD_REASONING_TOKENS"),
        ({"api_key": "k", "omit": "temprature"}, "TURNFOLD_MODEL_OMIT"),
        ({"api_key": "k", "omit": "max_tokens,max_completion_tokens"}, "TURNFOLD_MODEL_OMIT"),
        ({"client": object()}, "openai.OpenAI"),
    ],
)
def test_a_bad_setting_is_named(options, named):
    with pytest.raises(InvalidSettings, match=named):
        Endpoint("m", **options)
