"""Reads a summary and claims out of a reply, and refuses what is no summary."""

import json
import re
from typing import Any

from turnfold.errors import ModelError
from turnfold.memory.claims import MOST_CLAIMS
from turnfold.memory.layout import HEADING
from turnfold.steps.facts import Claim, Status
from turnfold.summarizers.looping import loops
from turnfold.summarizers.prompt import RULES
from turnfold.text.storable import storable

_STATUSES: dict[str, Status] = {"withdrawn": "withdrawn", "facts": "lasting", "one_off": "one_off"}
_DECODER = json.JSONDecoder(strict=False)  # models put real line breaks into strings
_FENCE = re.compile(r"```\w{0,20}\n(.*)\n```", re.DOTALL)
_JSON_START = re.compile(r'\{\s{0,40}"(?:summary|facts)"', re.IGNORECASE)
_LEAD_IN = re.compile(
    r"(?i)(?:\[earlier conversation summary\]:|[#* ]{0,6}(?:here(?: is|'s) (?:the|an?|your) )?"
    r"(?:updated |new )?summary(?: of the conversation)?\*{0,2}(?::\*{0,2}|\n))\s*"
)
_NOTHING = re.compile(
    r"(?i)\W*(?:none|null|nil|n/?a|empty|nothing|undefined|string|summary|ok(?:ay)?|sure|understood|unchanged"
    r"|no (?:summary|content|changes?|updates?|new information)(?: \w+){0,2}|nothing to \w+)?\W*"
)
_REFUSAL = re.compile(
    r"(?i)(?:(?:i['’]m|i am) (?:\w+ )?(?:sorry|afraid)|sorry|i apologi[sz]e|unfortunately)\b[^.]{0,80}"
    r"\bi(?: can(?:no|['’])t| won['’]t| (?:am|do) not| don['’]t| am unable|['’]m (?:unable|not))"
    r"|(?:i['’]m sorry\W{1,3})?"
    r"i(?: can(?:no|['’])t| can not| won['’]t| will not| must decline|(?: am|['’]m) (?:unable|not able))"
    r"(?: to)? (?:help|assist|comply|provide|summari|fulfil|do th|continue|complete|process|create|generate)"
    r"|as an ai\b|please (?:provide|share|paste) the (?:conversation|text|turns)"
    r"|(?:很|非常)?(?:抱歉|对不起)[^。]{0,20}(?:无法|不能)|我无法(?:协助|帮|提供|总结)|申し訳"
    r"|(?:lo siento|desculpe|sinto muito|(?:je suis )?désolée?|es tut mir leid|mi dispiace)\b[^.]{0,30}"
    r"(?:no puedo|não posso|ne peux|kann|non posso)"
)
_MARKUP = re.compile(
    r"(?i)</?(?:\w{1,12}:)?(?:tool_calls?|tool_use|function_calls?|invoke|think|thinking)\b[^<>]{0,80}>|<function="
    r"|\[TOOL_CALLS\]|<[|｜](?!endoftext)[^<>\s]{1,40}>|^<!doctype|^<html|^```tool|\bto=functions\."
)
_TURN_LABEL = re.compile(r"(?m)^\W{0,3}(?:@\d+ )?turn \d+,.{0,20} (?:user|assistant)\b")
_FACT_LABEL = re.compile(r"(?m)^[ \t]{0,8}(?:#\d{1,9} ){1,9}(?=[^:\n]{1,100}:)")
_PROMPT_PARTS = (
    *(line.removeprefix("- ")[:48].lower() for line in RULES.splitlines()),
    "summarize the conversation above in at most",
    "divide the text below",
)


def read_reply(text: str, mark: str, shown: str) -> tuple[str, tuple[Claim, ...]]:
    """Accepts a JSON object, fenced or not, or plain prose. `shown` is the text that the prompt quoted."""
    text = text.strip()
    _refuse_echo(text if not _JSON_START.search(text[:200]) else "", mark, shown)
    if fenced := _FENCE.fullmatch(text):
        text = text if text.startswith("```tool") else fenced[1].strip()
    claims: tuple[Claim, ...] = ()
    start = _JSON_START.search(text)
    if text.startswith(("{", "[{", '["', "[]")) or start:
        at = 0 if text.startswith("{") or not start else start.start()
        text, claims = _read_json(text, at)
    text = storable(text).strip()
    if lead_in := _LEAD_IN.match(text):
        text = text[lead_in.end() :]
    _refuse_echo(text, mark, shown)
    if not any(map(str.isalnum, text)) or (len(text) < 60 and _NOTHING.fullmatch(text)):
        raise _refused("holds no summary")
    if _REFUSAL.match(text):
        raise _refused("is a refusal")
    if _MARKUP.search(text) or text.startswith('{"'):
        raise _refused("holds tool-call or chat markup")
    if loops(text, shown):
        raise _refused("repeats one phrase over and over")
    # The facts follow in the same message, and only code may write a line of them.
    return _FACT_LABEL.sub("", text), claims


def _refuse_echo(text: str, mark: str, shown: str) -> None:
    lower = text.lower()
    # A conversation may quote these very words, and its summary may then do so too.
    quotes_rules = any(part in lower and part not in shown.lower() for part in _PROMPT_PARTS)
    if quotes_rules or mark in text or HEADING.lower() in lower or len(_TURN_LABEL.findall(text)) > 1:
        raise _refused("repeats the prompt")


def _read_json(text: str, at: int) -> tuple[str, tuple[Claim, ...]]:
    try:
        value = _DECODER.raw_decode(text, at)[0]
    except (ValueError, RecursionError):
        raise _refused("is broken JSON") from None
    fields = {key.lower(): item for key, item in value.items()} if isinstance(value, dict) else {}
    # Some models write the summary as prose, and only the facts as JSON.
    summary = fields.get("summary", text[:at].removesuffix("```json\n") if "facts" in fields else None)
    if isinstance(summary, list) and all(isinstance(line, str) for line in summary):
        summary = "\n".join(summary)
    if not isinstance(summary, str):
        raise _refused("is JSON without a summary")
    claims = (
        _claim(item, status)
        for name, status in _STATUSES.items()
        if isinstance(items := fields.get(name), list)
        for item in items[:MOST_CLAIMS]
    )
    return summary, tuple(dict.fromkeys(claim for claim in claims if claim))


def _claim(item: Any, status: Status) -> Claim | None:
    fields = item if isinstance(item, dict) else {"quote": item}
    text = fields.get("quote") or fields.get("text") or fields.get("fact")
    if not isinstance(text, str) or not text.strip():
        return None
    seq, kind, replaces = fields.get("turn", fields.get("seq")), fields.get("kind"), fields.get("replaces")
    return Claim(
        storable(text).strip(),
        seq if type(seq) is int else None,
        kind if isinstance(kind, str) else "other",
        replaces if type(replaces) is int else None,
        status,
    )


def _refused(problem: str) -> ModelError:
    return ModelError(f"The model's reply {problem}, so it was not stored. If this lasts, use another model.")
