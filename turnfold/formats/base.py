"""The interface of a format. Its defaults suit a message that has a role and a list of blocks."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any, ClassVar, Literal, NamedTuple

from turnfold.formats.media import Media

Message = dict[str, Any]
Block = dict[str, Any]
Rewrite = Callable[[str], str]

REDACTED = "[redacted]"
ARGUMENTS = ("input", "arguments", "args")  # a model wrote these, so nothing in them is media
# Gemini refuses a call of the current turn that has no signature, and documents this stand-in.
NO_SIGNATURE = "skip_thought_signature_validator"
_CAPTIONS = ("title", "caption", "alt", "description", "context", "text")
_NOT_CONTENT = frozenset(
    {"type", "role", "id", "call_id", "tool_use_id", "tool_call_id", "status", "cache_control"}
    | {"encrypted_content", "encrypted_index", "signature", "providerOptions", "providerMetadata"}
)


class Part(NamedTuple):
    """What a block is. `attached` is someone else's text, and `signed` is thinking that Claude checks."""

    kind: Literal["text", "attached", "reasoning", "signed", "call", "result"]
    value: Any = None  # text, or JSON that may hold media; of a call, its arguments
    id: str | None = None  # pairs a call with a result, which may be in another message
    name: str = ""  # of the tool


@dataclass(frozen=True)
class Data:
    """A tool's own JSON, as a part's value. Unlike in blocks, none of its keys is the protocol's."""

    value: Any


class Tie(Flag):
    """What binds a message to its neighbours, or frees it, besides the ids of calls."""

    NONE = 0
    LEADS = auto()  # it needs the next message
    FOLLOWS = auto()  # it needs the one before
    ITEM = auto()  # it may be one of several messages that make up a reply
    HIDES_CALLS = auto()  # it refers to something that the provider has stored
    NAMES_NO_CALL = auto()  # a result that is valid without one


