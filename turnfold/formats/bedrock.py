"""Amazon Bedrock's Converse. A block has no type: its one key says what it is."""

from collections.abc import Iterator
from typing import Any

from turnfold.formats.base import REDACTED, Block, Data, Format, Message, Part, Rewrite, at
from turnfold.formats.media import Media

_ROLES = {"user": "user", "assistant": "assistant", "system": "system"}
_MEDIA = {"image": "image", "document": "file", "audio": "audio", "video": "video"}
_BLOCKS = frozenset(
    {"text", "toolUse", "toolResult", "reasoningContent", "guardContent", "citationsContent", "searchResult"}
    | {"cachePoint", *_MEDIA}
)
_TEXT_FILES = ("txt", "md", "csv", "html")


class Bedrock(Format):
    name = "bedrock"
    roles = _ROLES
    binary_keys = frozenset({"bytes", "redactedContent"})

    def recognizes(self, message: Message) -> bool:
        blocks = self.blocks(message)
        if message.get("role") not in ("user", "assistant", "system") or "tool_calls" in message:
            return False
        return not any("type" in block for block in blocks) and not all(map(_BLOCKS.isdisjoint, blocks))

    def read(self, block: Block) -> Iterator[Part]:
        if "reasoningContent" in block:
            yield reasoning(block)
        elif call := block.get("toolUse"):
            yield Part("call", at(call, "input"), str(at(call, "toolUseId")), str(at(call, "name")))
        elif result := block.get("toolResult"):
            yield Part("result", _said(result), str(at(result, "toolUseId")))
        elif "cachePoint" not in block:
            inner = at(block, "guardContent", "text", "text") or at(block, "citationsContent", "content")
            attached = not self.media(block) and ("document" in block or "searchResult" in block)
            yield Part("attached" if attached else "text", inner or block)

    def media(self, block: Block) -> Media | None:
        return media(block)

    def write(self, role: str, text: str) -> Message:
        return {"role": "assistant" if role == "assistant" else "user", "content": [{"text": text}]}

    def with_result(self, block: Block, rewrite: Rewrite) -> Block:
        if not isinstance(result := block.get("toolResult"), dict):
            return block
        return {"toolResult": {**result, "content": [{"text": rewrite(self.text(_said(result)))}]}}

    def blank(self, block: Block) -> Block | None:
        if call := block.get("toolUse"):
            return {"toolUse": {"toolUseId": at(call, "toolUseId"), "name": at(call, "name"), "input": {}}}
        if result := block.get("toolResult"):
            return {"toolResult": {"toolUseId": at(result, "toolUseId"), "content": [{"text": REDACTED}]}}
        return None


def reasoning(block: Block) -> Part:
    thinking = block["reasoningContent"]
    signed = at(thinking, "reasoningText", "signature") or at(thinking, "redactedContent")
    return Part("signed" if signed else "reasoning")


def media(block: Block) -> Media | None:
    for key, kind in _MEDIA.items():
        source = at(block, key, "source")
        if isinstance(source, dict) and ("bytes" in source or "s3Location" in source):
            mime = "text/plain" if at(block, key, "format") in _TEXT_FILES else ""
            return Media(kind, source.get("bytes"), "claude", mime=mime)
    return None


def _said(result: Any) -> Any:
    content = at(result, "content")
    if not isinstance(content, list):
        return content
    return [Data(each["json"]) if isinstance(each, dict) and "json" in each else each for each in content]
