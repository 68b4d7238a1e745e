"""OpenAI's Chat Completions, and the servers and frameworks that copy it. It is also the fallback."""

import re
from collections.abc import Iterator
from typing import Any

from turnfold.formats import bedrock
from turnfold.formats.base import REDACTED, Block, Format, Message, Part, Rewrite, Tie, at, type_of, unsigned
from turnfold.formats.media import Media

_ROLES = {"user": "user", "assistant": "assistant", "system": "system", "developer": "system"}
_ROLES |= {"tool": "tool", "function": "tool"}
_MEDIA = {
    **dict.fromkeys(
        ("image", "image_url", "input_image", "computer_screenshot", "image_generation_call"), "image"
    ),
    **dict.fromkeys(("image-data", "image-url", "image-file-id", "image-file-reference"), "image"),
    **dict.fromkeys(("file", "input_file", "document", "text-plain", "media", "reasoning-file"), "file"),
    **dict.fromkeys(
        ("document_url", "file_url", "file-data", "file-url", "file-id", "file-reference"), "file"
    ),
    **dict.fromkeys(("audio", "audio_url", "input_audio", "output_audio"), "audio"),
    **dict.fromkeys(("video", "video_url", "input_video"), "video"),
}
_REFERENCES = ("file_id", "fileId", "providerReference")
# Where a block keeps its data, or says where that is. They may nest.
_PAYLOADS = (
    *("source", "data", "base64", "bytes", "__bytes__", "file_data", "result", "url", "file_url", "file_uri"),
    *("image", "image_url", "file", "document", "audio", "audio_url", "input_audio", "video", "video_url"),
    *("input_video", "document_url", *_REFERENCES),
)
_MIME_KEYS = ("mediaType", "mime_type", "media_type", "mimeType", "contentType")
_NOT_A_PAYLOAD = re.compile(r'[ "{]')  # base64, a URL or an id has none of these
_THINKING_LISTS = ("thinking_blocks", "reasoning_details")  # LiteLLM's and OpenRouter's
# What pairs, orders or types a message, as opposed to what it says.
_STRUCTURE = frozenset(
    {"role", "type", "id", "call_id", "tool_call_id", "tool_use_id", "approval_request_id"}
    | {"status", "phase", "execution", "namespace", "server_label", "server_name"}
)


