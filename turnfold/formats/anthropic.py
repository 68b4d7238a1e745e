"""Anthropic's Messages. Its text blocks are those of Chat Completions, and LangChain mixes the two."""

from collections.abc import Iterator

from turnfold.formats.base import REDACTED, Block, Message, Part, Rewrite, type_of
from turnfold.formats.chat import Chat

_OWN_TYPES = ("thinking", "tool_use", "tool_result", "container_upload")


class Anthropic(Chat):
    name = "anthropic"
    opens_with_user = True

    def recognizes(self, message: Message) -> bool:
        """A false yes is harmless: it only gives the summary the user role, which every provider accepts."""
        return message.get("role") is not None and any(
            type_of(block).endswith(_OWN_TYPES)
            or "source" in block
            or "tool_use_id" in block
            or "cache_control" in block
            or (type_of(block) == "text" and message.get("role") == "assistant")
            for block in self.blocks(message)
        )

    def read(self, block: Block) -> Iterator[Part]:
        kind = type_of(block)
        if kind.endswith("tool_use"):
            yield self.call(block, str(block.get("id")))
        elif "tool_use_id" in block or kind == "tool_result":
            content = block.get("content", block.get("output", self.content_of(block)))
            yield Part("result", content, str(block.get("tool_use_id")))
        else:
            yield from super().read(block)

    def with_result(self, block: Block, rewrite: Rewrite) -> Block:
        if type_of(block) == "tool_result" and "content" in block:
            return {**block, "content": rewrite(self.text(block["content"]))}
        return block

    def blank(self, block: Block) -> Block | None:
        if type_of(block) == "tool_use":
            return {"type": "tool_use", "id": block.get("id"), "name": block.get("name"), "input": {}}
        if type_of(block) == "tool_result":
            return {"type": "tool_result", "tool_use_id": block.get("tool_use_id"), "content": REDACTED}
        return None
