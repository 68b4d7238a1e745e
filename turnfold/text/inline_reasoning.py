"""Reasoning that a model wrote into its reply, as open models do when their server does not split it off."""

import re

_TAG = "(?:seed:)?think|thinking|thought|reasoning"
_MARK = re.compile(
    rf"(?P<fence>```)|`[^`\n]{{1,200}}`(?!`)"
    rf"|(?P<open><(?:{_TAG})>|\[THINK\]|◁think▷|<\|channel\|>analysis<\|message\|>|<\|channel>thought)"
    rf"|(?P<close></(?:{_TAG})>|\[/THINK\]|◁/think▷|<\|end\|>|<channel\|>)",
    re.IGNORECASE,
)


def without_reasoning(text: str) -> str:
    """Tags inside code are a reply's own words about them, and stay."""
    if "<" not in text and "THINK]" not in text and "◁" not in text:
        return text
    kept: list[str] = []
    start, opened, fenced = 0, None, False
    for mark in _MARK.finditer(text):
        if opened is not None:
            if mark.lastgroup == "close":
                kept.append(text[start:opened])
                start, opened = mark.end(), None
        elif mark.lastgroup == "fence":
            fenced = not fenced
        elif mark.lastgroup == "open" and not fenced:
            opened = mark.start()
        elif mark[0] == "</think>" and not (fenced or start or _between_spaces(text, mark)):
            start = mark.end()  # the chat template wrote the opening tag
    if opened is not None and not text[:opened].strip():
        return ""  # cut off while it was thinking
    return "".join([*kept, text[start:]]).strip() if start else text


def _between_spaces(text: str, mark: re.Match[str]) -> bool:
    return text[mark.start() - 1 : mark.start()] == " " and text[mark.end() : mark.end() + 1] in " .,"
