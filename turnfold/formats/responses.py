"""The items of OpenAI's Responses API. Most have a type and no role."""

from collections.abc import Iterator

from turnfold.formats.base import REDACTED, Message, Part, Rewrite, Tie, at, type_of
from turnfold.formats.chat import Chat, erased

_STATE = ("compaction", "configuration_update", "additional_tools")


class Responses(Chat):
    name = "responses"

    def recognizes(self, message: Message) -> bool:
        if message.get("role") is not None:
            return type_of(message) in _STATE or _is_reply(message)
        # An `item_reference` may leave out even its type.
        return type_of(message) not in ("", "message", "text", "human", "ai", "constructor") or list(
            message
        ) == ["id"]

    def role(self, message: Message) -> str:
        if message.get("role") is not None:
            return super().role(message)
        return "tool" if type_of(message).endswith(("_output", "_response")) else "assistant"

    def parts(self, message: Message) -> Iterator[Part]:
        if _is_reply(message):
            yield from super().parts(message)
            return
        yield from self.read({key: item for key, item in message.items() if key not in ("id", "status")})
        is_result = self.role(message) == "tool"
        if is_result or "call_id" in message or type_of(message) == "mcp_approval_request":
            id = message.get("call_id", message.get("approval_request_id", message.get("id")))
            yield Part("result" if is_result else "call", id=str(id))

    def ties(self, message: Message) -> Tie:
        kind = type_of(message)
        if kind == "reasoning":
            return Tie.ITEM | Tie.LEADS
        if kind in ("item_reference", ""):
            return Tie.ITEM | Tie.HIDES_CALLS
        return Tie.NONE if kind in _STATE else Tie.ITEM

    def state(self, message: Message) -> str | None:
        kind, tools = type_of(message), message.get("tools")
        if kind == "configuration_update":
            settings = sorted(key for key, value in message.items() if value and key not in ("type", "id"))
            return " ".join([kind, *settings])
        if kind == "additional_tools" and isinstance(tools, list):
            return " ".join([kind, *sorted(str(at(tool, "name") or at(tool, "type")) for tool in tools)])
        return kind if kind == "compaction" else None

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
        if type_of(message) in _STATE:
            return self.write(message.get("role") or "assistant", REDACTED)
        if message.get("role") is None:
            return dict(erased(message))
        content = [{"type": "output_text", "text": REDACTED, "annotations": []}]
        return {**super().redacted(message), "content": content}


def _is_reply(message: Message) -> bool:
    return type_of(message) == "message" and "id" in message and message.get("role") == "assistant"
