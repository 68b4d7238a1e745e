"""One HTTP request through the openai SDK, under a deadline for the whole of it."""

import json
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple

import httpx2
import openai

from turnfold.errors import ModelError

_LARGEST_BODY = 8 << 20
_CONNECT_SECONDS = 10.0


class DeadlineMissed(Exception):
    pass


class Answer(NamedTuple):
    status: int
    body: object  # parsed JSON, or text
    headers: Mapping[str, str]


def post(client: openai.OpenAI, body: dict[str, Any], deadline: float) -> Answer:
    """The SDK's timeout restarts at every byte, so the request runs in a thread that can be left behind."""
    result: Future[Answer] = Future()
    host = client.base_url.host

    def run() -> None:
        try:
            result.set_result(_exchange(client, body, deadline))
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, name="turnfold-model-call", daemon=True).start()
    try:
        return result.result(deadline)
    except ModelError:
        raise
    except (TimeoutError, openai.APITimeoutError, httpx2.TimeoutException) as late:
        # A connection that was never made says nothing about the size of the request.
        if not isinstance(late.__cause__, httpx2.ConnectTimeout):
            raise DeadlineMissed from None
        problem = f"{host} accepted no connection in time. Check OPENAI_BASE_URL and that the endpoint is up."
    except Exception as error:
        # Only the type: the text of a transport error can hold a header, and so the key.
        cause = type(error.__cause__ or error).__name__
        problem = (
            f"The connection to {host} failed ({cause}). Check OPENAI_BASE_URL and that the endpoint is up."
        )
    raise ModelError(problem, "unavailable")


def _exchange(client: openai.OpenAI, body: dict[str, Any], deadline: float) -> Answer:
    ends = time.monotonic() + deadline
    options: openai.RequestOptions = {
        "max_retries": 0,
        "follow_redirects": False,
        "timeout": openai.Timeout(deadline, connect=min(deadline, _CONNECT_SECONDS)),
        "security": {"bearer_auth": True},
    }
    try:
        # The raw response skips the SDK's typed models, which cost CPU and check nothing.
        response = client.post(
            "/chat/completions", cast_to=httpx2.Response, body=body, options=options, stream=True
        )
    except openai.APIStatusError as error:
        return Answer(error.status_code, error.body, error.response.headers)
    assert not isinstance(response, openai.Stream)
    content = bytearray()
    try:
        for chunk in response.iter_bytes():
            content += chunk
            if time.monotonic() > ends:
                raise TimeoutError
            if len(content) > _LARGEST_BODY:
                raise ModelError(
                    "The reply is over 8 MB, so it is no summary. Check OPENAI_BASE_URL.", "unavailable"
                )
    finally:
        response.close()
    try:
        return Answer(200, json.loads(content), response.headers)
    except (ValueError, RecursionError):
        return Answer(200, None, response.headers)