class Format:
    name: ClassVar[str]
    roles: ClassVar[Mapping[str, str]]  # as written, and as Turnfold names them
    body: ClassVar[str] = "content"  # the key that holds the blocks
    keys: ClassVar[frozenset[str]] = frozenset()  # the other keys that `parts` reads
    binary_keys: ClassVar[frozenset[str]] = frozenset()  # where its Python SDK takes bytes
    opens_with_user: ClassVar[bool] = True  # then the summary is a user message

    # A format defines these four.

    def recognizes(self, message: Message) -> bool:
        """Whether the message's shape shows this format."""
        raise NotImplementedError

    def read(self, block: Block) -> Iterator[Part]:
        raise NotImplementedError

    def media(self, block: Block) -> Media | None:
        """The image, file, audio or video that a block is, at any depth of a message."""
        raise NotImplementedError

    def write(self, role: str, text: str) -> Message:
        """A message of Turnfold's own, such as the summary."""
        raise NotImplementedError

    # One with tools also defines these two.

    def with_result(self, block: Block, rewrite: Rewrite) -> Block:
        """A result of the caller's own tool with its text rewritten. Any other block is returned itself."""
        return block

    def blank(self, block: Block) -> Block | None:
        """What redaction must leave of a block for calls and results to pair up."""
        return None

    # The rest follows from those.

    def blocks(self, message: Message) -> list[Block]:
        body = message.get(self.body)
        return [block for block in body if isinstance(block, dict)] if isinstance(body, list) else []

    def parts(self, message: Message) -> Iterator[Part]:
        body = message.get(self.body)
        for block in body if isinstance(body, list) else [body]:
            yield from self.read(block) if isinstance(block, dict) else [Part("text", block)]

    def role(self, message: Message) -> str:
        """Several formats send tool results under the user's role."""
        role = self.roles.get(str(message.get("role") or "user"), "tool")
        parts = (part for block in self.blocks(message) for part in self.read(block))
        return "tool" if role == "user" and any(p.kind == "result" and p.id for p in parts) else role

    def is_signed(self, block: Block) -> bool:
        return any(part.kind == "signed" for part in self.read(block))

    def ties(self, message: Message) -> Tie:
        if (blocks := self.blocks(message)) and self.is_signed(blocks[-1]):
            return Tie.LEADS
        # Claude takes a system message in mid-conversation only after the turn that it comments on.
        follows = message.get("role") == "system" and isinstance(message.get("content"), list)
        return Tie.FOLLOWS if follows else Tie.NONE

    def state(self, message: Message) -> str | None:
        """Names what a message sets, if that holds until another sets it again. No summary can carry it."""
        return None

    def billed(self, message: Message) -> Message:
        """The message as tokens are counted: without what no model is sent, and with media as blocks."""
        return message

    def with_blocks(
        self, message: Message, change: Callable[[Block], Block | None], key: str = ""
    ) -> Message:
        """Passes each block through `change`, where None removes it. Unchanged, the message is returned."""
        body = message.get(key := key or self.body)
        if not isinstance(body, list):
            return message
        changed = [change(block) if isinstance(block, dict) else block for block in body]
        if all(new is old for new, old in zip(changed, body, strict=True)):
            return message
        return {**message, key: [block for block in changed if block is not None]}

    def with_results(self, message: Message, rewrite: Rewrite) -> Message:
        return self.with_blocks(message, lambda block: self.with_result(block, rewrite))

    def without_signed(self, message: Message) -> Message:
        return self.with_blocks(message, lambda block: None if self.is_signed(block) else block)

    def redacted(self, message: Message) -> Message:
        """Erases all that a message says, and keeps the ids and tool names that its group needs."""
        body = [blank for block in self.blocks(message) if (blank := self.blank(block))]
        shell: Message = {key: message[key] for key in ("id", "role") if key in message}
        return {**shell, self.body: body or self.write("user", REDACTED)[self.body]}

    def merged(self, messages: list[Message]) -> Message:
        """One message in the first one's role. Each is of this format, or else a plain string."""
        blocks: list[Any] = []
        for message in messages:
            body = message.get(self.body, message.get("content"))
            blocks += body if isinstance(body, list) else self.write("user", self.text(body))[self.body]
        first = messages[0] if self.body in messages[0] else self.write(messages[0]["role"], "")
        return {**first, self.body: blocks}

    def text(self, value: Any) -> str:
        """A part's value as text, with a placeholder for each piece of media."""
        if value is None or isinstance(value, str):
            return value or ""
        if isinstance(value, Data):
            return as_json(self._bare(value.value))
        if isinstance(value, list):
            return "\n".join(filter(None, map(self.text, value)))
        if isinstance(value, dict):
            if media := self.media(value):
                captions = [value[key] for key in _CAPTIONS if isinstance(value.get(key), str)]
                return " ".join([f"[{media.kind}]", *captions])
            for key in ("text", "refusal"):
                if isinstance(value.get(key), str) and (type_of(value).endswith(key) or len(value) == 1):
                    return str(value[key])
            named = {key: value[key] for key in ("id", "status") if value.get(key)}
            value = named | self.content_of(value) if "type" in value else self._bare(value)
        return as_json(value) if value != {} else ""

    def content_of(self, block: Block) -> Block:
        return {
            key: item if key in ARGUMENTS else self._bare(item)
            for key, item in block.items()
            if key not in _NOT_CONTENT and item is not None
        }

    def _bare(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._bare(item) for item in value]
        if not isinstance(value, dict):
            return value
        if media := self.media(value):
            return f"[{media.kind}]"
        return {key: self._bare(item) for key, item in value.items() if not key.startswith("encrypted_")}


def type_of(value: dict[str, Any]) -> str:
    kind = value.get("type")
    return kind if isinstance(kind, str) else ""


def at(value: Any, *keys: str) -> Any:
    """What stands at a path of keys, or None. A stored message may hold anything anywhere."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def unsigned(options: Any) -> Block:
    """What redaction leaves of a call's provider options: a stand-in for any signature of Gemini's."""
    paths = [
        (maker, key) for maker in ("google", "vertex") for key in ("thoughtSignature", "thought_signature")
    ]
    return {maker: {key: NO_SIGNATURE} for maker, key in paths if at(options, maker, key)}


def as_json(value: Any) -> str:
    return (
        value
        if isinstance(value, str)
        else json.dumps(value, ensure_ascii=False, default=lambda _: "[bytes]")
    )
