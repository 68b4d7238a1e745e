"""The items of OpenAI's Responses API. Most have a type and no role."""

from collections.abc import Iterator

from turnfold.formats.base import REDACTED, Message, Part, Rewrite, type_of
from turnfold.formats.chat import Chat, erased


class Responses(Chat):
    name = "responses"

    def recognizes(self, message: Message) -> bool:
        if message.get("role") is not None:
            return type_of(message) == "message" and "id" in message and message["role"] == "assistant"
        # An `item_reference` may leave out even its type.
        return type_of(message) not in ("", "message", "text", "human", "ai") or list(message) == ["id"]

    def role(self, message: Message) -> str:
        return "tool" if type_of(message).endswith(("_output", "_response")) else "assistant"

    def parts(self, message: Message) -> Iterator[Part]:
        if message.get("role") is not None:
            yield from super().parts(message)
            return
        yield from self.read(message)
        is_result = self.role(message) == "tool"
        if is_result or "call_id" in message or type_of(message) == "mcp_approval_request":
            id = message.get("call_id", message.get("approval_request_id", message.get("id")))
            yield Part("result" if is_result else "call", id=str(id))

    def with_results(self, message: Message, rewrite: Rewrite) -> Message:
        # Other outputs, such as a screenshot or a shell's, have a fixed shape that a note would break.
        takes_text = type_of(message) in ("function_call_output", "custom_tool_call_output")
        if (
            "output" in message
            and self.role(message) == "tool"
            and (takes_text or type(message["output"]) is str)
        ):
            return {**message, "output": rewrite(self.text(message["output"]))}
        return message

    def redacted(self, message: Message) -> Message:
        if message.get("role") is None:
            return dict(erased(message))
        content = [{"type": "output_text", "text": REDACTED, "annotations": []}]
        return {**super().redacted(message), "content": content}
