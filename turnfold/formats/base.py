"""The interface of a format. Its defaults suit a message that has a role and a list of blocks."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Literal, NamedTuple

Message = dict[str, Any]
Block = dict[str, Any]
Rewrite = Callable[[str], str]

REDACTED = "[redacted]"
ARGUMENTS = ("input", "arguments")  # a model wrote these, so nothing in them is media
_NOT_CONTENT = frozenset(
    {"type", "role", "id", "call_id", "tool_use_id", "tool_call_id", "status", "cache_control"}
    | {"encrypted_content", "encrypted_index", "signature"}
)


class Part(NamedTuple):
    """What a block is. `attached` is someone else's text, and `signed` is thinking that Claude checks."""

    kind: Literal["text", "attached", "reasoning", "signed", "call", "result"]
    value: Any = None  # text, or JSON that may hold media; of a call, its arguments
    id: str | None = None  # pairs a call with a result, which may be in another message
    name: str = ""  # of the tool


class Format:
    name: ClassVar[str]
    body: ClassVar[str] = "content"  # the key that holds the blocks
    roles: ClassVar[Mapping[str, str]]  # as written, and as Turnfold names them
    opens_with_user: ClassVar[bool] = True  # then the summary is a user message

    def recognizes(self, message: Message) -> bool:
        """Whether the message's shape shows this format."""
        raise NotImplementedError

    def read(self, block: Block) -> Iterator[Part]:
        raise NotImplementedError

    def media(self, block: Block) -> str | None:
        """Names a block that the provider bills as an image, file or audio, not as its JSON."""
        raise NotImplementedError

    def write(self, role: str, text: str) -> Message:
        """A message of Turnfold's own, such as the summary."""
        raise NotImplementedError

    def with_result(self, block: Block, rewrite: Rewrite) -> Block:
        """A result of the caller's own tool with its text rewritten. Any other block is returned itself."""
        return block

    def blank(self, block: Block) -> Block | None:
        """What redaction must leave of a block for calls and results to pair up."""
        return None

    def blocks(self, message: Message) -> list[Block]:
        body = message.get(self.body)
        return [block for block in body if isinstance(block, dict)] if isinstance(body, list) else []

    def parts(self, message: Message) -> Iterator[Part]:
        body = message.get(self.body)
        for block in body if isinstance(body, list) else [body]:
            yield from self.read(block) if isinstance(block, dict) else [Part("text", block)]

    def role(self, message: Message) -> str:
        """Several formats send tool results under the user's role."""
        role = self.roles.get(message.get("role") or "user", "tool")
        parts = (part for block in self.blocks(message) for part in self.read(block))
        return "tool" if role == "user" and any(p.kind == "result" and p.id for p in parts) else role

    def with_blocks(self, message: Message, change: Callable[[Block], Block | None]) -> Message:
        """Passes each block through `change`, where None removes it. Unchanged, the message is returned."""
        body = message.get(self.body)
        if not isinstance(body, list):
            return message
        changed = [change(block) if isinstance(block, dict) else block for block in body]
        if all(new is old for new, old in zip(changed, body, strict=True)):
            return message
        return {**message, self.body: [block for block in changed if block is not None]}

    def with_results(self, message: Message, rewrite: Rewrite) -> Message:
        return self.with_blocks(message, lambda block: self.with_result(block, rewrite))

    def redacted(self, message: Message) -> Message:
        """Erases all that a message says, and keeps the ids and tool names that its group needs."""
        body = [blank for block in self.blocks(message) if (blank := self.blank(block))]
        shell: Message = {key: message[key] for key in ("id", "role") if key in message}
        return {**shell, self.body: body or self.write("user", REDACTED)[self.body]}

    def text(self, value: Any) -> str:
        """A part's value as text, with a placeholder for each piece of media."""
        if value is None or isinstance(value, str):
            return value or ""
        if isinstance(value, list):
            return "\n".join(filter(None, map(self.text, value)))
        if isinstance(value, dict):
            if kind := self.media(value):
                return f"[{kind}]"
            for key in ("text", "refusal"):
                if isinstance(value.get(key), str) and type_of(value).endswith(key):
                    return str(value[key])
            value = self.content_of(value) if "type" in value else value
        return json.dumps(value, ensure_ascii=False) if value != {} else ""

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
        if kind := self.media(value):
            return f"[{kind}]"
        return {key: self._bare(item) for key, item in value.items() if not key.startswith("encrypted_")}


def type_of(value: dict[str, Any]) -> str:
    kind = value.get("type")
    return kind if isinstance(kind, str) else ""
