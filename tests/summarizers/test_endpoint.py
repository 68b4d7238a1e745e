import socket
import threading
import traceback

import openai
import pytest

from tests.support import provider_errors
from tests.support.asking import ASK, LONG, SCHEMA, failure
from tests.support.model import Reply
from turnfold.errors import InvalidSettings
from turnfold.summarizers.endpoint import Endpoint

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


@pytest.mark.parametrize("tail", ["", "/", "/chat/completions"])
@pytest.mark.parametrize(("key", "header"), [("k", "k"), ("eyJhbGci.token", None)])
def test_an_azure_deployment_url_keeps_its_query_after_the_path(model, tail, key, header):
    url = f"{model.url}/deployments/small{tail}?api-version=2024-10-21"
    Endpoint("m", base_url=url, api_key=key).complete(ASK, max_tokens=100)
    assert model.requests[0].path == "/v1/deployments/small/chat/completions?api-version=2024-10-21"
    assert model.requests[0].headers.get("api-key") == header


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
