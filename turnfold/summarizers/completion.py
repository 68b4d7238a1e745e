"""Reads a 200: the answer, what it cost, and why it ended."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from turnfold.text.tokens import count_text

Ending = Literal["whole", "cap", "fault", "declined", "tool", "unknown"]

_WHOLE = ("stop", "end_turn", "stop_sequence", "eos", "eos_token", "complete", "completed", "normal")
_OTHER_ENDINGS: tuple[tuple[Ending, re.Pattern[str]], ...] = (
    ("cap", re.compile(r"length|max_?(?:\w+_)?tokens?|token_limit|context_window")),
    ("declined", re.compile(r"filter|safety|recitation|refusal|sensitive|block|prohibited|guardrail|spii")),
    ("tool", re.compile(r"tool|function")),
    ("fault", re.compile(r"error|abort|cancel|time_?out|time_limit|insufficient_system_resource")),
)
_LAST_MARKS = (*".!?…。！？।؟۔።։}])\"'”’»」』）*", "```")
_NAME = re.compile(r"[a-z_]{1,32}(?:: [a-z_]{1,32})?")
_THOUGHTS_END = re.compile(r"</(?:think|thinking|reasoning)>")
_THOUGHTS_START = ("<think>", "<thinking>", "<reasoning>")


@dataclass(frozen=True, slots=True)
class Completion:
    text: str  # without any reasoning
    ending: Ending
    reason: str  # the endpoint's word for the ending, if it is safe to show
    thought: bool
    usage: tuple[int, int]

    @classmethod
    def read(cls, answer: object) -> "Completion":
        choices = _field(answer, "choices")
        choice = choices[0] if isinstance(choices, list) and choices else None
        message, counts = _field(choice, "message"), _field(answer, "usage")
        read, written = _number(counts, "prompt_tokens"), _number(counts, "completion_tokens")
        # Gemini bills thinking, but counts it only in the total.
        unlisted = max(_number(counts, "total_tokens") - read - written, 0) if read else 0
        text, thought = _answer_text(message) if isinstance(message, dict) else ("", False)
        reason = str(_field(choice, "finish_reason") or "")[:80].strip().lower()
        ending = _ending(reason, text)
        if ending == "whole":
            # A gateway may say "stop" for an ending that it does not know, and put the model's word here.
            ending = _bad_ending(str(_field(choice, "native_finish_reason") or "")[:80].lower()) or ending
        if _field(choice, "error") or not (isinstance(message, dict) or ending in ("cap", "declined")):
            ending = "fault"
        elif _field(message, "refusal"):
            ending = "declined"
        elif ending != "cap" and (_field(message, "tool_calls") or _field(message, "function_call")):
            ending = "tool"
        listed = _number(_field(counts, "completion_tokens_details"), "reasoning_tokens")
        # Some count thinking nowhere apart. It shows as a cap that was spent on little or no text.
        unseen = ending == "cap" and (not text or written > 3 * count_text(text[:20_000]) + 64)
        shown = reason if _NAME.fullmatch(reason) else ""
        return cls(
            text, ending, shown, bool(thought or listed or unlisted or unseen), (read, written + unlisted)
        )


def _ending(reason: str, text: str) -> Ending:
    if not reason:
        # Some servers give none. Then the text itself must show that it is finished.
        return "whole" if not text or text.endswith(_LAST_MARKS) else "unknown"
    return "whole" if reason in _WHOLE else _bad_ending(reason) or "unknown"


def _bad_ending(reason: str) -> Ending | None:
    return next((ending for ending, pattern in _OTHER_ENDINGS if pattern.search(reason)), None)


def _answer_text(message: dict[str, Any]) -> tuple[str, bool]:
    """The answer without any reasoning, and whether there was some."""
    content = message.get("content")
    if isinstance(content, list):
        parts = (_field(part, "text") for part in content if _field(part, "type") in ("text", "output_text"))
        content = "".join(part for part in parts if isinstance(part, str))
    text = content.strip() if isinstance(content, str) else ""
    opened = text.startswith(_THOUGHTS_START)
    # Some templates open the reasoning in the prompt, so that the reply holds only its end.
    if (end := _THOUGHTS_END.search(text)) and (opened or not text.startswith(("{", "```"))):
        return text[end.end() :].strip(), True
    return "" if opened else text, opened or bool(
        message.get("reasoning_content") or message.get("reasoning")
    )


def _field(value: object, key: str) -> object:
    return value.get(key) if isinstance(value, dict) else None


def _number(value: object, key: str) -> int:
    number = _field(value, key)
    return number if isinstance(number, int) and 0 <= number < 2**31 else 0