class Chat(Format):
    name = "chat"
    roles = _ROLES
    keys = frozenset({"tool_calls", "function_call", "refusal", "audio", "images", *_THINKING_LISTS})
    opens_with_user = False

    def recognizes(self, message: Message) -> bool:
        return True

    def read(self, block: Block) -> Iterator[Part]:
        kind = type_of(block)
        if kind.startswith("reasoning") or kind.endswith("thinking"):
            yield Part("signed" if _is_claudes(block) else "reasoning")
        elif "reasoningContent" in block:  # LangChain lets Bedrock's blocks stand among the others
            yield bedrock.reasoning(block)
        elif "cachePoint" in block:
            return
        elif self.media(block):
            yield Part("text", block)
        elif kind.endswith(("_output", "_result")) and kind != "search_result":
            yield Part("result", block.get("content", block.get("output", self.content_of(block))))
        elif kind.endswith("_call"):
            yield self.call(block)
        else:
            yield Part("attached" if kind in ("document", "search_result", "text-plain") else "text", block)

    def call(self, block: Block, id: str | None = None) -> Part:
        details = {key: value for key, value in self.content_of(block).items() if key != "name"}
        arguments = next(iter(details.values())) if len(details) == 1 else details
        return Part("call", arguments, id, str(block.get("name") or type_of(block)))

    def parts(self, message: Message) -> Iterator[Part]:
        if message.get("role") in ("tool", "function"):
            yield Part(
                "result", id=str(message.get("tool_call_id")) if message["role"] == "tool" else "function"
            )
        for key in _THINKING_LISTS:
            yield from Format.parts(self, {"content": message[key]}) if message.get(key) else ()
        yield from super().parts(message)
        if images := self.billed(message).get("images"):
            yield Part("text", images)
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

    def media(self, block: Block) -> Media | None:
        if "type" in block:
            kind = _MEDIA.get(type_of(block))
        elif "transcript" in block or "contentType" in block:  # a spoken reply, or an attachment
            kind = "audio" if "transcript" in block else "file"
        else:
            return bedrock.media(block)
        if kind is None or "role" in block or not any(block.get(key) for key in _PAYLOADS):
            return None
        data: Any = block
        mime = detail = None
        while isinstance(data, dict):
            if type_of(data) in ("text", "content"):
                return None  # a document that is given as text
            mime = mime or next(filter(None, map(data.get, _MIME_KEYS)), None)
            detail = detail or data.get("detail")
            key = next(filter(data.get, _PAYLOADS), "")
            if not key and type_of(block) == "document":
                return None
            data = None if key in _REFERENCES else data.get(key)
        if (
            isinstance(data, str)
            and _NOT_A_PAYLOAD.search(data, 0, 200)
            and not data.startswith(("data:", "http"))
        ):
            return None
        is_openais = "_" in type_of(block) or isinstance(block.get("file"), dict)
        provider = "claude" if "source" in block else "openai" if is_openais else None
        found = Media.of_mime(mime, data, provider, detail)
        return found if kind == "file" else found._replace(kind=kind)

    def ties(self, message: Message) -> Tie:
        # Ollama's results carry no id.
        loose = message.get("role") == "tool" and "tool_call_id" not in message and not self.blocks(message)
        ties = super().ties(message) | (Tie.NAMES_NO_CALL if loose else Tie.NONE)
        return ties | Tie.ITEM if "type" in message else ties

    def billed(self, message: Message) -> Message:
        if not isinstance(images := message.get("images"), list):
            return message
        # Ollama lists its images as bare base64.
        return {
            **message,
            "images": [{"type": "image", "data": x} if isinstance(x, str) else x for x in images],
        }

    def write(self, role: str, text: str) -> Message:
        return {"role": role, "content": text}

    def with_results(self, message: Message, rewrite: Rewrite) -> Message:
        if message.get("role") in ("tool", "function") and "content" in message:
            return {**message, "content": rewrite(self.text(message["content"]))}
        return super().with_results(message, rewrite)

    def without_signed(self, message: Message) -> Message:
        for key in ("content", *_THINKING_LISTS):
            message = self.with_blocks(message, lambda block: None if self.is_signed(block) else block, key)
        return message

    def merged(self, messages: list[Message]) -> Message:
        names = [message.get("name") for message in messages]
        shared = all(name == names[0] for name in names)
        blocks: list[Any] = []
        listed = [type_of(block) for message in messages for block in self.blocks(message)]
        kind = next((kind for kind in listed if kind in ("input_text", "output_text")), "text")
        kind = "input_text" if any(each in ("input_image", "input_file") for each in listed) else kind
        for name, message in zip(names, messages, strict=True):
            body, label = message.get("content"), "" if shared or not name else f"{name}: "
            if text := label + ("" if isinstance(body, list) else self.text(body)):
                blocks.append({"type": kind, "text": text})
            blocks += body if isinstance(body, list) else []
        plain = not any(isinstance(message.get("content"), list) for message in messages)
        whole = {key: item for message in messages[::-1] for key, item in message.items() if item is not None}
        for key in ("tool_calls", "images", *_THINKING_LISTS):
            if items := [item for m in messages if isinstance(m.get(key), list) for item in m[key]]:
                whole[key] = items
        if refusals := [
            message["refusal"] for message in messages if isinstance(message.get("refusal"), str)
        ]:
            whole["refusal"] = "\n\n".join(refusals)
        if self.role(messages[0]) == "system":
            # Some templates show only a system message's first block.
            plain = all(isinstance(at(block, "text"), str) and len(block) == 2 for block in blocks)
        if not shared:
            whole.pop("name", None)
        return {**whole, "content": "\n\n".join(block["text"] for block in blocks) if plain else blocks}

    def redacted(self, message: Message) -> Message:
        shell = {key: value for key, value in message.items() if key in _STRUCTURE and isinstance(value, str)}
        if message["role"] == "function":
            shell["name"] = message.get("name", "")
        calls: Message = {
            key: erased(message[key]) for key in ("tool_calls", "function_call") if key in message
        }
        return {**shell, "content": super().redacted(message)["content"], **calls}


def _is_claudes(thinking: Block) -> bool:
    """As Anthropic sends it, or as LangChain or OpenRouter pass it on."""
    return bool(
        type_of(thinking) in ("thinking", "redacted_thinking")
        or at(thinking, "extras", "signature")
        or at(thinking, "reasoning_content", "signature")
        or str(thinking.get("format")).startswith("anthropic")
    )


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
        elif key == "index":
            blank[key] = item if isinstance(item, int) else None
        elif key == "extra_content":
            blank[key] = unsigned(item)
        elif key == "arguments":
            blank[key] = "{}" if isinstance(item, str) else {}
        elif key == "output" and type_of(value) == "function_call_output":
            blank[key] = REDACTED
        else:
            blank[key] = erased(item, named=key in ("function", "custom"))
    return blank
