"""The Vercel AI SDK's two formats: model messages, and the UI messages that `useChat` keeps."""

import hashlib
from collections.abc import Iterator
from typing import Any

from turnfold.formats.base import REDACTED, Block, Data, Format, Message, Part, Rewrite, at, type_of, unsigned
from turnfold.formats.chat import Chat
from turnfold.formats.media import Media

_ROLES = {"user": "user", "assistant": "assistant", "system": "system"}
_OWN_KEYS = ("toolCallId", "approvalId", "mediaType", "providerOptions")
_CALL_KEYS = ("type", "toolCallId", "toolName", "approvalId", "approved", "providerExecuted", "state")


class VercelModel(Chat):
    name = "vercel_model"
    opens_with_user = True  # the SDK refuses system messages among the others, unless told not to

    def recognizes(self, message: Message) -> bool:
        return message.get("role") is not None and any(
            not block.keys().isdisjoint(_OWN_KEYS)
            or (type_of(block) == "reasoning" and "text" in block)
            or (type_of(block) == "image" and isinstance(block.get("image"), str))
            for block in self.blocks(message)
        )

    def parts(self, message: Message) -> Iterator[Part]:
        # Unlike Chat Completions', its tool message names its calls in the blocks.
        has_id = "tool_call_id" in message or message.get("role") != "tool"
        return super().parts(message) if has_id else Format.parts(self, message)

    def read(self, block: Block) -> Iterator[Part]:
        kind, id = type_of(block), str(block.get("toolCallId"))
        if kind.startswith("reasoning"):
            yield _reasoning(block.get("providerOptions"))
        elif kind == "tool-call":
            yield Part("call", block.get("input", block.get("args", {})), id, str(block.get("toolName")))
        elif kind == "tool-result":
            yield Part("result", _said(block), id)
        elif kind == "tool-approval-request":
            yield Part("call", id=str(block.get("approvalId")))
        elif kind == "tool-approval-response":
            verdict = "Approved." if block.get("approved") else "Denied."
            yield Part("result", [verdict, block.get("reason")], str(block.get("approvalId")))
        else:
            yield from super().read(block)

    def write(self, role: str, text: str) -> Message:
        return {"role": _ROLES.get(role, "system"), "content": text}

    def with_results(self, message: Message, rewrite: Rewrite) -> Message:
        # A result in the assistant's own message is the provider's, and has a fixed shape.
        return Format.with_results(self, message, rewrite) if message.get("role") == "tool" else message

    def with_result(self, block: Block, rewrite: Rewrite) -> Block:
        if type_of(block) != "tool-result":
            return block
        text = rewrite(self.text(_said(block)))
        if "output" not in block:  # version 4
            return {**block, "result": text}
        failed = str(at(block, "output", "type")).startswith("error")
        return {**block, "output": {"type": "error-text" if failed else "text", "value": text}}

    def blank(self, block: Block) -> Block | None:
        if not type_of(block).startswith("tool-"):
            return None
        erased = {"input": {}, "args": {}, "result": REDACTED, "output": {"type": "text", "value": REDACTED}}
        return _erased(block, erased)


class VercelUI(Format):
    """One assistant message holds a whole reply, and one of its parts both a call and its result."""

    name = "vercel_ui"
    roles = _ROLES
    body = "parts"
    keys = frozenset({"content", "toolInvocations"})  # version 4 repeats its parts in these

    def recognizes(self, message: Message) -> bool:
        if message.get("role") not in ("user", "assistant", "system") or "tool_calls" in message:
            return False
        if message.get("parts") == []:
            return "id" in message and not message.get("content")
        return any("type" in block for block in self.blocks(message))

    def parts(self, message: Message) -> Iterator[Part]:
        parts = list(super().parts(message))
        yield from parts
        said = "".join(part.value for part in parts if part.kind == "text" and isinstance(part.value, str))
        if message.get("content") not in (None, said):
            yield Part("text", message["content"])

    def read(self, block: Block) -> Iterator[Part]:
        kind = type_of(block)
        if kind.startswith("reasoning"):
            yield _reasoning(block.get("providerMetadata"))
        elif _is_tool(block):
            name = block.get("toolName") or kind.removeprefix("tool-")
            yield Part("call", block.get("input", block.get("rawInput", {})), name=str(name))
            output = block.get("output", block.get("errorText"))
            yield Part("result", [None if output is None else Data(output), at(block, "approval", "reason")])
        elif kind == "text":
            yield Part("text", block.get("text"))
        elif kind != "step-start":
            yield Part("text" if self.media(block) else "attached", block)

    def media(self, block: Block) -> Media | None:
        return _MODEL.media(block)

    def write(self, role: str, text: str) -> Message:
        id = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
        return {
            "id": f"turnfold-{id}",
            "role": _ROLES.get(role, "system"),
            "parts": [{"type": "text", "text": text}],
        }

    def billed(self, message: Message) -> Message:
        return {key: item for key, item in message.items() if key not in ("id", "metadata")}

    def with_result(self, block: Block, rewrite: Rewrite) -> Block:
        if _is_tool(block) and "output" in block and not block.get("providerExecuted"):
            return {**block, "output": rewrite(self.text(Data(block["output"])))}
        return block

    def blank(self, block: Block) -> Block | None:
        if not _is_tool(block):
            return None
        erased = {"input": {}, "output": REDACTED, "errorText": REDACTED}
        blank = _erased(block, erased)
        if isinstance(approval := block.get("approval"), dict):
            blank["approval"] = {key: approval[key] for key in ("id", "approved") if key in approval}
        return blank


_MODEL = VercelModel()


def _is_tool(block: Block) -> bool:
    return "toolCallId" in block and type_of(block).startswith(("tool-", "dynamic-tool"))


def _reasoning(options: Any) -> Part:
    keys = ((maker, key) for maker in ("anthropic", "bedrock") for key in ("signature", "redactedData"))
    return Part("signed" if any(at(options, *path) for path in keys) else "reasoning")


def _said(result: Block) -> Any:
    output: Any = result.get("output")
    if not (at(output, "type") and "value" in output):
        return Data(result.get("result", output))
    return output["value"] if output["type"] == "content" else Data(output["value"])


def _erased(block: Block, erased: Block) -> Block:
    blank = {key: erased.get(key, item) for key, item in block.items() if key in (*_CALL_KEYS, *erased)}
    signed = ((key, unsigned(block.get(key))) for key in ("providerOptions", "callProviderMetadata"))
    return blank | {key: options for key, options in signed if options}
