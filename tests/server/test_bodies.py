import asyncio
import json
import socket
from urllib.parse import urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.integrations.scripting import user
from turnfold import InvalidMessage
from turnfold.server import bodies, replies
from turnfold.server.running import MAX_HEAD_BYTES
from turnfold.settings import Settings

TURNS = "/v1/conversations/c/turns"
PADDING = " " * 2**18  # enough for the parser of large bodies
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda values: st.lists(values) | st.dictionaries(st.text(), values),
    max_leaves=10,
)


def nested(depth):
    """A message of that many levels."""
    lists = "[" * (depth - 1) + "]" * (depth - 1)
    return f'{{"messages": [{{"role": "user", "content": "[[{{", "x": {lists}}}]}}'


def test_a_body_past_a_limit_is_refused_before_its_end(serve, tf):
    server = serve(max_body_bytes=2**21)
    key = server.key()
    http = server.http(key=key)

    def first_line(key, headers, body=b"", end="\r\n\r\n"):
        """The request never ends, so only a server that does not wait for that can answer."""
        head = f"POST {TURNS} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {key}\r\n{headers}{end}"
        with socket.create_connection(("127.0.0.1", urlsplit(server.url).port), timeout=30) as connection:
            connection.sendall(head.encode() + body)
            return connection.recv(12)

    assert first_line(key, f"Content-Length: {2**21 + 1}") == b"HTTP/1.1 413"
    assert (
        first_line(key, "Transfer-Encoding: chunked", b"fffffff\r\n" + b" " * (2**21 + 1)) == b"HTTP/1.1 413"
    )
    assert first_line("wrong", "Content-Length: 100") == b"HTTP/1.1 401"
    assert first_line(key, "X: " + "x" * MAX_HEAD_BYTES, end="") == b"HTTP/1.1 400"
    whole = http.post(TURNS, json={"messages": user("x" * 2**21)})
    assert whole.status_code == 413 and "TURNFOLD_MAX_BODY_BYTES" in whole.text

    for padding in ("", PADDING):
        for body in (nested(101), nested(100_000)):
            response = http.post(TURNS, content=body + padding)
            assert response.status_code == 422 and "TURNFOLD_MAX_DEPTH" in response.text
        assert http.post(TURNS, content=iter([nested(100).encode(), padding.encode()])).status_code == 200
    many = http.post(TURNS, json={"messages": user("x") | {"x": [0] * bodies.MAX_VALUES}})
    assert many.status_code == 413 and "JSON values" in many.text
    assert http.post(TURNS, json=dict.fromkeys(map(str, range(1000)))).status_code == 422
    assert len(tf.history("c")) == 2


@settings(max_examples=25, deadline=None)
@given(JSON)
def test_small_and_large_bodies_are_read_and_written_alike(value):
    async def check():
        for padding in ("", PADDING):
            written = await replies.encode([value, padding])
            assert json.dumps(await bodies.parse(written, Settings())) == json.dumps([value, padding])

    asyncio.run(check())


@pytest.mark.parametrize("padding", ["", PADDING], ids=["small", "large"])
@pytest.mark.parametrize(
    "text",
    ["", "{", "[1,]", '{"a" 1}', "[-Infinity]", '"\n"', "1 2", "[1٢]", pytest.param("9" * 5000, id="long")],
)
def test_what_is_not_json_is_refused(text, padding):
    with pytest.raises(InvalidMessage, match="the body"):
        asyncio.run(bodies.parse((text + padding).encode(), Settings()))


def test_other_tasks_run_while_a_large_body_is_read_or_written():
    async def gives_way(work):
        ran = []
        asyncio.get_running_loop().call_soon(ran.append, True)
        await work
        return bool(ran)

    large = ["x" * 100] * 3000
    for value in (large, ["small"]):
        assert asyncio.run(gives_way(bodies.parse(json.dumps(value).encode(), Settings()))) == (
            value is large
        )
        assert asyncio.run(gives_way(replies.encode(value))) == (value is large)
