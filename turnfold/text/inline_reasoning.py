"""Reasoning that a model wrote into its reply, as open models do when their server does not split it off."""

import re

_TAG = "(?:seed:)?think|thinking|thought|reasoning"
_OPEN = rf"<(?:{_TAG})>|\[THINK\]|◁think▷|<\|channel\|>analysis<\|message\|>|<\|channel>thought"
_CLOSE = re.compile(rf"</(?:{_TAG})>|\[/THINK\]|◁/think▷|<\|end\|>|<channel\|>", re.IGNORECASE)
_MARK = re.compile(
    rf"(?P<fence>```)|`[^`\n]{{1,200}}`(?!`)|(?P<open>{_OPEN})|(?P<close></think>)", re.IGNORECASE
)
_IN_A_SENTENCE = re.compile(r" [a-z]|[.,]")


def without_reasoning(text: str) -> str:
    """Tags inside code or a sentence are a reply's own words about them, and stay."""
    if "<" not in text and "THINK]" not in text and "◁" not in text:
        return text
    kept: list[str] = []
    start = at = 0
    fenced, may_close, fences_left = False, True, text.count("```")
    while mark := _MARK.search(text, at):
        at = mark.end()
        in_sentence = _IN_A_SENTENCE.match(text, at)
        if mark.lastgroup == "fence":
            fenced, fences_left = not fenced, fences_left - 1
        elif mark.lastgroup == "open" and not fenced:
            close = _CLOSE.search(text, at) if may_close else None
            may_close = close is not None
            if close or not in_sentence:  # with no closing tag, it was cut off while it was thinking
                kept.append(text[start : mark.start()])
                start = at = close.end() if close else len(text)
        elif mark.lastgroup == "close" and not (start or in_sentence or (fenced and fences_left % 2)):
            start, fenced = at, False  # the chat template wrote the opening tag
    return "".join([*kept, text[start:]]).strip() if start else text
