"""What passes through, what does not, and what happens when a part fails."""

import json
from concurrent.futures import ThreadPoolExecutor

from tests.support import eventually
from tests.support.chats import assistant, chat, user
from tests.support.model import Gate
from tests.support.upstream import (
    BREAK,
    DONE,
    EVENTS,
    UNTIL_HANG_UP,
    Answer,
    completion,
    data,
    event,
    events,
    failure,
)

PATH = "/v1/chat/completions"
STREAM = {"stream": True}


def streamed(*pieces):
    return Answer(list(pieces), 200, EVENTS)


def test_fields_and_answers_pass_unchanged_and_credentials_do_not(start_proxy, upstream):
    proxy = start_proxy(upstream_url=f"{upstream.url}/chat/completions?api-version=1")
    body = {"seed": 2**70, "top_p": 1.0, "messages": [user("\ud83d\x00é")], "new": {"a": [None]}, "n": 2}
    answer = completion(assistant("First."), assistant("Second."))
    headers = {"content-type": "application/json", "x-request-id": "r1", "set-cookie": "upstream=1"}
    upstream.queue(Answer([answer], 200, headers))
    own = {"cookie": "a=b", "x-api-key": proxy.key, "openai-organization": "mine", "openai-beta": "x"}
    response = proxy.http.post(f"{PATH}?key=mine", content=json.dumps(body), headers=own)
    assert response.content == answer and response.headers["x-request-id"] == "r1"
    assert "set-cookie" not in response.headers
    assert json.dumps(upstream.requests[0].body) == json.dumps(body)
    assert proxy.stored(response.headers["x-turnfold-conversation"]) == [
        *body["messages"],
        assistant("First."),
    ]

    assert proxy.http.get("/v1/models", headers=own).json()["data"] == [{"id": "scripted"}]
    assert proxy.http.get("/v1/models/maker%2Fa:b%3Fc", headers=own).status_code == 200
    assert proxy.http.get("/v1/models/..%2Ffiles").status_code == 404
    paths = (PATH, "/v1/models", "/v1/models/maker%2Fa:b%3Fc")
    assert [request.path for request in upstream.requests] == [f"{path}?api-version=1" for path in paths]
    for request in upstream.requests:
        assert request.headers["authorization"] == f"Bearer {upstream.key}"
        assert request.headers["openai-beta"] == "x" and proxy.key not in str(request)
        assert not request.headers.keys() & {"cookie", "x-api-key", "openai-organization"}


def test_upstream_errors_pass_through_without_its_key_and_no_redirect_is_followed(proxy, upstream):
    limited = failure(429, **{"retry-after": "7", "x-ratelimit-remaining-tokens": "0"})
    response = proxy.post([user("hi")], limited, body=STREAM)
    assert (response.status_code, response.content) == (429, limited.pieces[0])
    assert (response.headers["retry-after"], response.headers["x-ratelimit-remaining-tokens"]) == ("7", "0")

    quoting = f"Wrong key {upstream.key}, or sk-upstr****cdef... Try again."
    hidden = "Wrong key [upstream key], or [upstream key]... Try again."
    response = proxy.post([user("hi")], failure(401, quoting, **{"x-request-id": upstream.key}))
    assert (response.status_code, response.json()["error"]["message"]) == (401, hidden)
    assert upstream.key not in str(response.headers.items())
    assert hidden in proxy.post([user("hi")], streamed(data({"error": quoting})), body=STREAM).text

    page = Answer([b"<h1>Bad gateway</h1>"], 502, {"content-type": "text/html"})
    assert proxy.post([user("hi")], page).content == page.pieces[0]
    for answer in (failure(307, location=f"{upstream.url}/elsewhere"), Answer([b'{"choices":', BREAK])):
        response = proxy.post([user("hi")], answer)
        assert (response.status_code, response.json()["error"]["type"]) == (502, "UpstreamError")
    assert len(upstream.requests) == 6 and list(proxy.everything().values()) == [[user("hi")]]


def test_a_stream_flows_at_once_holds_no_connection_and_ends_only_when_its_reply_is_stored(start_proxy, sql):
    proxy, gate, count = start_proxy(pool_size=1), Gate(), 6
    pieces = events(assistant("A whole reply."))
    proxy.upstream.script = lambda request: streamed(*pieces[:2], gate, *pieces[2:])
    begun = Gate()

    def listen(number):
        body = {"messages": [user(f"I am {number}.")], **STREAM}
        with proxy.http.stream("POST", PATH, json=body) as response:
            received = b""
            for piece in response.iter_bytes():
                received += piece
                if received == b"".join(pieces[:2]):
                    begun._arrive()
                if b'"stop"' in piece:
                    stored = proxy.stored(response.headers["x-turnfold-conversation"])
        return received, stored[1:]

    with ThreadPoolExecutor(count) as pool:
        ends = pool.map(listen, range(count))
        begun.wait(count)
        assert proxy.http.post("/v1/conversations/c/turns", json={"messages": chat(1)}).is_success
        open_transactions = (
            "SELECT FROM pg_stat_activity WHERE datname = current_database() AND state ~ 'in tr'"
        )
        assert sql(open_transactions) == []
        gate.release()
        assert list(ends) == [(b"".join(pieces), [assistant("A whole reply.")])] * count

    ports = {request.client_port for request in proxy.upstream.requests}
    assert proxy.post(chat(1), body=STREAM).is_success and proxy.upstream.requests[-1].client_port in ports


