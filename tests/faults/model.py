"""A model whose summary is a digest of every turn that it was shown, and that fails on request."""

import json
import re
import threading
from collections import Counter
from dataclasses import dataclass, field

from tests.faults.ledger import DIGEST, MARKER, NO_TURNS, extend_digest
from tests.support.model import Gate, Reply

_SECTION = re.compile(r"^\[@\d+ ([^\]\n]+)\]\n(.*?)(?=^\[@\d+ )", re.MULTILINE | re.DOTALL)
_QUOTE = 200  # characters
_LARGE_PROMPT = 3000  # tokens; no real window overflows on less


def _spoiled(**flaw):
    """The right summary, so that only the flaw can keep it out."""
    return lambda request, summary: Reply(summary=summary, **flaw)


def _always(reply):
    return lambda request, summary: reply


def _unsupported(name):
    reply = Reply.error(400, f"Unsupported parameter: '{name}'.", code="unsupported_parameter", param=name)
    return lambda request, summary: reply if name in request.body else None


def _overflow(message, **error):
    def reply(request, summary):
        if request.prompt_tokens > _LARGE_PROMPT:
            return Reply.error(400, message.format(request.prompt_tokens - 1), **error)

    return reply


def _cut_silently(request, summary):
    if request.prompt_tokens > _LARGE_PROMPT:
        return Reply(summary=summary, usage={"prompt_tokens": int(request.prompt_tokens * 0.66)})


# Each gives its reply, or None for a request that it cannot happen to.
FAILURES = {
    "500": _always(Reply.error(500)),
    "429 with Retry-After": _always(Reply.error(429, "Slow down.", headers={"retry-after-ms": 200})),
    "billing 429": _always(Reply.error(429, "No credit.", code="insufficient_quota")),
    "wrong key": _always(Reply.error(401, "Incorrect API key.", code="invalid_api_key")),
    "unknown model": _always(Reply.error(404, "No such model.", code="model_not_found")),
    "400": _always(Reply.error(400, "Refused.", code="content_filter")),
    "dropped connection": _always(Reply(drop=True)),
    "dripping reply": _spoiled(drip=0.5),
    "empty content": _always(Reply(text="")),
    "length": _spoiled(finish_reason="length"),
    "refusal": _spoiled(message={"refusal": "I cannot help with that."}),
    "refusal as text": _always(Reply(text="I'm sorry, but I can't help with that.")),
    "NONE": _always(Reply(text="NONE")),
    "tool-call markup": lambda request, summary: Reply(text=f"{summary} <tool_call>save</tool_call>"),
    "broken JSON": lambda request, summary: Reply(text=f'{{"summary": "{summary}'),
    "echo": lambda request, summary: Reply(text=request.text),
    "choices=None": _always(Reply(body={"id": "chatcmpl-0", "choices": None})),
    "HTML 200": _always(Reply(body="<html>Sign in</html>", headers={"content-type": "text/html"})),
    "no usage": _spoiled(usage=False),
    "max_tokens rejected": _unsupported("max_tokens"),
    "temperature rejected": _unsupported("temperature"),
    "cap spent on reasoning": _always(
        Reply(text="", finish_reason="length", usage={"completion_tokens_details": {"reasoning_tokens": 800}})
    ),
    "prompt cut silently": _cut_silently,
    "OpenAI overflow": _overflow("The limit is {} tokens.", code="context_length_exceeded"),
    "llama.cpp overflow": _overflow("The context size is {}.", type="exceed_context_size_error"),
    "vLLM overflow": _overflow("This model's maximum context length is {} tokens."),
}
HARMLESS = {"no usage"}  # the summary is whole
# These get a long conversation of their own.
STAGED = {"dripping reply", "prompt cut silently", *(name for name in FAILURES if "overflow" in name)}


@dataclass
class Held:
    gate: Gate = field(default_factory=Gate)
    reply: int | None = None


class DigestModel:
    def __init__(self, server, ledger):
        self.server, self.ledger = server, ledger
        self.down = False
        self.served = Counter()  # failures, by name
        self._armed = None
        self._holds = {}
        self._lock = threading.Lock()
        server.script = self._answer

    def hold(self, conversation):
        """The next call for this conversation waits at a gate."""
        held = self._holds[conversation.number] = Held()
        return held

    def arm(self, failure, conversation=None):
        """The next call that can fail in this way does, and sets the returned event."""
        with self._lock:
            self._armed = (failure, conversation and conversation.number, fired := threading.Event())
        return fired

    def _answer(self, request):
        # Only the numbers are needed later, and a long run's prompts would fill the memory.
        self.server.requests[request.number - 1] = None
        number, summary, facts = _summarize(request)
        with self._lock:
            if held := self._holds.pop(number, None):
                held.reply = request.number
            elif self.down:
                self.served["outage"] += 1
                return Reply.error(503)
            elif self._armed and self._armed[1] in (None, number):
                failure, _, fired = self._armed
                if reply := FAILURES[failure](request, summary):
                    self._armed = None
                    self.served[failure] += 1
                    if failure in HARMLESS:
                        self.ledger.good_replies.add(summary)
                    fired.set()
                    return reply
        self.ledger.good_replies.add(summary)
        text = json.dumps({"facts": facts, "summary": summary})
        # A call takes a moment, so that faults find some in flight.
        return Reply(text=text, delay=request.number % 5 * 0.02, gate=held and held.gate)


def _summarize(request):
    digest, count, number, facts = NO_TURNS, 0, None, []
    for label, text in _SECTION.findall(request.text):
        if label == "previous summary" and (previous := DIGEST.search(text)):
            digest, count = previous[1], int(previous[2])
        # A turn that comes in parts counts with its first, which holds its marker.
        elif label.startswith("turn ") and ", continued" not in label:
            digest, count = extend_digest(digest, int(label[5:].partition(",")[0]), text), count + 1
            if marker := MARKER.search(text):
                number = int(marker[1])
                if label.endswith("user"):
                    facts = [{"quote": text.strip()[:_QUOTE], "kind": "other", "replaces": None}]
    return number, f"Digest {digest} stands for {count} turns, in reply {request.number}.", facts
