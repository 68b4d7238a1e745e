"""A scripted OpenAI-compatible endpoint on loopback.

    model.queue(Reply.error(500), "A summary.")                # the next two calls; then the default
    model.script = lambda request: "Short." if "Oslo" in request.text else None
    gate = model.hold(); gate.wait(); ...; gate.release()      # the next call waits for the test

Wherever a Reply is expected, a string is a summary, a dict is the JSON of the reply's text, a function
is called with the request, and None is the default reply.
"""

import json
import socket
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from turnfold.text.tokens import count_text

TOPICS = ("the delivery date", "the budget", "the travel plans", "the open questions", "the next steps")


class Gate:
    """Holds every reply that names it until `release`."""

    def __init__(self):
        self.arrived = threading.Event()
        self.released = threading.Event()
        self.count = 0
        self._changed = threading.Condition()

    def wait(self, count=1, timeout=30):
        """Returns once `count` calls have arrived."""
        with self._changed:
            arrived = self._changed.wait_for(lambda: self.count >= count, timeout)
        assert arrived, f"{self.count} of {count} model calls arrived in {timeout} s."

    def release(self):
        self.released.set()

    def _arrive(self):
        with self._changed:
            self.count += 1
            self._changed.notify_all()
        self.arrived.set()


@dataclass(frozen=True)
class Reply:
    text: str | None = None  # the content, exactly; by default JSON made of `summary` and `facts`
    summary: str | None = None
    facts: list | tuple = ()
    lists: dict = field(default_factory=dict)  # further fields of that JSON
    finish_reason: str | None = "stop"
    message: dict = field(default_factory=dict)  # laid over the message: refusal, tool_calls, content=None
    usage: dict | bool = True  # True is truthful, False leaves it out, a dict is laid over the truth
    status: int = 200
    headers: dict = field(default_factory=dict)
    body: bytes | str | dict | None = None  # the whole body, in place of a completion
    drop: bool = False  # close the connection without an answer
    drip: float = 0  # seconds between the body's bytes
    delay: float = 0
    gate: Gate | None = None

    @classmethod
    def error(cls, status, message="Scripted failure.", *, code=None, type=None, param=None, **more):
        error = {"message": message, "type": type, "param": param, "code": code}
        return cls(status=status, body={"error": error}, **more)


@dataclass(frozen=True)
class Request:
    number: int  # from 1
    path: str
    headers: dict  # names in lower case
    body: dict
    at: float  # time.monotonic()
    client_port: int  # equal for calls that shared a connection

    @property
    def messages(self):
        return self.body.get("messages", [])

    @property
    def text(self):
        """The content of all the messages."""
        contents = (message.get("content") or "" for message in self.messages)
        return "\n".join(each if isinstance(each, str) else json.dumps(each) for each in contents)

    @property
    def prompt_tokens(self):
        return count_text(self.text) + 3 * len(self.messages) + 3


class ScriptedModel:
    name = "scripted"
    api_key = "sk-scripted-key"

    def __init__(self):
        self.requests = []
        self.script = None  # answers once the queue is empty
        self.in_flight = self.most_in_flight = 0
        self._queue = deque()
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._gates = set()
        self._connections = set()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.port = self._server.server_port
        self.url = self.base_url = f"http://127.0.0.1:{self.port}/v1"
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    @property
    def env(self):
        """The settings that aim a worker or a command at this model."""
        return {"TURNFOLD_MODEL": self.name, "OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": self.api_key}

    def queue(self, *replies):
        self._queue.extend(replies)

    def hold(self, reply=None):
        """Queues one reply that waits until the returned gate is released."""
        gate = Gate()
        self.queue(lambda request: replace(_as_reply(reply, request), gate=gate))
        return gate

    def hold_all(self, reply=None):
        """Sets a script that makes every call wait until the returned gate is released."""
        gate = Gate()
        self.script = lambda request: replace(_as_reply(reply, request), gate=gate)
        return gate

    def close(self):
        self._closed.set()
        with suppress(OSError):
            socket.create_connection(("127.0.0.1", self.port)).close()  # wakes the accepting thread
        self._thread.join()
        self._server.server_close()
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        for gate in list(self._gates):
            gate.release()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _serve(self):
        while not self._closed.is_set():
            self._server.handle_request()

    def _answer(self, path, headers, body, client_port):
        with self._lock:
            request = Request(len(self.requests) + 1, path, headers, body, time.monotonic(), client_port)
            self.requests.append(request)
            scripted = self._queue.popleft() if self._queue else self.script
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            reply = _as_reply(scripted, request)
            if reply.gate:
                self._gates.add(reply.gate)
                reply.gate._arrive()
                if not self._closed.is_set():
                    reply.gate.released.wait()
            self._closed.wait(reply.delay)
            return reply, _completion(reply, request) if reply.body is None else reply.body
        finally:
            with self._lock:
                self.in_flight -= 1


def _as_reply(scripted, request):
    if callable(scripted):
        return _as_reply(scripted(request), request)
    if isinstance(scripted, dict):
        return Reply(text=json.dumps(scripted, ensure_ascii=False))
    return scripted if isinstance(scripted, Reply) else Reply(summary=scripted)


def _completion(reply, request):
    summary, text = reply.summary, reply.text
    if summary is None:
        topic = TOPICS[request.number % len(TOPICS)]
        summary = f"The user and the assistant went over {topic} and settled point {request.number}."
    if text is None:
        text = json.dumps({"summary": summary, "facts": list(reply.facts), **reply.lists}, ensure_ascii=False)
    message = {"role": "assistant", "content": text, **reply.message}
    completion = {
        "id": f"chatcmpl-{request.number}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": request.body.get("model"),
        "choices": [{"index": 0, "message": message, "finish_reason": reply.finish_reason}],
    }
    if reply.usage is not False:
        usage = {"prompt_tokens": request.prompt_tokens, "completion_tokens": count_text(text)}
        usage |= {} if reply.usage is True else reply.usage
        completion["usage"] = {"total_tokens": usage["prompt_tokens"] + usage["completion_tokens"], **usage}
    return completion


class _Server(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, request, client_address):
        # Clients hang up on purpose: deadlines, killed workers.
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.model._connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.server.model._connections.discard(self.connection)

    def do_GET(self):
        if self.path.endswith("/models"):
            self._send(Reply(), {"object": "list", "data": [{"id": ScriptedModel.name, "object": "model"}]})
        else:
            self._send(Reply(status=404), {"error": {"message": "Not found."}})

    def do_POST(self):
        length = int(self.headers.get("Content-Length", 0))
        raw = self.rfile.read(length)
        if len(raw) < length:
            raise ConnectionResetError
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply, body = self.server.model._answer(self.path, headers, json.loads(raw), self.client_address[1])
        if reply.drop:
            self.close_connection = True
        else:
            self._send(reply, body)

    def _send(self, reply, body):
        if not isinstance(body, bytes):
            body = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(reply.status)
        headers = {"content-type": "application/json", "content-length": len(body)}
        for name, value in (headers | {name.lower(): value for name, value in reply.headers.items()}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if not reply.drip:
            self.wfile.write(body)
            return
        for byte in body:
            self.wfile.write(bytes([byte]))
            if self.server.model._closed.wait(reply.drip):
                return

    def log_message(self, *_):
        pass