def test_a_broken_errored_abandoned_or_silent_reply_is_not_stored(start_proxy, upstream):
    proxy, half, end = start_proxy(), event({"content": "Half"}), event({}, "stop")
    for pieces in ([half, BREAK], [half, end, BREAK]):
        text = proxy.post([user("hi")], streamed(*pieces), body=STREAM).text
        assert "Half" in text and '"UpstreamError"' in text and '"stop"' not in text
    error = data({"error": {"message": "Overloaded."}})
    for pieces in ([half], [half, DONE], [half, error, end, DONE], [half, event({}, "error"), DONE], [end]):
        assert proxy.post([user("hi")], streamed(*pieces), body=STREAM).content == b"".join(pieces)
    assert proxy.post([user("hi")], Answer([b'{"error": {"message": "No."}}'])).status_code == 200

    upstream.queue(streamed(half, UNTIL_HANG_UP))
    with proxy.http.stream("POST", PATH, json={"messages": [user("hi")], **STREAM}) as response:
        assert next(response.iter_bytes()) == half
    assert upstream.hung_up.wait(30)
    assert start_proxy(upstream_seconds=0.1).post([user("hi")], Answer([UNTIL_HANG_UP])).status_code == 504
    [(id, stored)] = proxy.everything().items()
    assert stored == [user("hi")]

    # A client that keeps the half that it saw goes on from there.
    assert proxy.say([user("hi"), assistant("Half"), user("Go on.")], conversation=id) == id


def test_bad_requests_are_refused_with_their_cause_and_reach_nothing(proxy, serve):
    def refusal(response):
        return response.status_code, response.json()["error"]["message"]

    hi = [user("hi")]
    for headers, cause in [
        ({"max_tokens": "4k"}, "X-Turnfold-Max-Tokens is '4k'"),
        ({"recall": "-1"}, "expected on, off or a number"),
        ({"scope": "all"}, "expected conversation or user"),
        ({"scope": "user"}, "send X-Turnfold-User"),
        ({"policy": "absent"}, "no policy named"),
        ({"conversation": "c" * 300}, "the limit is 256"),
        ({"conversation": ""}, "is empty"),
        ({"user": "%ff"}, "not UTF-8"),
        ({"user": "a%00"}, "holds NUL"),
        ({"conversaton": "c"}, "did you mean 'X-Turnfold-Conversation'"),
    ]:
        status, message = refusal(proxy.post(hi, **headers))
        assert status == 400 and cause in message
    for messages in (
        None,
        [],
        "hi",
        ["hi"],
        [{"content": "hi"}],
        [*hi, {"role": []}],
        [{"role": "asistant"}],
    ):
        assert refusal(proxy.post(messages))[0] == 400
    for raw in (b"", b"{", b"[]", b'{"messages": %s}' % (b"[" * 999 + b"]" * 999)):
        assert refusal(proxy.http.post(PATH, content=raw))[0] == 400
    for http, status in ((proxy.server.http("acme", read_only=True), 403), (proxy.server.http(key="x"), 401)):
        assert (proxy.post(hi, http=http).status_code, http.get("/v1/models").status_code) == (status, status)
    assert "TURNFOLD_UPSTREAM_URL" in refusal(proxy.post(hi, http=serve().http()))[1]
    assert (proxy.upstream.requests, proxy.everything()) == ([], {})


def test_without_postgres_a_known_key_goes_upstream_as_it_came(own_postgres, start_proxy):
    # One server learns of the outage from its work, and the other from its check of the key.
    proxy, checking = start_proxy(key_cache_seconds=600), start_proxy(key_cache_seconds=0.001)
    upstream, unused, gate = proxy.upstream, proxy.server.http("acme"), Gate()
    checking.say(chat(1, start=51))
    messages = chat(1)
    id = proxy.say(messages)

    def bypasses(server):
        raw = json.dumps({"messages": [*messages, user("Still there?")], **STREAM}, indent=3).encode()
        response = server.http.post(PATH, content=raw, headers={"x-turnfold-max-tokens": "5"}, timeout=10)
        assert response.content.endswith(DONE) and upstream.requests[-1].raw == raw
        assert response.headers["x-turnfold-bypassed"] == "storage-unavailable"
        assert "x-turnfold-conversation" not in response.headers

    messages.append(user("Asked before it froze."))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(proxy.say, messages, Answer([gate, completion(assistant("Paid for."))]))
        gate.wait()
        own_postgres.freeze()
        gate.release()
        bypasses(checking)
        assert waiting.result(10) == id
    bypasses(proxy)
    own_postgres.kill()
    bypasses(proxy)
    bypasses(checking)
    assert proxy.post(messages, http=unused).status_code == 503

    own_postgres.start()
    messages.append(user("Back?"))
    eventually(lambda: "x-turnfold-bypassed" not in proxy.post(messages, failure(500)).headers)
    assert proxy.say(messages) == id and proxy.stored(id) == messages
