"""Gemini's `Content`. Its keys come in camel case from the API, and in snake case from the Python SDK."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from turnfold.formats.base import NO_SIGNATURE, REDACTED, Block, Data, Format, Message, Part, Rewrite, at
from turnfold.formats.media import Media

_ROLES = {"user": "user", "model": "assistant", "assistant": "assistant", "system": "system"}
_ROLES |= {"developer": "system", "tool": "tool", "function": "tool"}
_UNREAD = ("thought", "thoughtSignature", "thought_signature", "partMetadata", "part_metadata")


class Gemini(Format):
    name = "gemini"
    roles = _ROLES
    body = "parts"
    binary_keys = frozenset({"data", "thoughtSignature", "thought_signature"})

    def recognizes(self, message: Message) -> bool:
        if message.get("content") is not None or "type" in message:
            return False
        if message.get("role") == "model":
            return True
        return bool(message.get("parts")) and not any("type" in block for block in self.blocks(message))

    def read(self, block: Block) -> Iterator[Part]:
        if block.get("thought") is True:
            yield Part("reasoning")
        # By name, since a response often lacks the id that its call has.
        elif call := _get(block, "functionCall"):
            yield Part("call", at(call, "args") or {}, str(at(call, "name")), str(at(call, "name")))
        elif response := _get(block, "functionResponse"):
            yield Part("result", self._said(response), str(at(response, "name")))
        elif call := _get(block, "executableCode") or _get(block, "toolCall"):
            yield Part(
                "call", at(call, "code") or call, name="code_execution" if at(call, "code") else "tool"
            )
        elif result := _get(block, "codeExecutionResult") or _get(block, "toolResponse"):
            yield Part("result", Data(result))
        elif self.media(block):
            yield Part("text", block)
        else:
            yield Part(
                "text", {k: item for k, item in block.items() if item is not None and k not in _UNREAD}
            )

    def media(self, block: Block) -> Media | None:
        if not isinstance(blob := _get(block, "inlineData") or _get(block, "fileData"), dict):
            return None
        level = str(at(_get(block, "mediaResolution"), "level")).removeprefix("MEDIA_RESOLUTION_").lower()
        return Media.of_mime(_get(blob, "mimeType"), blob.get("data"), "gemini", level)

    def write(self, role: str, text: str) -> Message:
        return {"role": "model" if role == "assistant" else "user", "parts": [{"text": text}]}

    def with_result(self, block: Block, rewrite: Rewrite) -> Block:
        if not isinstance(response := _get(block, "functionResponse"), dict):
            return block
        kept = {key: item for key, item in response.items() if key != "parts"}
        output = {"output": rewrite(self.text(self._said(response)))}
        return {**block, _key(block, "functionResponse"): {**kept, "response": output}}

    def blank(self, block: Block) -> Block | None:
        for name, erased in (
            ("functionCall", {"args": {}}),
            ("functionResponse", {"response": {"output": REDACTED}}),
        ):
            if isinstance(inner := _get(block, name), dict):
                named = {key: inner[key] for key in ("id", "name") if inner.get(key)}
                signed = _get(block, "thoughtSignature") and {_key(block, "thoughtSignature"): NO_SIGNATURE}
                return {_key(block, name): named | erased, **(signed or {})}
        return None

    def _said(self, response: Any) -> list[Any]:
        return [Data(at(response, "response") or {}), at(response, "parts")]


@cache
def _snake(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)


def _key(block: Block, name: str) -> str:
    return name if block.get(name) is not None else _snake(name)


def _get(block: Block, name: str) -> Any:
    return block.get(_key(block, name))
