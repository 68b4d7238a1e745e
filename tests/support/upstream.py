"""A scripted endpoint behind the proxy, on loopback. It streams when it is asked to.

upstream.queue("Hello.", {"role": "assistant", "tool_calls": ...}, Answer([b"raw", gate, BREAK]))
"""

import json
import sys
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.support.model import Gate

BREAK = object()  # among an answer's pieces: the connection ends here
UNTIL_HANG_UP = object()  # waits for the proxy to close the connection
DONE = b"data: [DONE]\n\n"
EVENTS = {"content-type": "text/event-stream; charset=utf-8"}
USAGE = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
_ABOUT = {"id": "chatcmpl-1", "created": 1, "model": "scripted"}


@dataclass
class Answer:
    pieces: list  # bytes, or a Gate to wait at
    status: int = 200
    headers: dict = field(default_factory=lambda: {"content-type": "application/json"})


class Seen(NamedTuple):
    path: str
    headers: dict
    raw: bytes
    client_port: int

    @property
    def body(self):
        return json.loads(self.raw)


def event(delta, finish_reason=None, index=0):
    choice = {"index": index, "delta": delta, "finish_reason": finish_reason}
    return data({**_ABOUT, "object": "chat.completion.chunk", "choices": [choice]})


def data(value):
    return b"data: %s\n\n" % json.dumps(value).encode()


def events(message):
    """The message in pieces of three characters, as OpenAI streams it."""

    def pieces(text):
        return [text[start : start + 3] for start in range(0, len(text), 3)]

    deltas = [{"role": "assistant", "content": message.get("content") and "", "refusal": None}]
    for key in ("reasoning_content", "content", "refusal"):
        deltas += [{key: piece} for piece in pieces(message.get(key) or "")]
    for index, call in enumerate(message.get("tool_calls", ())):
        function = call["function"]
        deltas.append({"tool_calls": [{**call, "index": index, "function": {**function, "arguments": ""}}]})
        for piece in pieces(function["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    usage = data({**_ABOUT, "object": "chat.completion.chunk", "choices": [], "usage": USAGE})
    return [*map(event, deltas), event({}, _ending(message)), usage, DONE]


def completion(*messages):
    choices = [
        {"index": n, "message": each, "finish_reason": _ending(each)} for n, each in enumerate(messages)
    ]
    return json.dumps({**_ABOUT, "object": "chat.completion", "choices": choices, "usage": USAGE}).encode()


def failure(status, message="Scripted failure.", **headers):
    body = json.dumps({"error": {"message": message, "type": "scripted", "code": "scripted"}}).encode()
    return Answer([body], status, {"content-type": "application/json", **headers})


def _ending(message):
    return "tool_calls" if message.get("tool_calls") else "stop"


class ScriptedUpstream(ThreadingHTTPServer):
    key = "sk-upstream-0123456789abcdef"
    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests = []
        self.script = None  # called with the request, once the queue is empty
        self.hung_up = threading.Event()
        self._queue = deque()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def sent(self):
        """The messages of the last request."""
        return self.requests[-1].body["messages"]

    def queue(self, *answers):
        self._queue.extend(answers)

    def answer(self, request):
        self.requests.append(request)
        given = self._queue.popleft() if self._queue else self.script and self.script(request)
        if isinstance(given, Answer):
            return given
        if not request.raw:
            return Answer([json.dumps({"object": "list", "data": [{"id": "scripted"}]}).encode()])
        if not isinstance(given, dict):
            given = {"role": "assistant", "content": given or f"Reply {len(self.requests)}."}
        return (
            Answer(events(given), 200, EVENTS) if request.body.get("stream") else Answer([completion(given)])
        )

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        answer = self.server.answer(Seen(self.path, headers, raw, self.client_address[1]))
        self.send_response(answer.status)
        for name, value in {**answer.headers, "transfer-encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in answer.pieces:
            if isinstance(piece, Gate):
                piece._arrive()
                piece.released.wait(60)
            elif isinstance(piece, bytes):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
            else:
                if piece is UNTIL_HANG_UP and not self.connection.recv(1):
                    self.server.hung_up.set()
                self.close_connection = True
                return
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST

    def log_message(self, *_):
        pass
