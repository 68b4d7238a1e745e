"""OpenAI's Chat Completions, and the servers and frameworks that copy it. It is also the fallback."""

from collections.abc import Iterator
from typing import Any

from turnfold.formats.base import REDACTED, Block, Format, Message, Part, Rewrite, type_of

_ROLES = {"user": "user", "assistant": "assistant", "system": "system", "developer": "system"}
_ROLES |= {"tool": "tool", "function": "tool"}
_MEDIA = {
    **dict.fromkeys(("image", "image_url", "input_image", "computer_screenshot"), "image"),
    **dict.fromkeys(("file", "input_file", "document"), "file"),
    **dict.fromkeys(("audio", "input_audio", "output_audio"), "audio"),
}
_PAYLOADS = frozenset(
    {"source", "data", "image", "image_url", "file", "file_id", "file_data", "file_url"}
    | {"audio", "input_audio", "result", "url"}
)
# What pairs, orders or types a message, as opposed to what it says.
_STRUCTURE = frozenset(
    {"role", "type", "id", "call_id", "tool_call_id", "tool_use_id", "approval_request_id"}
    | {"status", "phase", "execution", "namespace", "server_label", "server_name"}
)


class Chat(Format):
    name = "chat"
    roles = _ROLES
    opens_with_user = False

    def recognizes(self, message: Message) -> bool:
        return True

    def read(self, block: Block) -> Iterator[Part]:
        kind = type_of(block)
        if kind == "reasoning":
            yield Part("reasoning")
        elif self.media(block):
            yield Part("text", block)
        elif kind.endswith("_output"):
            yield Part("result", block.get("content", block.get("output", self.content_of(block))))
        elif kind.endswith("_call"):
            yield self.call(block)
        else:
            yield Part("attached" if kind in ("document", "search_result") else "text", block)

    def call(self, block: Block, id: str | None = None) -> Part:
        details = {key: value for key, value in self.content_of(block).items() if key != "name"}
        arguments = next(iter(details.values())) if len(details) == 1 else details
        return Part("call", arguments, id, str(block.get("name") or type_of(block)))

    def parts(self, message: Message) -> Iterator[Part]:
        if message.get("role") in ("tool", "function"):
            yield Part(
                "result", id=str(message.get("tool_call_id")) if message["role"] == "tool" else "function"
            )
        yield from super().parts(message)
        if isinstance(refusal := message.get("refusal"), str):
            yield Part("text", refusal)
        if isinstance(audio := message.get("audio"), dict):
            yield Part("text", audio.get("transcript") or "[audio]")
        calls = message.get("tool_calls")
        for call in calls if isinstance(calls, list) else ():
            if isinstance(call, dict):
                inner = call.get("function") or call.get("custom")
                yield self.call(inner if isinstance(inner, dict) else call, str(call.get("id")))
        if isinstance(call := message.get("function_call"), dict) and call:
            yield self.call(call, "function")

    def media(self, block: Block) -> str | None:
        if "role" in block or _PAYLOADS.isdisjoint(block):
            return None
        kind, source = type_of(block), block.get("source")
        if kind == "image_generation_call":
            return "image" if block.get("result") else None
        if not kind and "transcript" in block and "data" in block:
            return "audio"
        return (
            None if isinstance(source, dict) and type_of(source) in ("text", "content") else _MEDIA.get(kind)
        )

    def write(self, role: str, text: str) -> Message:
        return {"role": role, "content": text}

    def with_results(self, message: Message, rewrite: Rewrite) -> Message:
        if message.get("role") in ("tool", "function") and "content" in message:
            return {**message, "content": rewrite(self.text(message["content"]))}
        return super().with_results(message, rewrite)

    def redacted(self, message: Message) -> Message:
        shell = {key: value for key, value in message.items() if key in _STRUCTURE and isinstance(value, str)}
        if message["role"] == "function":
            shell["name"] = message.get("name", "")
        calls: Message = {
            key: erased(message[key]) for key in ("tool_calls", "function_call") if key in message
        }
        return {**shell, "content": super().redacted(message)["content"], **calls}


def erased(value: Any, *, named: bool = True) -> Any:
    """A call or an item without what it says. `named` marks the levels whose keys are the protocol's."""
    if isinstance(value, list):
        return [erased(item) for item in value if isinstance(item, dict)] if named else []
    if not isinstance(value, dict):
        return REDACTED if isinstance(value, str) else value if isinstance(value, bool) else None
    blank: dict[str, Any] = {}
    for key, item in value.items():
        if isinstance(item, str) and (key == "type" or (named and (key in _STRUCTURE or key == "name"))):
            blank[key] = item
        elif not named or key == "encrypted_content":
            continue
        elif key == "arguments":
            blank[key] = "{}" if isinstance(item, str) else {}
        elif key == "output" and type_of(value) == "function_call_output":
            blank[key] = REDACTED
        else:
            blank[key] = erased(item, named=key in ("function", "custom"))
    return blank
